"""Imports point one way, so that each folder can be read and used without those after it."""

import ast

import pytest

from tests.helpers import REPO

LAYERS = [
    *("errors", "files", "structures", "config", "ops", "data", "evaluation", "fusion"),
    *("modeling", "completion", "report", "runs", "inference", "training", "plugin", "commands"),
]
PACKAGE = REPO / "panoptic_comp"


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (parts[1] for parts in names if parts[0] == PACKAGE.name and parts[1:])


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *(PACKAGE / layer).rglob("*.py")]
    allowed = set(LAYERS[: LAYERS.index(layer) + 1])
    assert files
    assert not [(file.name, x) for file in files for x in set(imported_layers(file)) - allowed]
