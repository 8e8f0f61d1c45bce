"""The RoIs that train the compositional classifier (Sarkaar 2020, 4.3 and 4.10)."""

from dataclasses import dataclass

import torch

from panoptic_comp.modeling.rois import Proposals, RoIs, take_rows
from panoptic_comp.modeling.sampling import highest, nearest_things, tickets
from panoptic_comp.modeling.targets import NONE, Targets

_MATCH_IOU = 0.5
# Background is drawn from this many times as many of the RPN's most confident misses.
_POOL_FACTOR = 3


@dataclass(frozen=True)
class ClassifierSampler:
    repeats: int = 4
    matched_proposals: bool = False
    background_per_foreground: int = 4
    max_rois: int = 512

    @torch.no_grad()
    def __call__(self, proposals: Proposals, targets: Targets) -> RoIs:
        """Ground-truth boxes as foreground, and confident proposals that miss as background."""
        logits, order = proposals.logits.sort(descending=True)
        candidates = take_rows(proposals.boxes, order)
        ious, nearest = nearest_things(candidates, targets)
        is_match = ious >= _MATCH_IOU

        # Earlier copies have higher priority, so that trimming takes repeats before instances.
        copies = targets.slots.repeat(1, self.repeats)
        copy = torch.arange(copies.shape[1], device=copies.device) // targets.slots.shape[1]
        priorities = tickets(copies != NONE) + (copies != NONE) * (self.repeats - copy)
        priorities = torch.cat([priorities, tickets(is_match) * self.matched_proposals], 1)
        rows, is_thing = highest(priorities, self.max_rois // (1 + self.background_per_foreground))
        foreground = take_rows(torch.cat([targets.boxes[copies], candidates], 1), rows)
        things = take_rows(torch.cat([copies, nearest], 1), rows)

        # An image with no things gives as much background as an image with one.
        count = is_thing.sum(1, keepdim=True)
        wanted = self.background_per_foreground * count.where(count > 0, self.repeats)
        is_miss = ~is_match & (logits > -torch.inf)
        in_pool = is_miss & (is_miss.cumsum(1) <= _POOL_FACTOR * wanted)
        rows, is_background = highest(tickets(in_pool), self.max_rois)
        is_background &= torch.arange(rows.shape[1], device=rows.device) < wanted

        return RoIs.from_padded(
            torch.cat([foreground, take_rows(candidates, rows)], 1),
            torch.cat([things, torch.full_like(rows, NONE)], 1),
            torch.cat([is_thing, is_background], 1),
            targets,
        )
