"""The completion network, a small U-Net on label maps, and its file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from panoptic_comp.completion.completer import Completer
from panoptic_comp.completion.crops import (
    CLASS,
    OTHER_THING,
    OUTSIDE,
    ROLE,
    SEGMENT,
    SIDE,
    SUBJECT,
    UNKNOWN_CLASS,
    plain_name,
)
from panoptic_comp.errors import UserError
from panoptic_comp.files import replacing

FILE_NAME = "completion.safetensors"
SHIPPED = Path(__file__).with_name(FILE_NAME)

# A subject is whole, lightly hidden or heavily hidden; these hidden shares part the three degrees.
DEGREE_BOUNDS = (0.02, 0.25)
# A subject that is whole with more than this probability is left as it is.
_WHOLE_THRESHOLD = 0.4


class Logits(NamedTuple):
    degree: Tensor  # (N, 3)
    hidden: Tensor  # (N, 2, SIDE, SIDE): the hidden part if the subject is lightly, heavily hidden
    in_front: Tensor  # (N, SIDE, SIDE)


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width), _conv(width, width)
        nn.init.constant_(self.second.get_parameter("1.weight"), 0.2)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.second(F.relu(self.first(x))))


class CompletionNetwork(nn.Module):
    """A `Network` on tensors. The file and the export hold nothing else but `class_names`."""

    def __init__(self, class_names: Sequence[str], width: int = 16) -> None:
        super().__init__()
        self.class_names, self.width = tuple(class_names), width
        # The widths at strides 2, 4, 8 and 16.
        w2, w4, w8, w16 = 2 * width, 3 * width, 6 * width, 10 * width
        self.cell_classes = nn.Embedding(len(class_names) + 1, w4)
        self.subject_classes = nn.Embedding(len(class_names) + 1, w8)
        nn.init.normal_(self.cell_classes.weight, std=0.1)
        nn.init.normal_(self.subject_classes.weight, std=0.1)
        self.position = nn.Parameter(torch.zeros(w8, SIDE // 8, SIDE // 8))
        self.down2, self.down4 = _conv(4, w2, 4, 2), _conv(w2, w4, 3, 2)
        self.down8, self.down16 = _conv(w4, w8, 3, 2), _conv(w8, w16, 3, 2)
        self.encode4, self.encode8, self.encode16 = _Residual(w4), _Residual(w8), _Residual(w16)
        self.context = nn.Linear(w16, w16)
        self.decode16 = nn.Sequential(_Residual(w16), _Residual(w16))
        self.up8, self.up4, self.up2 = _conv(w16, w8, 1), _conv(w8, w4, 1), _conv(w4, w2, 1)
        self.decode8, self.decode4 = nn.Sequential(_Residual(w8), _Residual(w8)), _Residual(w4)
        self.degree = nn.Linear(w16, 3)
        # Each cell at stride 2 gives the three logits of four cells of the crop.
        self.cells = nn.Conv2d(w2, 3 * 4, 3, padding=1)

    def forward(self, planes: Tensor) -> Tensor:
        logits = self.logits(planes)
        degree = logits.degree.softmax(1)[:, :, None, None]
        # The extent is judged given that something is hidden. Otherwise the doubt whether anything
        # is would shrink every completion.
        given_hidden = logits.degree[:, 1:].softmax(1)[:, :, None, None]
        hidden = (given_hidden * logits.hidden.sigmoid()).sum(1)
        return torch.stack([hidden * (degree[:, 0] < _WHOLE_THRESHOLD), logits.in_front], 1)

    def logits(self, planes: Tensor) -> Logits:
        roles, segments, classes = planes[:, ROLE], planes[:, SEGMENT], planes[:, CLASS]
        subject, inside = roles == SUBJECT, roles != OUTSIDE
        across = (segments[:, :, 1:] != segments[:, :, :-1]) & inside[:, :, 1:] & inside[:, :, :-1]
        down = (segments[:, 1:] != segments[:, :-1]) & inside[:, 1:] & inside[:, :-1]
        borders = torch.maximum(F.pad(across.float(), (0, 1)), F.pad(down.float(), (0, 0, 0, 1)))
        masks = [subject.float(), (roles == OTHER_THING).float(), (~inside).float(), borders]
        subject_class = (classes * subject).amax((1, 2)).long()

        x2 = F.relu(self.down2(torch.stack(masks, 3).permute(0, 3, 1, 2)))
        cell_classes = self.cell_classes(classes[:, 2::4, 2::4].long()).permute(0, 3, 1, 2)
        x4 = self.down4(x2)
        x4 = self.encode4(F.relu(x4 + cell_classes.to(x4.dtype)))
        x8 = self.down8(x4)
        prior = self.position + self.subject_classes(subject_class)[:, :, None, None]
        x8 = self.encode8(F.relu(x8 + prior.to(x8.dtype)))
        x16 = self.encode16(F.relu(self.down16(x8)))
        x16 = self.decode16(x16 + self.context(x16.mean((2, 3)))[:, :, None, None])
        x8 = self.decode8(F.relu(x8 + _doubled(self.up8(x16))))
        x4 = self.decode4(F.relu(x4 + _doubled(self.up4(x8))))
        x2 = F.relu(x2 + _doubled(self.up2(x4)))
        cells = F.pixel_shuffle(self.cells(x2).contiguous(), 2).float()
        return Logits(self.degree(x16.mean((2, 3))).float(), cells[:, :2], cells[:, 2])

    def add_classes(self, names: Sequence[str]) -> None:
        """Make room for the names that are new. Each starts as the unknown class does."""
        known = {plain_name(name) for name in self.class_names}
        new = {plain_name(name): name for name in names if plain_name(name) not in known}
        self.class_names += tuple(new.values())
        for table in (self.cell_classes, self.subject_classes):
            rows = table.weight.detach()
            table.weight = nn.Parameter(torch.cat([rows, rows[UNKNOWN_CLASS].expand(len(new), -1)]))
            table.num_embeddings = len(table.weight)

    def completer(self) -> Completer:
        @torch.inference_mode()
        def run(planes: np.ndarray) -> np.ndarray:
            return self(torch.from_numpy(planes).to(self.position.device)).cpu().numpy()

        return Completer(run, self.class_names)

    def save(self, path: Path) -> None:
        """Write the network, with its kernels in half precision."""
        tensors = {
            name: (tensor.half() if tensor.dim() > 1 else tensor).cpu().contiguous()
            for name, tensor in self.state_dict().items()
        }
        settings = json.dumps({"class_names": self.class_names, "width": self.width})
        with replacing(path) as scratch:
            scratch.write_bytes(save(tensors, {"settings": settings}))


def _doubled(x: Tensor) -> Tensor:
    # Autocast would raise the result, and all that follows from it, to full precision.
    with torch.autocast(x.device.type, enabled=False):
        return F.interpolate(x, scale_factor=2.0)


def load_network(run: Path | None = None) -> CompletionNetwork:
    """The run folder's own network if it has one, and otherwise the shipped one."""
    path = run / FILE_NAME if run and (run / FILE_NAME).exists() else SHIPPED
    try:
        with safe_open(path, "pt") as file:
            # Building the layers draws random numbers, which a caller's seed should not feel.
            with torch.random.fork_rng(devices=[]):
                network = CompletionNetwork(**json.loads(file.metadata()["settings"]))
            network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        fix = "Install panoptic-comp" if path == SHIPPED else "Delete it, or copy the run"
        raise UserError(f"{path} is not a whole completion model. {fix} again.") from error
    return network.eval()


def load_completer(run: Path | None = None) -> Completer:
    return load_network(run).completer()
