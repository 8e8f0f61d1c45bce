import threading

import pytest
import torch
from torch import nn

from panoptic_comp import build_train_loader
from panoptic_comp.training.prefetch import in_background, map_tensors, prefetched
from panoptic_comp.training.solver import load_optimizer_state
from panoptic_comp.training.step import start_averaging
from tests.helpers import tiny_config


def tensors_of(inputs):
    truth = inputs["instances"]
    masks = truth.gt_masks
    return [
        *(inputs["image"], inputs["sem_seg"], truth.gt_boxes.tensor, truth.gt_classes),
        *(masks.id_map, masks.ids, masks.uncut),
    ]


def test_every_tensor_of_a_batch_is_reached(labels, device):
    batch = next(iter(build_train_loader(tiny_config(labels))))
    batch[0]["instances"].gt_masks.uncut = torch.ones(3, 4, 4, dtype=torch.bool)
    if device == "cuda":
        assert all(t.is_pinned() for t in tensors_of(next(prefetched([batch], device))[0]))
    moved = map_tensors(lambda tensor: tensor.to("meta"), batch)
    assert all(tensor.is_meta for tensor in tensors_of(moved[0]))


def test_batches_come_in_order_from_a_thread_and_an_error_comes_in_its_turn():
    def loader():
        yield from range(5)
        raise KeyError

    batches = in_background(lambda number: (number, threading.get_ident()), loader())
    numbers, threads = zip(*(next(batches) for _ in range(5)), strict=True)
    assert numbers == (0, 1, 2, 3, 4) and threading.get_ident() not in threads
    with pytest.raises(KeyError):
        next(batches)
    assert list(in_background(str, [1, 2])) == ["1", "2"]


def test_losses_and_the_stop_flag_come_in_one_read(device):
    losses = {"b": torch.tensor(2.0, device=device), "a": torch.ones(1, device=device).bfloat16()}
    assert start_averaging(losses, stop=True)() == {"a": 1, "b": 2, "stop": 1}


def test_saved_momenta_take_the_layout_of_channels_last_weights(device):
    def stepped(layout, state=None):
        torch.manual_seed(0)
        conv = nn.Conv2d(4, 4, 3).to(device, memory_format=layout)
        optimizer = torch.optim.AdamW(conv.parameters(), 0.1, fused=True)
        if state:
            load_optimizer_state(optimizer, state)
        conv(torch.randn(1, 4, 5, 5, device=device)).square().sum().backward()
        optimizer.step()
        return conv.weight, optimizer.state_dict()

    state = stepped(torch.contiguous_format)[1]
    expected, fresh = stepped(torch.contiguous_format, state)[0], stepped(torch.channels_last)[0]
    torch.testing.assert_close(stepped(torch.channels_last, state)[0], expected, atol=1e-3, rtol=0)
    for entry in state["state"].values():
        entry["exp_avg"].neg_()
    assert not stepped(torch.channels_last, state)[0].allclose(fresh, atol=1e-3)
