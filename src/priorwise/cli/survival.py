"""`priorwise survival`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import priorwise
from priorwise.cli.options import data_path
from priorwise.cli.outputs import check_outputs
from priorwise.cli.predict import read_rows, write_beside
from priorwise.errors import PriorwiseError

Times = Annotated[tuple[float, ...], Parameter(consume_multiple=True, negative="")]
Flag = Annotated[bool, Parameter(negative="")]


def survival(
    fit: Path,
    data: str,
    /,
    *,
    times: Times = (),
    until: Times = (),
    baseline: str | None = None,
    kind: str = "difference",
    average: Flag = False,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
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
    from priorwise.data.files.writing import check_format

    if bool(times) == bool(until):
        raise PriorwiseError("Give either --times, for survival, or --until, for restricted means.")
    check_outputs([output], [fit, *map(data_path, filter(None, (data, baseline)))])
    if output:
        check_format(output)
    fitted = priorwise.load(fit)
    if not isinstance(fitted, priorwise.Fit):
        raise PriorwiseError(f"{fit} holds an average of Gaussian models, which has no survival.")
    names = fitted.result.design.variables
    table = read_rows(data, sheet, names)
    other = None if baseline is None else read_rows(baseline, sheet, names)
    method = fitted.survival if times else fitted.restricted_mean
    found = method(table, times or until, other, kind, prob, average=average)
    table = table if other is None or len(table) >= len(other) else other
    write_beside(found[[]][:1] if average else table, found, output)
