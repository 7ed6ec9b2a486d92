"""`priorwise survival`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from priorwise.cli.options import Switch
from priorwise.cli.saved import Output, open_fit, read_rows, write_beside
from priorwise.errors import PriorwiseError

Times = Annotated[tuple[float, ...], Parameter(consume_multiple=True, negative="")]


def survival(
    fit: Path,
    data: str,
    /,
    *,
    times: Times = (),
    until: Times = (),
    baseline: str | None = None,
    kind: str = "difference",
    average: Switch = False,
    output: Output = None,
    prob: float = 0.95,
    sheet: str | None = None,
) -> None:
    """Give survival probabilities or restricted mean times from a saved fit.

    Args:
        fit: A file from `fit --save`.
        data: A table of the rows to describe, in any format that `fit` reads, or example:NAME.
        times: The times at which to give the chance of being free of the event.
        until: Or else the times up to which to give the restricted mean.
        baseline: A table to compare with, row by row. A single row is compared with all.
        kind: Of that comparison: difference or ratio.
        average: Describe the average over the rows.
        output: A .csv, .tsv or .parquet file. Without it, CSV is printed.
        prob: The intervals' probability.
        sheet: The sheet of an Excel file, by name.
    """
    if bool(times) == bool(until):
        raise PriorwiseError("Give either --times, for survival, or --until, for restricted means.")
    fitted = open_fit(fit, output, data, baseline)
    names = fitted.result.design.variables
    table = read_rows(data, sheet, names)
    other = None if baseline is None else read_rows(baseline, sheet, names)
    method = fitted.survival if times else fitted.restricted_mean
    found = method(table, times or until, other, kind, prob, average=average)
    table = table if other is None or len(table) >= len(other) else other
    write_beside(found[[]][:1] if average else table, found, output)
