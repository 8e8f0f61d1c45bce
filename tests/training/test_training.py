import json
import shutil

import pytest
import torch
from detectron2.modeling import build_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from panoptic_comp import UserError, build_train_loader, load_config, train
from panoptic_comp.modeling.roi_heads.mixture import Mixture
from panoptic_comp.runs.configs import read_config
from panoptic_comp.training.stages import evaluate_only
from panoptic_comp.training.trainer import Trainer
from tests.helpers import (
    BACKGROUND,
    CLASSES,
    STOCK,
    THINGS,
    calibrate_frozen_norms,
    data_overrides,
    edit_json,
    segments_of,
    tiny_overrides,
    write_dataset,
)

MEANS = "roi_heads.classifier.mixture.means"


def results_of(run):
    return json.loads((run / "results.json").read_text())


def weights_of(path):
    return torch.load(path, weights_only=True)["model"]


def test_one_command_trains_the_baseline_fits_the_mixture_and_learns(run):
    assert results_of(run / "baseline")["PQ_th"] > 70
    assert results_of(run)["PQ_th"] > 70
    assert results_of(run)["PQ_st"] > 70
    assert f"Loaded from {run}/baseline/model_final.pth: backbone" in (run / "log.txt").read_text()


def test_the_backbone_and_the_mixture_stay_as_they_were_at_the_fit(run):
    baseline, final = (weights_of(folder / "model_final.pth") for folder in (run / "baseline", run))
    changed = {k.split(".")[0] for k in baseline.keys() & final if not baseline[k].equal(final[k])}
    assert changed == {"proposal_generator", "roi_heads", "sem_seg_head"}
    assert weights_of(run / "model_start.pth")[MEANS].equal(final[MEANS])


def test_tensorboard_gets_losses_and_scores(run):
    tags = EventAccumulator(str(run)).Reload().Tags()["scalars"]
    (test_set,) = read_config(run).DATASETS.TEST
    assert {"loss_subject_attention", f"{test_set}/PQ"} <= set(tags)


@pytest.mark.parametrize(("checkpoint", "done"), [("model_start.pth", 0), ("model_final.pth", 2)])
def test_resuming_continues_the_optimizer_and_never_refits(
    labels, tmp_path, monkeypatch, checkpoint, done
):
    out = tmp_path / "run"
    train("cpu/demo.yaml", tiny_overrides(labels, out))
    means = weights_of(out / "model_final.pth")[MEANS]
    (out / "last_checkpoint").write_text(checkpoint)
    shutil.rmtree(out / "baseline")
    monkeypatch.delattr(Mixture, "fit")
    trainer = train(out, ["SOLVER.MAX_ITER", 5, "MODEL.DEVICE", "cpu"], resume=True)
    assert trainer.start_iter == done
    assert {int(state["step"]) for state in trainer.optimizer.state.values()} == {5}
    assert weights_of(out / "model_final.pth")[MEANS].equal(means)


@pytest.mark.parametrize("trains_baseline", [True, False])
def test_a_run_stopped_in_the_fit_resumes_by_its_folder(
    labels, run, tmp_path, monkeypatch, trains_baseline
):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    out = tmp_path / "run"
    baseline = (out if trains_baseline else run) / "baseline/model_final.pth"
    overrides = tiny_overrides(labels, out, "MODEL.WEIGHTS", "" if trains_baseline else baseline)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Mixture, "fit", interrupt)
        train("cpu/demo.yaml", overrides)
    written = baseline.stat().st_mtime_ns
    train(out, ["MODEL.DEVICE", "cpu"], resume=True)
    assert baseline.stat().st_mtime_ns == written
    assert weights_of(out / "model_final.pth")[MEANS].any()


def test_heads_that_were_never_trained_do_not_predict(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "last_checkpoint").write_text("model_start.pth")
    with pytest.raises(UserError, match="no trained checkpoint"):
        load_config(copy)


@pytest.mark.parametrize(
    ("name", "steps"), [("cpu/photos.yaml", 100), ("coco/upsnet_R50.yaml", 60000)]
)
def test_a_shortened_schedule_reaches_its_learning_rate(name, steps):
    cfg = read_config(name, ["SOLVER.MAX_ITER", steps])
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], cfg.SOLVER.BASE_LR)
    schedule = Trainer.build_lr_scheduler(cfg, optimizer)
    optimizer.step()
    for _ in range(steps // 5):
        schedule.step()
    assert schedule.get_last_lr()[0] > 0.85 * cfg.SOLVER.BASE_LR


def test_a_folder_that_holds_a_run_is_not_overwritten(labels, run):
    with pytest.raises(UserError, match="--resume"):
        train("cpu/demo.yaml", tiny_overrides(labels, run))


def test_eval_only_repeats_the_scores_and_leaves_the_config(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "results.json").unlink()
    evaluate_only(copy, ["MODEL.DEVICE", "cpu"])
    assert results_of(copy) == results_of(run)
    assert (copy / "config.yaml").read_text() == (run / "config.yaml").read_text()


def test_eval_only_refuses_weights_of_another_model(run, tmp_path):
    weights = run / "baseline/model_final.pth"
    with pytest.raises(UserError, match="does not fit the config"):
        evaluate_only(run, ["MODEL.WEIGHTS", weights, "OUTPUT_DIR", tmp_path])


def test_fine_tuning_a_thesis_model_on_the_same_classes_keeps_its_mixture(run, labels, tmp_path):
    weights = run / "model_final.pth"
    train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", "MODEL.WEIGHTS", weights))
    assert weights_of(tmp_path / "run/model_final.pth")[MEANS].equal(weights_of(weights)[MEANS])
    assert not (tmp_path / "run/baseline").exists()


@pytest.mark.parametrize("added", [[], [{"id": 1, "name": "cow", "isthing": 1}]])
def test_fine_tuning_to_other_classes_resets_their_layers_and_says_so(run, tmp_path, added):
    classes = [*CLASSES[:3], {**CLASSES[3], "name": "boat"}, *added]
    start = ["MODEL.WEIGHTS", run / "model_final.pth", "PANOPTIC_COMP.BASELINE.LENGTH", 0.0]
    out = tmp_path / "run"
    train("cpu/demo.yaml", tiny_overrides(write_dataset(tmp_path, classes=classes), out, *start))
    reset = "roi_heads.classifier.mixture, roi_heads.classifier.dense.0, "
    reset += "roi_heads.classifier.dense.4"
    assert f"Layers that start anew: {reset}." in (out / "log.txt").read_text()
    assert not weights_of(out / "model_start.pth")[MEANS].equal(weights_of(start[1])[MEANS])


def test_weights_of_another_backbone_are_refused(run, labels, tmp_path):
    start = ["MODEL.WEIGHTS", run / "model_final.pth", "PANOPTIC_COMP.TIMM.CNN", "resnet10t"]
    with pytest.raises(UserError, match="another backbone"):
        train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *STOCK, *start))


def test_a_test_set_with_other_ids_is_read_by_name(run, tmp_path):
    classes = [{**entry, "id": 50 - entry["id"]} for entry in CLASSES]  # swaps person and car
    labels = write_dataset(tmp_path, classes=classes)
    edit_json(
        labels, lambda c: [s.update(category_id=50 - s["category_id"]) for s in segments_of(c)]
    )
    evaluate_only(
        run, [*data_overrides(labels, ["TEST"]), "MODEL.DEVICE", "cpu", "OUTPUT_DIR", tmp_path]
    )
    assert results_of(tmp_path) == results_of(run)


@pytest.mark.parametrize("name", ["config.yaml", "model_final.pth"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_users_own_file_in_the_output_folder_is_not_overwritten(labels, tmp_path, name, resume):
    torch.save({"model": {}}, tmp_path / name)
    content = (tmp_path / name).read_bytes()
    with pytest.raises(UserError, match="OUTPUT_DIR"):
        train("cpu/demo.yaml", tiny_overrides(labels, tmp_path), resume=resume)
    assert (tmp_path / name).read_bytes() == content


def test_a_fault_in_the_test_set_is_found_before_the_first_step(labels, tmp_path):
    faulty = write_dataset(tmp_path / "test")
    edit_json(faulty, lambda content: content["annotations"][1]["segments_info"].pop())
    overrides = tiny_overrides(labels, tmp_path / "run", *data_overrides(faulty, ["TEST"]))
    with pytest.raises(UserError, match=r"2\.png has pixels of id"):
        train("cpu/demo.yaml", overrides)
    assert not list((tmp_path / "run").rglob("*.pth"))


def test_a_thousand_classes_and_five_hundred_instances(tmp_path):
    classes = [{"id": n, "name": f"class {n}", "isthing": int(n <= 700)} for n in range(1, 1001)]
    corners = [(3 * (n % 32), 3 * (n // 32)) for n in range(500)]
    things = [(n + 2, 700 - n, x, y, x + 3, y + 3) for n, (x, y) in enumerate(corners)]
    labels = write_dataset(tmp_path, [[(1, 1000, 0, 0, 96, 64), *things]] * 2, classes)
    stock_limit = ("TEST.DETECTIONS_PER_IMAGE", 100)
    cfg = train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *stock_limit)).cfg
    inputs = next(iter(build_train_loader(cfg)))[0]
    assert len(inputs["instances"]) == 500
    assert inputs["sem_seg"].unique().tolist() == [*range(200, 700), 999]
    assert load_config(tmp_path / "run").TEST.DETECTIONS_PER_IMAGE >= 500
    results = results_of(tmp_path / "run")
    assert results["TP_th"] + results["FN_th"] == 1000


def test_crops_that_leave_nothing_train(tmp_path):
    labels = write_dataset(tmp_path, [[(1, 7, 0, 0, 2, 2), (5, 20, 0, 2, 2, 4)]] * 2)
    crop = ["INPUT.CROP.ENABLED", True, "INPUT.CROP.SIZE", [0.3, 0.3], "SOLVER.MAX_ITER", 4]
    train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *crop))
    assert all(v.isfinite().all() for v in weights_of(tmp_path / "run/model_final.pth").values())


@pytest.mark.parametrize(
    ("scene", "classes", "scored", "absent"),
    [(THINGS, CLASSES[2:], "PQ_th", "PQ_st"), (BACKGROUND, CLASSES[:2], "PQ_st", "PQ_th")],
    ids=["only things", "only stuff"],
)
def test_a_dataset_of_one_kind_trains(tmp_path, scene, classes, scored, absent):
    labels = write_dataset(tmp_path, [scene] * 2, classes)
    steps = ("SOLVER.MAX_ITER", 60, "INPUT.RANDOM_FLIP", "none")
    train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *steps))
    assert results_of(tmp_path / "run")[scored] > 60
    assert results_of(tmp_path / "run")[absent] is None


def test_stock_panoptic_fpn_survives_a_batch_without_semantic_labels(tmp_path):
    labels = write_dataset(tmp_path, [THINGS] * 2)
    partial = ("PANOPTIC_COMP.DATA.PARTIAL_STUFF", True)
    train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *STOCK, *partial))
    assert all(v.isfinite().all() for v in weights_of(tmp_path / "run/model_final.pth").values())


def test_a_random_backbone_with_frozen_norms_is_refused(labels, tmp_path):
    overrides = [*data_overrides(labels), "MODEL.WEIGHTS", "", "DATALOADER.NUM_WORKERS", 0]
    with pytest.raises(UserError, match="frozen batch norm"):
        train("coco/upsnet_R50.yaml", [*overrides, "OUTPUT_DIR", tmp_path / "run"])


def test_the_coco_thesis_config_trains_from_a_stock_checkpoint(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(real_data))
    small = ["INPUT.MIN_SIZE_TRAIN", (128,), "INPUT.MIN_SIZE_TEST", 64, "SOLVER.IMS_PER_BATCH", 2]
    small += ["SOLVER.MAX_ITER", 2, "SOLVER.STEPS", (), "DATALOADER.NUM_WORKERS", 0]
    small += ["MODEL.RPN.POST_NMS_TOPK_TEST", 20, "TEST.DETECTIONS_PER_IMAGE", 5]
    cfg = load_config("coco/panoptic_fpn_R50.yaml", small)
    stock = build_model(cfg)
    images = stock.preprocess_image(next(iter(build_train_loader(cfg)))).tensor
    calibrate_frozen_norms(stock.backbone, images)
    torch.save({"model": stock.state_dict()}, tmp_path / "stock.pth")

    overrides = [*small, "MODEL.WEIGHTS", tmp_path / "stock.pth", "OUTPUT_DIR", tmp_path / "run"]
    train("coco/thesis_R50.yaml", [*overrides, "PANOPTIC_COMP.MIXTURE.MAX_FEATURES", 2000])
    assert weights_of(tmp_path / "run/model_final.pth")[MEANS].shape == (320, 256)
    results = results_of(tmp_path / "run")
    assert (results["images"], len(results["per_class"])) == (100, 133)
