"""Run under torchrun by test_distributed.py. Each process saves the weights that it ends with."""

import sys
from pathlib import Path

import torch
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch.nn.parallel import DistributedDataParallel

from panoptic_comp import build_train_loader, fit_mixture, train
from panoptic_comp.training.launch import launch
from tests.helpers import tiny_config, tiny_overrides

labels, out = map(Path, sys.argv[1:])


def work():
    rank = comm.get_rank()
    trainer = train("cpu/demo.yaml", tiny_overrides(labels, out, "SOLVER.MAX_ITER", 4))
    torch.save(trainer.network.state_dict(), out / f"ours{rank}.pth")

    # As under the stock trainer, which wraps the model before `fit_mixture` freezes part of it.
    cfg = tiny_config(labels, "MODEL.WEIGHTS", out / "baseline/model_final.pth")
    model = DistributedDataParallel(build_model(cfg), broadcast_buffers=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    fit_mixture(cfg, model)
    with EventStorage():
        for _, batch in zip(range(3), build_train_loader(cfg), strict=False):
            optimizer.zero_grad()
            sum(model(batch).values()).backward()
            optimizer.step()
    torch.save(model.module.state_dict(), out / f"wrapped{rank}.pth")


launch(work, "cpu")
