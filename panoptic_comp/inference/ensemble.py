"""Several runs as one model (Chen et al. 2019, 1.1.3 and 1.3)."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from panoptic_comp.config.model import categories_of, merges_things, pooling_iou
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.calibration_file import RunWeights
from panoptic_comp.fusion.pooling import EvidencePool
from panoptic_comp.inference.models import load_model
from panoptic_comp.modeling.meta_arch.augmentation import Inputs
from panoptic_comp.modeling.meta_arch.merger_config import build_merger, calibration_of
from panoptic_comp.modeling.meta_arch.outputs import dense_outputs
from panoptic_comp.runs.configs import load_config, read_config
from panoptic_comp.structures import Evidence


class MemberEvidence(NamedTuple):
    evidence: Evidence
    gives_things: bool
    stuff_row: int | None  # its row of the semantic weights, if it gives stuff


@META_ARCH_REGISTRY.register()
class PanopticEnsemble(nn.Module):
    """Built from `load_config`'s result for a run with `PANOPTIC_COMP.ENSEMBLE` keys."""

    has_class_channels = resizes_by_itself = loads_own_weights = True
    weights: Tensor  # (stuff runs, semantic channels)

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        named, categories = cfg.PANOPTIC_COMP.ENSEMBLE, categories_of(cfg)
        self.thing_runs = list(dict.fromkeys(named.RUNS))
        self.stuff_runs = list(dict.fromkeys(named.STUFF_RUNS))
        self.runs = list(dict.fromkeys(self.stuff_runs + self.thing_runs))
        self.members = nn.ModuleList(_load_member(cfg, run) for run in self.runs)
        self.merger = build_merger(cfg)
        self.input_format = cfg.INPUT.FORMAT
        self.limits = pooling_iou(cfg), cfg.TEST.DETECTIONS_PER_IMAGE
        self.num_things, self.merged_things = categories.num_things, merges_things(cfg)
        stuff = categories.names[self.num_things :]
        self.channels = ("things", *stuff) if self.merged_things else categories.names
        self.register_buffer("weights", self._read_weights(calibration_of(cfg).ensemble), False)

    def forward(self, batched_inputs: Inputs) -> Inputs:
        return [
            dense_outputs(evidence, self.merger(evidence), self.num_things)
            for evidence in self.evidence(batched_inputs)
        ]

    def evidence(self, batched_inputs: Inputs) -> list[Evidence]:
        return [self.pool(self.member_evidence(inputs), self.weights) for inputs in batched_inputs]

    def member_evidence(self, inputs: dict[str, Any]) -> Iterator[MemberEvidence]:
        """Each member's evidence of one image. Those that give stuff come first."""
        for row, (run, member) in enumerate(zip(self.runs, self._members(), strict=True)):
            image = inputs["image"]
            image = image if member.input_format == self.input_format else image.flip(0)
            (evidence,) = member.evidence([{**inputs, "image": image}])
            yield MemberEvidence(
                evidence, run in self.thing_runs, row if run in self.stuff_runs else None
            )

    def pool(self, members: Iterable[MemberEvidence], weights: Tensor) -> Evidence:
        pool = EvidencePool(*self.limits)
        for evidence, gives_things, stuff_row in members:
            if gives_things:
                pool.add_things(evidence)
            if stuff_row is not None:
                pool.add_semantic(evidence, weights[stuff_row])
        return pool.result()

    def equal_weights(self) -> Tensor:
        return torch.full((len(self.stuff_runs), len(self.channels)), 1 / len(self.stuff_runs))

    def describe(self, weights: Tensor) -> tuple[RunWeights, ...]:
        """For a calibration file."""
        return tuple(
            RunWeights(
                Path(run).name,
                _fingerprint(member),
                {name: round(value, 4) for name, value in zip(self.channels, row, strict=True)},
            )
            for run, member, row in zip(self.runs, self._members(), weights.tolist(), strict=False)
        )

    def _members(self) -> list[Any]:
        return list(self.members)

    def _read_weights(self, fitted: Sequence[RunWeights]) -> Tensor:
        """Runs are known by their weights, so they may have moved, or come in another order."""
        if not fitted:
            return self.equal_weights()
        by_run = {entry.fingerprint: entry.weights for entry in fitted}
        present = [_fingerprint(member) for member in self._members()[: len(self.stuff_runs)]]
        if set(present) != set(by_run) or any(
            set(w) != set(self.channels) for w in by_run.values()
        ):
            raise UserError(
                "The calibration is for an ensemble of other runs: "
                f"{', '.join(entry.run for entry in fitted)}. Calibrate this one."
            )
        return torch.tensor([[by_run[key][name] for name in self.channels] for key in present])


def _load_member(cfg: CfgNode, run: str) -> nn.Module:
    """It takes images at their own size: for the ensemble's views, or else for its usual one."""
    own, shared = read_config(run).INPUT, cfg.TEST.AUG
    views = {"MIN_SIZES": (own.MIN_SIZE_TEST,), "MAX_SIZE": own.MAX_SIZE_TEST, "FLIP": False}
    if shared.ENABLED:
        views = {key: shared[key] for key in views}
    overrides = ["MODEL.DEVICE", cfg.MODEL.DEVICE, "PANOPTIC_COMP.FUSION.CALIBRATION", ""]
    overrides += ["PANOPTIC_COMP.TEST_PRECISION", cfg.PANOPTIC_COMP.TEST_PRECISION]
    for key, value in {"ENABLED": True, **views}.items():
        overrides += [f"TEST.AUG.{key}", value]
    member: nn.Module = load_model(load_config(run, overrides))
    return member


def _fingerprint(member: Any) -> str:
    checksum = 0
    for parameter in member.sem_seg_head.parameters():
        checksum = zlib.crc32(parameter.detach().cpu().contiguous().numpy(), checksum)
    return f"{checksum:08x}"
