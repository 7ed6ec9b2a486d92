"""`priorwise slopes`."""

from __future__ import annotations

from pathlib import Path

from priorwise.cli.options import Repeated, Switch
from priorwise.cli.saved import Output, open_fit, read_rows, write_labelled


def slopes(
    fit: Path,
    variable: str,
    /,
    *,
    by: Repeated = (),  # type: ignore[assignment]
    elasticity: Switch = False,
    data: str | None = None,
    scale: str = "formula",
    output: Output = None,
    prob: float = 0.95,
    sheet: str | None = None,
) -> None:
    """Give a variable's average marginal effect from a saved fit.

    Args:
        fit: A file from `fit --save`.
        variable: A column that the formula uses.
        by: A column whose values each get a row. Repeatable.
        elasticity: Give the percent change in the mean for one percent more of the variable.
        data: A table of the rows to average over. It is needed unless the fit has --save-rows.
        scale: formula, or response, which undoes a logarithm on the left side.
        output: A .csv, .tsv or .parquet file. Without it, CSV is printed.
        prob: The intervals' probability.
        sheet: The sheet of an Excel file, by name.
    """
    fitted = open_fit(fit, output, data)
    rows = None if data is None else read_rows(data, sheet, [*fitted.result.design.variables, *by])
    found = fitted.slopes(variable, by, elasticity, data=rows, scale=scale, prob=prob)
    write_labelled(found, output)
