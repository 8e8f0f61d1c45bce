"""Finding config files, and reading them with their bases."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode

from panoptic_comp.config import FORMAT_VERSION
from panoptic_comp.config.settings import assign, flatten
from panoptic_comp.errors import UserError
from panoptic_comp.runs.folder import CONFIG

_PACKAGE = Path(__file__).parent.parent
# setup.py copies the configs into a built package. In a checkout they lie beside it.
PACKAGED_CONFIGS = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"
STARTER_CONFIG = _PACKAGE / "starter" / "starter.yaml"


def find_config(source: str | Path) -> Path:
    """The file that a path, a run folder, a packaged name or "starter" stands for."""
    source = Path(source).expanduser()
    if source == Path("starter") and not (source / CONFIG).is_file():
        return STARTER_CONFIG
    if source.suffix in (".pth", ".pkl") and not source.is_dir():
        raise UserError(
            f"{source} holds only weights. Give its run folder or config and, unless these are the "
            f"run's latest weights, the setting MODEL.WEIGHTS {source}"
        )
    if source.is_dir():
        if not (source / CONFIG).is_file():
            raise UserError(f"{source} has no {CONFIG}. Give the OUTPUT_DIR of a training run.")
        return source / CONFIG
    for path in (source, PACKAGED_CONFIGS / source):
        if path.is_file():
            return path
    raise UserError(
        f"{source} is not a run folder, a config file, or a packaged config such as cpu/demo.yaml."
    )


def merge_file(cfg: CfgNode, path: Path) -> None:
    """Apply a file after its bases.

    Only what the user wrote counts as given: a trainer also writes down the defaults.
    """
    for file, settings in _with_bases(path):
        version = settings.get("PANOPTIC_COMP.FORMAT_VERSION", 0)
        if str(version).isdigit() and int(version) > FORMAT_VERSION:
            raise UserError(f"{file} was written by a newer panoptic-comp. Upgrade to open it.")
        is_dump = _is_dump(settings)
        if is_dump:
            settings = _portable(settings, cfg)
        given = not (is_dump or is_packaged(file))
        try:
            for key, value in settings.items():
                assign(cfg, key, value, given)
        except UserError as error:
            raise UserError(f"Cannot use the config {file}: {error}") from error


def own_settings(path: Path) -> dict[str, Any]:
    """A file's settings by their dotted keys, without those of its bases."""
    *_, (_, settings) = _with_bases(path)
    return settings


def is_written_by_trainer(path: Path) -> bool:
    return _is_dump(own_settings(path))


def is_packaged(path: Path) -> bool:
    """An unchanged copy also counts, such as a checkout's beside an installed package."""
    return any(own.read_bytes() == path.read_bytes() for own in PACKAGED_CONFIGS.rglob(path.name))


def _is_dump(settings: dict[str, Any]) -> bool:
    """Nobody sets these keys by hand: the first is in our dumps, the second in Detectron2's."""
    return "PANOPTIC_COMP.FORMAT_VERSION" in settings or "GLOBAL.HACK" in settings


def _portable(dump: dict[str, Any], cfg: CfgNode) -> dict[str, Any]:
    """Without the device, and the keys that only another build or project of Detectron2 has."""
    known = {key for key, _ in flatten(cfg)} - {"MODEL.DEVICE"}
    # Dropping this key would change the scores, so a build that lacks it must refuse it.
    needed = ("PANOPTIC_COMP.", "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE")
    return {k: v for k, v in dump.items() if k in known or (k.startswith(needed) and v != "false")}


def _with_bases(path: Path, heirs: tuple[Path, ...] = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    if path.resolve() in heirs:
        raise UserError(f"The config {path} is its own _BASE_. Name another file.")
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot use the config {path}: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"The config {path} holds no YAML settings.")
    bases = content.pop("_BASE_", [])
    for name in bases if isinstance(bases, list) else [bases]:
        base = path.parent / Path(str(name)).expanduser()
        if not base.is_file() and (PACKAGED_CONFIGS / str(name)).is_file():
            base = PACKAGED_CONFIGS / name
        yield from _with_bases(base, (*heirs, path.resolve()))
    yield path, dict(flatten(content))


class _Loader(yaml.SafeLoader):
    """Leaves a key's value as text, since its meaning depends on the key: 007 can be a folder."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for _, value in node.value:
            if isinstance(value, yaml.ScalarNode) and not value.tag.endswith(":null"):
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)
