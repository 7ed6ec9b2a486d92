"""`priorwise predict`."""

from __future__ import annotations

from pathlib import Path

import priorwise
from priorwise.cli.options import Repeated
from priorwise.cli.saved import Output, open_saved, read_rows, write_beside
from priorwise.errors import PriorwiseError


def predict(
    fit: Path,
    data: str,
    /,
    *,
    output: Output = None,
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
    from priorwise.data.opening import check_columns

    fitted = open_saved(fit, output, data)
    design = getattr(fitted.result, "prepared", fitted.result).design
    table = read_rows(data, sheet, [*design.variables, *keep])
    check_columns(list(keep), list(table.columns))
    if scale != "formula" and not isinstance(fitted, priorwise.Fit):
        raise PriorwiseError(f"{fit} holds an average of models, and --scale needs a single fit.")
    options = {"scale": scale} if isinstance(fitted, priorwise.Fit) else {}
    found = fitted.predict(table, prob, intervals=intervals, **options)
    write_beside(table[list(dict.fromkeys(keep))] if keep else table, found, output)
