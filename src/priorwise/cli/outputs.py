"""Where commands write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from priorwise.errors import PriorwiseError


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, to write over an input or another output."""
    taken = [_real(path) for path in inputs if path]
    for output in filter(None, outputs):
        target = _real(output)
        if any(_same(place, other) for place in (target, *target.parents) for other in taken):
            raise PriorwiseError(
                f"Writing {output} would overwrite a file that this command reads or writes. "
                "Choose another name."
            )
        if not os.path.isdir(target.parent):  # noqa: PTH112, as Path's own raises on a long name
            raise PriorwiseError(f"Cannot write {output}: its folder does not exist.")
        taken.append(target)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return one == other
