import pytest
import torch

from panoptic_comp.ops.host_reads import HostReads


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda x: x.sum().item(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x.to("meta"), 1),
        (lambda x: x[x.argsort()].where(x > 0, 0) * torch.tensor(2), 0),
    ],
)
def test_reads_and_copies_between_devices_are_counted(work, expected):
    x = torch.randn(4)
    with HostReads() as count:
        work(x)
    assert count.host_reads == expected
