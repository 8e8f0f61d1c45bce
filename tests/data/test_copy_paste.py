import pytest
import torch
from detectron2.modeling import build_model

from panoptic_comp import build_train_loader
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.occlusion_pairs import in_front
from panoptic_comp.runs.datasets import training_records
from tests.helpers import BACKGROUND, CLASSES, PAINTS, STREET, THINGS, tiny_config, write_dataset

ALWAYS = ["PANOPTIC_COMP.COPY_PASTE.PROBABILITY", 1.0, "INPUT.RANDOM_FLIP", "none"]
WITH_ORDERS = ["PANOPTIC_COMP.OCCLUSION.HEADS", ["SRM", "OCFusion"]]


def draws(labels, *more, count=30):
    """The first image as it is, and with pastes."""
    cfg = tiny_config(labels, *ALWAYS, *more)
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False
    records = training_records(cfg)
    pasting = PanopticMapper(cfg, donors=records)
    return PanopticMapper(cfg)(records[0]), [pasting(records[0]) for _ in range(count)]


@pytest.mark.parametrize("image_format", ["RGB", "BGR"])
def test_labels_follow_the_pasted_pixels(labels, image_format):
    by_index = sorted(CLASSES, key=lambda entry: not entry["isthing"])
    paints = torch.tensor([PAINTS[entry["id"]] for entry in by_index])
    plain, pasted = draws(labels, "INPUT.FORMAT", image_format)
    assert sum(len(one["instances"]) > 2 for one in pasted) > 15
    for one in pasted:
        things = one["instances"]
        rgb = one["image"].flip(0) if image_format == "BGR" else one["image"]
        for mask, box, category in zip(
            things.gt_masks.tensor, things.gt_boxes, things.gt_classes, strict=True
        ):
            ys, xs = mask.nonzero().T
            assert box.tolist() == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
            assert (one["sem_seg"][mask] == category).all()
            assert (rgb[:, mask].median(1).values - paints[category] - 20).abs().max() < 20
        elsewhere = ~things.gt_masks.tensor[2:].any(0)
        assert torch.equal(one["image"][:, elsewhere], plain["image"][:, elsewhere])
        assert torch.equal(one["sem_seg"][elsewhere], plain["sem_seg"][elsewhere])


def test_a_paste_hides_part_of_a_thing_and_never_most(labels):
    plain, pasted = draws(labels)
    before = plain["instances"].gt_masks.tensor.sum((1, 2))
    for one in pasted:
        left = one["instances"].gt_masks.tensor[:2].sum((1, 2)) / before
        assert left.min() >= 0.4
        assert (left.min() <= 0.9) == (len(one["instances"]) > 2)


@pytest.mark.parametrize("scene", [BACKGROUND, [(5, 20, 0, 0, 50, 50, "crowd")], []])
def test_an_image_without_things_is_left_alone(tmp_path, scene):
    plain, pasted = draws(write_dataset(tmp_path, [scene, STREET]), count=5)
    assert all(torch.equal(one["image"], plain["image"]) for one in pasted)


def test_an_image_without_stuff_labels_gains_no_semantic_targets(tmp_path):
    partial = "PANOPTIC_COMP.DATA.PARTIAL_STUFF", True
    _, pasted = draws(write_dataset(tmp_path, [THINGS, STREET]), *partial, count=5)
    assert all((one["sem_seg"] == -1).all() for one in pasted)


def test_depth_pairs_are_whole_and_put_the_later_paste_in_front(labels):
    plain, pasted = draws(labels, *WITH_ORDERS, "PANOPTIC_COMP.COPY_PASTE.MAX_THINGS", 1)
    whole = plain["instances"].gt_masks
    paired = [one["depth_pairs"].gt_masks for one in pasted if len(one["depth_pairs"])]
    assert len(paired) > 15
    for masks in paired:
        hidden = torch.isin(whole.ids, masks.ids)
        assert torch.equal(masks.tensor[:-1], whole.tensor[hidden])
        is_in_front = in_front(masks.tensor.flatten(1), masks.ids, masks.id_map.flatten())
        assert is_in_front[-1, :-1].all() and not is_in_front[:-1].any()


def test_pastes_teach_the_learned_orders(labels, events):
    cfg = tiny_config(labels, *ALWAYS, *WITH_ORDERS, "MODEL.ROI_HEADS.NAME", "UPSNetROIHeads")
    model, batches = build_model(cfg), iter(build_train_loader(cfg))
    # A mask head that finds nothing leaves only the pastes to learn from.
    torch.nn.init.constant_(model.roi_heads.mask_head.predictor.bias, -100)
    batch = [inputs for _ in range(3) for inputs in next(batches)]
    assert model(batch)["loss_OCFusion"] > 0.1
    for inputs in batch:
        del inputs["depth_pairs"]
    assert model(batch)["loss_OCFusion"] == 0
