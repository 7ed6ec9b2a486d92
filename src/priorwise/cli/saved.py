"""What the commands that read a saved fit share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import priorwise
from priorwise.cli.options import data_path
from priorwise.cli.outputs import check_outputs
from priorwise.errors import PriorwiseError

if TYPE_CHECKING:
    import pandas as pd

Output = Annotated[Path | None, Parameter(alias="-o")]


def open_fit(path: Path, output: Path | None, *tables: str | None) -> priorwise.Fit:
    """A single fit, once it is known that the output can be written."""
    from priorwise.data.files.writing import check_format

    check_outputs([output], [path, *map(data_path, filter(None, tables))])
    if output:
        check_format(output)
    if not isinstance(fitted := priorwise.load(path), priorwise.Fit):
        raise PriorwiseError(f"{path} holds an average of models. Save a single fit.")
    return fitted


def write_labelled(found: pd.DataFrame, output: Path | None) -> None:
    """A table whose index says what each row is about."""
    from priorwise.cli.predict import write_beside

    names = [name if isinstance(name, str) else "of" for name in found.index.names]
    labels = found.index.set_names(names).to_frame(index=False)
    write_beside(labels, found.reset_index(drop=True), output)
