import torch
import torch.nn.functional as F

from panoptic_comp.fusion.calibration.ensemble_weights import fit_weights


def test_the_weights_pick_the_model_that_is_right_for_each_class():
    labels = torch.randint(4, (20_000,))
    logits = 4 * F.one_hot(torch.randint(4, (len(labels), 2))).float()
    logits[:, 0, :2] = 4 * F.one_hot(labels)[:, :2]
    logits[:, 1, 2:] = 4 * F.one_hot(labels)[:, 2:]
    weights = fit_weights(logits, labels)
    assert weights.argmax(0).tolist() == [0, 0, 1, 1]
    assert (logits.mean(1).argmax(1) == labels).float().mean() < 0.9
    assert ((logits * weights).sum(1).argmax(1) == labels).all()
