"""`priorwise table`."""

from __future__ import annotations

from pathlib import Path

import priorwise
from priorwise.cli.outputs import check_outputs
from priorwise.cli.saved import Output
from priorwise.errors import PriorwiseError


def table(*fits: str, format: str = "text", output: Output = None, prob: float = 0.95) -> None:
    """Set saved fits side by side.

    Args:
        fits: Files from --save. A column takes its file's name, or write LABEL=FILE.
        format: text, markdown, latex or html.
        output: A file to write. Without it, the table is printed.
        prob: The intervals' probability.
    """
    from priorwise.data.files.atomic import atomic_write

    paths = dict(map(_labelled, fits))
    if not fits or len(paths) < len(fits):
        raise PriorwiseError("Name one or more saved fits, with labels that differ: LABEL=FILE.")
    check_outputs([output], paths.values())
    text = priorwise.table({label: priorwise.load(p) for label, p in paths.items()}, format, prob)
    if output is None:
        print(text)
        return
    with atomic_write(output) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def _labelled(text: str) -> tuple[str, Path]:
    label, sign, name = text.rpartition("=")
    return (
        (label, Path(name)) if sign and not Path(text).is_file() else (Path(text).stem, Path(text))
    )
