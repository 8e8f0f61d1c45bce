"""Looking inside a compositional model: which parts it sees in the objects that it detects."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import nms
from tqdm import tqdm

from panoptic_comp.config.model import categories_of
from panoptic_comp.data.images import read_photo
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.errors import UserError
from panoptic_comp.inference.models import load_model
from panoptic_comp.modeling.roi_heads.compositional import CompositionalROIHeads
from panoptic_comp.modeling.roi_heads.mask_head import SubjectAttentionMaskHead
from panoptic_comp.modeling.roi_heads.soft_compositional import SoftCompositionalROIHeads
from panoptic_comp.modeling.rois import Proposals, regions_of
from panoptic_comp.report.atlas import Atlas, Detection, write_atlas


def write_parts(cfg: CfgNode, photos: Sequence[Path], out: Path, rank: int = 1) -> Path:
    """An atlas of all the photographs, and a close look at the `rank`-th detection in them."""
    model = load_model(cfg)
    if not isinstance(model.roi_heads, CompositionalROIHeads | SoftCompositionalROIHeads):
        raise UserError(
            f"{cfg.MODEL.WEIGHTS} has no mixture. Give a recommended or a thesis model."
        )
    atlas = Atlas(categories_of(cfg), len(model.roi_heads.classifier.mixture.means))
    chosen = None
    for path in tqdm(photos, "Finding parts", unit="image"):
        for detection in _detections(cfg, model, path):
            atlas.add(detection)
            chosen = detection if atlas.detections == rank else chosen
    if chosen is None:
        raise UserError(
            f"Detection {rank} was asked for, and the model is confident of {atlas.detections} in "
            f"these {len(photos)} photograph(s). Give more photographs, or a lower --detection."
        )
    return write_atlas(out, atlas, chosen, len(photos))


@torch.no_grad()
def _detections(cfg: CfgNode, model: Any, path: Path) -> Iterator[Detection]:
    """Those that the panoptic head would consider, the most confident first."""
    photo, heads = read_photo(path), model.roi_heads
    image = PanopticMapper(cfg, False).prepare(photo)[0]
    images = model.preprocess_image([{"image": image}])
    features = model.backbone(images.tensor)
    proposals = Proposals.from_instances(model.proposal_generator(images, features)[0])
    (found,) = heads.detect(features, proposals).to_instances(images.image_sizes)
    limits = cfg.PANOPTIC_COMP.PANOPTIC_HEAD
    found = found[found.scores > limits.SCORE_THRESH]
    found = found[nms(found.pred_boxes.tensor, found.scores, limits.NMS_THRESH)]

    regions = regions_of(found.pred_boxes.tensor[None])
    box_features = heads.box_features(features, regions)
    posteriors, foreground = (
        heads.classifier.mixture(box_features),
        heads.classifier(box_features)[1],
    )
    masks = heads.mask_logits(features, regions, found.pred_classes)
    subject = None
    if isinstance(heads.mask_head, SubjectAttentionMaskHead):
        subject = heads.mask_head.attention(heads.mask_features(features, regions))[:, 0]

    found.pred_boxes.scale(
        photo.shape[1] / found.image_size[1], photo.shape[0] / found.image_size[0]
    )
    for row in range(len(found)):
        maps = (
            None if m is None else m[row].sigmoid().cpu().numpy() for m in (foreground, subject)
        )
        yield Detection(
            path.name,
            photo,
            found.pred_boxes.tensor[row].tolist(),
            int(found.pred_classes[row]),
            float(found.scores[row]),
            posteriors[row].cpu().numpy(),
            masks[row].sigmoid().cpu().numpy(),
            *maps,
        )
