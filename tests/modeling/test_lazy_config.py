"""The example of docs/detectron2.md: our heads, swapped into the model zoo's LazyConfig."""

import re

import numpy as np
import pytest
import torch
from detectron2.config import instantiate
from detectron2.structures import Boxes, Instances, PolygonMasks

from panoptic_comp import CompositionalROIHeads, SubjectAttentionMaskHead
from tests.helpers import REPO, calibrate_frozen_norms


@pytest.mark.parametrize("is_thesis", [False, True], ids=["recommended", "thesis"])
def test_swapping_the_targets_gives_a_model_that_trains_and_predicts(events, is_thesis):
    blocks = re.findall(r"```python\n(.*?)```", (REPO / "docs/detectron2.md").read_text(), re.S)
    (example,) = (block for block in blocks if "_target_" in block)
    exec(example.replace("model = instantiate(config)", ""), names := {})
    config = names["config"]
    config.roi_heads.update(num_classes=2, batch_size_per_image=8)
    config.roi_heads.box_head.fc_dims = [32]
    config.proposal_generator.post_nms_topk = 20, 4
    if is_thesis:
        config.roi_heads._target_ = CompositionalROIHeads
        config.roi_heads.mask_head._target_ = SubjectAttentionMaskHead
    model = instantiate(config)
    if is_thesis:
        model.roi_heads.classifier.mixture.fit(torch.randn(300, 256))

    truth = Instances(
        (64, 64),
        gt_boxes=Boxes(torch.tensor([[8.0, 8, 40, 50]])),
        gt_classes=torch.tensor([1]),
        gt_masks=PolygonMasks([[np.array([8.0, 8, 40, 8, 40, 50])]]),
    )
    batch = [{"image": 255 * torch.rand(3, 64, 64), "instances": truth}]
    calibrate_frozen_norms(model.backbone, model.preprocess_image(batch).tensor)
    losses = model(batch)
    assert {"loss_fg_attention", "loss_subject_attention"} <= losses.keys()
    assert all(0 <= loss < 3 for loss in losses.values())
    assert model.eval()(batch)[0]["instances"].pred_masks.shape[1:] == (64, 64)
