"""What the commands that read a saved fit share: opening it, and tables in and out."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import priorwise
from priorwise.cli.options import data_path
from priorwise.cli.outputs import check_outputs
from priorwise.errors import PriorwiseError, harmless

if TYPE_CHECKING:
    import pandas as pd

Output = Annotated[Path | None, Parameter(alias="-o")]


def open_saved(path: Path, output: Path | None, *tables: str | None) -> Any:
    """A fit or an average, once it is known that the output can be written."""
    from priorwise.data.files.writing import check_format

    check_outputs([output], [path, *map(data_path, filter(None, tables))])
    if output:
        check_format(output)
    return priorwise.load(path)


def open_fit(path: Path, output: Path | None, *tables: str | None) -> priorwise.Fit:
    if not isinstance(fitted := open_saved(path, output, *tables), priorwise.Fit):
        raise PriorwiseError(f"{path} holds an average of models. Save a single fit.")
    return fitted


def write_labelled(found: pd.DataFrame, output: Path | None) -> None:
    """A table whose index says what each row is about."""
    names = [name if isinstance(name, str) else "of" for name in found.index.names]
    labels = found.index.set_names(names).to_frame(index=False)
    write_beside(labels, found.reset_index(drop=True), output)


def read_rows(data: str, sheet: str | None, names: Sequence[str]) -> pd.DataFrame:
    """Every column of a file. The names help to find its header."""
    from priorwise.data.files.formats import every_column, open_file

    table = every_column(open_file(data_path(data), sheet, [*names]))
    if not len(table):
        raise PriorwiseError(f"{data} has no rows to predict.")
    return table


def write_beside(table: pd.DataFrame, found: pd.DataFrame, output: Path | None) -> None:
    """The data's rows with what was found for each. A heading becomes the column `quantity`."""
    from priorwise.data.files.writing import write_delimited, write_table

    if found.columns.name:
        found = found.assign(quantity=found.columns.name)
    while table.columns.intersection(found.columns).size:
        found = found.add_prefix("predicted_")
    table = table.join(found)
    if output:
        write_table(table, output)
    else:
        write_delimited(_harmless(table) if sys.stdout.isatty() else table, sys.stdout)


def _harmless(table: pd.DataFrame) -> pd.DataFrame:
    """The table with whatever could steer a terminal spelt out."""

    def shown(cell: Any) -> Any:
        return harmless(str(cell)) if not str(cell).isprintable() else cell

    import pandas as pd

    names = (name for name in table if table[name].dtype.kind in "OSU")
    texts = {name: pd.Series([*map(shown, table[name])], table.index, object) for name in names}
    return table.assign(**texts).rename(columns=shown)
