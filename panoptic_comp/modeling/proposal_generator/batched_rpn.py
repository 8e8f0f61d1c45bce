"""Detectron2's RPN, with the same parameters and results, on a whole batch at once.

Shapes: B images, A anchors over all the levels, T things in all.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import ImageList, Instances
from torch import Tensor

from panoptic_comp.modeling.losses import summed_box_loss
from panoptic_comp.modeling.rois import Proposals, take_rows
from panoptic_comp.modeling.sampling import (
    FOREGROUND,
    IGNORED,
    labels_by_iou,
    nearest_things,
    sample_labels,
)
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.boxes import box_iou, clip_boxes, is_larger
from panoptic_comp.ops.nms import nms


class BatchedRPN(RPN):
    # Whether each level has its own top-k and NMS.
    separates_levels = True

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        gt_instances: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Detectron2's interface to `propose`."""
        sizes = torch.tensor(images.image_sizes, dtype=torch.float32, device=images.device)
        targets = Targets.from_instances(gt_instances, images.device) if gt_instances else None
        proposals, losses = self.propose(features, sizes, targets if self.training else None)
        return proposals.to_instances(images.image_sizes), losses

    def propose(
        self, features: dict[str, Tensor], sizes: Tensor, targets: Targets | None = None
    ) -> tuple[Proposals, dict[str, Tensor]]:
        """A fixed number of proposals for images of (B, 2) sizes and, given targets, the losses."""
        pyramid = [features[name] for name in self.in_features]
        logit_maps, delta_maps = self.rpn_head(pyramid)
        levels = [level.permute(0, 2, 3, 1).flatten(1) for level in logit_maps]
        logits, anchors = torch.cat(levels, 1).float(), self._anchors(pyramid)
        deltas = torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in delta_maps], 1)
        deltas = deltas.unflatten(1, (-1, 4))
        losses = {}
        if targets is not None:
            both = self._losses(anchors, logits, deltas, sizes, targets)
            names = "loss_rpn_cls", "loss_rpn_loc"
            losses = {n: self.loss_weight.get(n, 1.0) * x for n, x in zip(names, both, strict=True)}
        with torch.no_grad():
            groups = levels if self.separates_levels else [logits]
            return self._select(anchors, groups, deltas, sizes), losses

    def _anchors(self, pyramid: Sequence[Tensor]) -> Tensor:
        """(A, 4). Detectron2's generator would make them on the host, and copy them."""
        generator, anchors = self.anchor_generator, []
        for level, stride, cell in zip(
            pyramid, generator.strides, generator.cell_anchors, strict=True
        ):
            ys, xs = (torch.arange(length, device=cell.device) for length in level.shape[2:])
            corners = torch.stack(torch.broadcast_tensors(xs, ys[:, None]) * 2, 2).view(-1, 1, 4)
            anchors.append(((corners + generator.offset) * stride + cell).flatten(0, 1))
        return torch.cat(anchors)

    def _select(
        self, anchors: Tensor, groups: Sequence[Tensor], deltas: Tensor, sizes: Tensor
    ) -> Proposals:
        """Only the best of each group's (B, n) logits are decoded."""
        count, starts = (
            self.pre_nms_topk[self.training],
            [0, *accumulate(g.shape[1] for g in groups)],
        )
        # The padding lets a small level give as many candidates as the others.
        best = [F.pad(g.float(), (0, count), value=-torch.inf).topk(count) for g in groups]
        logits = torch.cat([values for values, _ in best], 1)
        rows = torch.cat([top + start for (_, top), start in zip(best, starts, strict=False)], 1)
        rows = rows.where(logits > -torch.inf, 0)
        moves = take_rows(deltas, rows).flatten(0, 1)
        boxes = self.box2box_transform.apply_deltas(moves, anchors[rows.flatten()])
        boxes = clip_boxes(boxes.view(*rows.shape, 4), sizes[:, None])
        logits = logits.where(is_larger(boxes, self.min_box_size), -torch.inf)

        group = torch.arange(rows.shape[1], device=rows.device) // count
        kept = nms(boxes, logits, group, self.nms_thresh, self.post_nms_topk[self.training])
        rows, is_real = kept.clamp(min=0), kept >= 0
        boxes = take_rows(boxes, rows) * is_real[..., None]
        return Proposals(boxes, take_rows(logits, rows).where(is_real, -torch.inf), sizes)

    def _losses(
        self, anchors: Tensor, logits: Tensor, deltas: Tensor, sizes: Tensor, targets: Targets
    ) -> tuple[Tensor, Tensor]:
        """The objectness loss and the box loss."""
        labels = self._label_anchors(anchors, sizes, targets)
        rows, is_real = sample_labels(labels, self.batch_size_per_image, self.positive_fraction)
        is_object = is_real & (labels.gather(1, rows) == FOREGROUND)
        objectness = F.binary_cross_entropy_with_logits(
            logits.gather(1, rows), is_object.float(), is_real.float(), reduction="sum"
        )
        boxes, objects = anchors[rows], is_object.nonzero(as_tuple=True)
        true_boxes = targets.boxes[nearest_things(boxes, targets)[1][objects]]
        misfit = summed_box_loss(self, take_rows(deltas, rows)[objects], boxes[objects], true_boxes)
        count = self.batch_size_per_image * len(logits)
        return objectness / count, misfit / count

    @torch.no_grad()
    def _label_anchors(self, anchors: Tensor, sizes: Tensor, targets: Targets) -> Tensor:
        """(B, A). All the images share their anchors, so one (T, A) matrix holds every IoU."""
        ious = box_iou(targets.boxes, anchors)
        # A thing's best anchors count as perfect matches.
        if self.anchor_matcher.allow_low_quality_matches:
            ious.masked_fill_((ious == ious.amax(1, keepdim=True)) & (ious > 0), 1)
        best = ious.new_zeros(len(sizes), len(anchors))
        best.scatter_reduce_(0, targets.images[:, None].expand_as(ious), ious, "amax")
        labels = labels_by_iou(self.anchor_matcher, best)
        if (margin := self.anchor_boundary_thresh) >= 0:
            beyond = (anchors[:, :2] < -margin) | (
                anchors[:, 2:] >= sizes.flip(1)[:, None] + margin
            )
            labels.masked_fill_(beyond.any(2), IGNORED)
        return labels
