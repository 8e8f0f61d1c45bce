"""Detectron2's Cascade R-CNN heads, with the same parameters, on a whole batch at once."""

from typing import Any

import torch
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from torch import Tensor

from panoptic_comp.modeling.roi_heads.box_outputs import class_probabilities, decode_boxes
from panoptic_comp.modeling.roi_heads.standard import Features, Losses, UPSNetROIHeads
from panoptic_comp.modeling.rois import Proposals, RoIs, regions_of
from panoptic_comp.modeling.sampling import match_boxes
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.boxes import clip_boxes, is_larger


class UPSNetCascadeROIHeads(UPSNetROIHeads, CascadeROIHeads):
    @property
    def last_predictor(self) -> Any:
        return self.box_predictor[-1]

    def predict_boxes(self, features: Features, proposals: Proposals) -> tuple[Tensor, Tensor]:
        boxes, logits = proposals.boxes, []
        for stage, predictor in enumerate(self.box_predictor):
            regions = regions_of(boxes)
            own, deltas = self._stage_outputs(stage, self.box_features(features, regions))
            logits.append(own.float())
            moved = decode_boxes(predictor, deltas, regions).view(boxes.shape)
            boxes = clip_boxes(moved, proposals.sizes[:, None])
        return boxes.view(-1, 1, 4), self._joint_scores(logits)

    def box_losses(
        self, features: Features, proposals: Proposals, targets: Targets
    ) -> tuple[Losses, RoIs]:
        losses: Losses = {}
        first = rois = self.sample(proposals, targets)
        for stage, matcher in enumerate(self.proposal_matchers):
            if stage:
                things = match_boxes(matcher, proposals.boxes, targets)[1]
                rois = RoIs.from_padded(proposals.boxes, things, proposals.is_real, targets)
            x = self.box_features(features, rois.regions)
            # The stages share the features, so each passes back its share of the gradient.
            x = x.detach().lerp(x, 1 / len(self.box_head))
            own, proposals = self._train_stage(stage, x, rois, proposals.sizes)
            losses |= {f"{name}_stage{stage}": loss for name, loss in own.items()}
        return losses, first

    def _joint_scores(self, logits: list[Tensor]) -> Tensor:
        return torch.stack([class_probabilities(self.last_predictor, x) for x in logits]).mean(0)

    def _stage_outputs(self, stage: int, box_features: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits and box deltas."""
        return self.box_predictor[stage](self.box_head[stage](box_features))

    def _train_stage(
        self, stage: int, box_features: Tensor, rois: RoIs, sizes: Tensor
    ) -> tuple[Losses, Proposals]:
        """The stage's losses, and the boxes as it has refined them."""
        predictor = self.box_predictor[stage]
        logits, deltas = self._stage_outputs(stage, box_features)
        moved = decode_boxes(predictor, deltas.detach(), rois.regions)[:, 0]
        boxes = clip_boxes(rois.padded(moved), sizes[:, None])
        refined = Proposals(boxes, torch.where(is_larger(boxes), 0, -torch.inf), sizes)
        return self._predictor_losses(predictor, logits, deltas, rois), refined
