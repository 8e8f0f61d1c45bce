from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from panoptic_comp.fusion.pasted_masks import NO_STUFF, PastedMasks, StuffRuns, Thing
from panoptic_comp.fusion.run_lengths import spans_of_mask
from panoptic_comp.structures import Evidence


def rectangle(x0, y0, x1, y1, size=(40, 40)):
    mask = np.zeros(size, dtype=bool)
    mask[y0:y1, x0:x1] = True
    return mask


def pasted(*things, stuff=NO_STUFF, **more):
    """From (class index, score, box) for each thing, on 40x40 pixels."""
    found = [Thing(index, score, spans_of_mask(rectangle(*box))) for index, score, box in things]
    return PastedMasks(
        found, StuffRuns(np.array([0]), np.array([stuff])), (40, 40), (40, 40), **more
    )


def moved(evidence, device):
    tensors = {key: x.to(device) for key, x in vars(evidence).items() if torch.is_tensor(x)}
    return replace(evidence, **tensors)


def areas(image):
    """Each segment's class index and area."""
    return [(segment.category, int((image.ids == segment.id).sum())) for segment in image.segments]


def smooth_noise(count, side, size):
    return F.interpolate(torch.randn(1, count or 1, side, side), size, mode="bicubic")[0, :count]


def random_evidence(count, channels, stride=4, input_size=(90, 110), original_size=(90, 110)):
    """Of three thing classes, with scores from 0.3. The logits cover 96x128 pixels."""
    corners = torch.rand(count, 2) * 50
    return Evidence(
        torch.cat([corners, corners + 4 + torch.rand(count, 2) * 36], 1),
        torch.randint(3, (count,)),
        0.3 + 0.7 * torch.rand(count),
        4 * smooth_noise(count, 3, (28, 28)),
        input_size,
        original_size,
        2 * smooth_noise(channels, 5, (96 // stride, 128 // stride)),
        stride,
    )
