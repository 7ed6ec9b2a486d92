"""`priorwise contrast`."""

from __future__ import annotations

from pathlib import Path

from priorwise.cli.options import Repeated, Switch
from priorwise.cli.saved import Output, open_fit, read_rows, write_labelled


def contrast(
    fit: Path,
    data: str,
    baseline: str,
    /,
    *,
    kind: str = "difference",
    average: Switch = False,
    by: Repeated = (),  # type: ignore[assignment]
    output: Output = None,
    prob: float = 0.95,
    sheet: str | None = None,
) -> None:
    """Compare the mean response at two tables' rows, from a saved fit.

    Args:
        fit: A file from `fit --save`.
        data: A table in any format that `fit` reads, or example:NAME.
        baseline: A table to compare with, row by row. A single row is compared with all.
        kind: difference, ratio or hazard_ratio.
        average: Compare the two tables' averages.
        by: A column whose values each get such an average. Repeatable.
        output: A .csv, .tsv or .parquet file. Without it, CSV is printed.
        prob: The intervals' probability.
        sheet: The sheet of an Excel file, by name.
    """
    fitted = open_fit(fit, output, data, baseline)
    names = [*fitted.result.design.variables, *by]
    one, other = (read_rows(each, sheet, names) for each in (data, baseline))
    one, other = (each.set_axis(each.index + 1).rename_axis("row") for each in (one, other))
    write_labelled(fitted.contrast(one, other, kind, prob, average=average, by=by), output)
