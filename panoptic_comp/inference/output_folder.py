"""The folder that `predict` and `fuse` write, and keeping users' files out of their way."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from panoptic_comp.errors import UserError

# Tells a folder that we may write to again from one that holds a user's labels.
_MARKER = ".panoptic-comp"
_OUTPUTS = ("panoptic.json", "panoptic", "overlays")


def claim(out: Path) -> None:
    for output in _OUTPUTS:
        if (out / output).exists() and not (out / _MARKER).exists():
            raise UserError(
                f"{out / output} was not written by predict or fuse. Choose another --out."
            )
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()


def check_out_of_the_way(inputs: Iterable[Path], out: Path) -> None:
    """`inputs` are absolute."""
    outputs = [out.resolve() / output for output in _OUTPUTS]
    for path in inputs:
        if any(map(path.is_relative_to, outputs)):
            raise UserError(f"{path} lies where the results would go. Choose another --out.")


def is_earlier_result(root: Path, name: Path) -> bool:
    return any(
        folder.name in _OUTPUTS and (root / folder.parent / _MARKER).exists()
        for folder in name.parents
    )


def output_stems(names: Sequence[str]) -> dict[str, str]:
    """Names without their suffixes, unless two would then be the same file."""
    stems = {name: str(PurePosixPath(name).with_suffix("")) for name in names}
    uses = Counter(key.casefold() for pair in stems.items() for key in set(pair))
    return {name: stem if uses[stem.casefold()] == 1 else name for name, stem in stems.items()}
