"""Reading settings as people write them, and remembering which ones the user chose."""

import ast
import difflib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, reduce
from numbers import Real
from operator import getitem
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from panoptic_comp.config import add_panoptic_comp_config
from panoptic_comp.errors import UserError

_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


class TrackedConfig(CfgNode):
    """A `CfgNode` that notes assignments, since a value that equals the default hides one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.__dict__["assigned"] = set()

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self.assigned.add(key)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copying and unpickling would otherwise assign every key.
        return TrackedConfig, (), (dict(self), self.__dict__)

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        self.update(state[0])
        self.__dict__.update(state[1])


def default_config() -> TrackedConfig:
    cfg = get_cfg()
    add_panoptic_comp_config(cfg)
    return TrackedConfig(cfg)


_defaults = cache(default_config)


def value_of(cfg: Mapping[str, Any], key: str) -> Any:
    return reduce(getitem, key.split("."), cfg)


def is_given(cfg: CfgNode, key: str) -> bool:
    """Whether the user set `key` for this command: as an override, in their YAML, or in Python.

    A config that is not from `load_config` can only be compared with the defaults.
    """
    if not isinstance(cfg, TrackedConfig):
        return bool(value_of(cfg, key) != value_of(_defaults(), key))
    node, name = _place(cfg, key)
    return name in node.assigned


def is_chosen(cfg: CfgNode, key: str) -> bool:
    """Whether `key` is given now, or was when the run was trained."""
    return is_given(cfg, key) or key in cfg.PANOPTIC_COMP.CHOSEN


def assign(cfg: CfgNode, key: str, value: Any, given: bool = True) -> None:
    """Set `key` to `value`, read as the kind of value that the key holds."""
    try:
        node, name = _place(cfg, key)
        current = node[name]
    except (KeyError, TypeError):
        close = difflib.get_close_matches(key, [known for known, _ in flatten(cfg)], 1, 0.5)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UserError(f"there is no setting {key}.{hint}") from None
    if isinstance(current, CfgNode):
        if not isinstance(section := _literal(value) or {}, dict):
            raise UserError(f"{key} is a section. Set one of its keys: {', '.join(current)}.")
        for inner, part in flatten(section, f"{key}."):
            assign(cfg, inner, part, given)
    elif given:
        node[name] = _convert(key, value, current)
    else:
        node.update({name: _convert(key, value, current)})


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys, with their values."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _place(cfg: CfgNode, key: str) -> tuple[Any, str]:
    section, _, name = key.rpartition(".")
    return value_of(cfg, section) if section else cfg, name


def _convert(key: str, raw: Any, current: Any) -> Any:
    if isinstance(current, str) and not isinstance(raw, list | tuple):
        return _text(raw)
    value = _literal(raw)
    if current is None or (value is None and key.startswith("SOLVER.WEIGHT_DECAY_")):
        if isinstance(value, int | float | None):  # Detectron2's optional keys are all numbers.
            return value
    elif isinstance(current, list | tuple):
        if isinstance(value, str) and "," in value:
            value = [part.strip() for part in value.split(",")]
        if not isinstance(value, list | tuple):
            value = [] if value in (None, "") else [value]
        if current and _are_numbers(current) and not _are_numbers(value):
            example = ",".join(map(str, current)).replace(" ", "")
            raise UserError(f"{key} is {raw!r}, and must be numbers, such as {example}.")
        return type(current)(value)
    elif isinstance(current, bool):
        if value in (True, False):
            return bool(value)
    elif type(value) in (int, float) and (isinstance(current, float) or float(value).is_integer()):
        return type(current)(value)
    raise UserError(f"{key} is {raw!r}, and must be {_KINDS.get(type(current), 'a number')}.")


def _are_numbers(values: Any) -> bool:
    """Whether a list holds only numbers, at any depth."""
    if isinstance(values, list | tuple):
        return all(map(_are_numbers, values))
    return isinstance(values, Real)


def _text(raw: Any) -> str:
    text = "" if raw is None else str(raw)
    if len(text) > 1 and text[0] == text[-1] in "'\"":  # Detectron2's users quote twice.
        text = text[1:-1]
    with suppress(RuntimeError):  # There is no such user.
        return str(Path(text).expanduser()) if text.startswith("~") else text
    return text


def _literal(value: Any) -> Any:
    """Text is read as Python, as Detectron2 reads it, or else as YAML."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if not isinstance(value, str):
        return str(value) if isinstance(value, Path) else value
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(value)
    with suppress(yaml.YAMLError):
        is_tuple = value.startswith("(") and value.endswith(")")
        return yaml.safe_load(f"[{value[1:-1]}]" if is_tuple else value)
    return value
