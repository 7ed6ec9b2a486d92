"""`priorwise predict`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import priorwise
from priorwise.cli.options import Repeated, data_path
from priorwise.cli.outputs import check_outputs
from priorwise.errors import PriorwiseError, harmless

if TYPE_CHECKING:
    import pandas as pd


def predict(
    fit: Path,
    data: str,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    keep: Repeated = (),  # type: ignore[assignment]
    prob: float = 0.95,
    intervals: bool = True,
    scale: str = "formula",
    sheet: str | None = None,
) -> None:
    """Predict each row of a table from a saved fit.

    Args:
        fit: A file from `fit --save` or `average --save`.
        data: A CSV, Excel, Parquet, SAS, SPSS, Stata or R file, or example:NAME. It needs no
            response column.
        output: A .csv, .tsv or .parquet file. Without it, CSV is printed.
        keep: A column of the data to put before the predictions. Repeatable. By default, all.
        prob: The intervals' probability.
        intervals: Without them only the mean is computed, which is much quicker.
        scale: formula, or response, which undoes a logarithm on the left side.
        sheet: The sheet of an Excel file, by name.
    """
    from priorwise.data.files.writing import check_format
    from priorwise.data.opening import check_columns

    check_outputs([output], [fit, data_path(data)])
    if output:
        check_format(output)
    fitted = priorwise.load(fit)
    design = getattr(fitted.result, "prepared", fitted.result).design
    table = read_rows(data, sheet, [*design.variables, *keep])
    check_columns(list(keep), list(table.columns))
    if scale != "formula" and not isinstance(fitted, priorwise.Fit):
        raise PriorwiseError(f"{fit} holds an average of models, and --scale needs a single fit.")
    options = {"scale": scale} if isinstance(fitted, priorwise.Fit) else {}
    found = fitted.predict(table, prob, intervals=intervals, **options)
    write_beside(table[list(dict.fromkeys(keep))] if keep else table, found, output)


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
