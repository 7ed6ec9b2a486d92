"""`priorwise draws`."""

from __future__ import annotations

from pathlib import Path

from priorwise.cli.saved import Output, open_fit, read_rows, write_beside


def draws(
    fit: Path,
    data: str,
    /,
    *,
    kind: str = "mean",
    scale: str = "formula",
    output: Output = None,
    sheet: str | None = None,
) -> None:
    """Write predictions' draws from a saved fit: a line for each draw, a column for each row.

    Args:
        fit: A file from `fit --save`.
        data: A table of the rows to predict, in any format that `fit` reads, or example:NAME.
        kind: mean, or new for observations with their noise.
        scale: formula, or response, which undoes a logarithm on the left side.
        output: A .csv, .tsv or .parquet file. Without it, CSV is printed.
        sheet: The sheet of an Excel file, by name.
    """
    import pandas as pd

    fitted = open_fit(fit, output, data)
    design = fitted.result.design
    found = fitted.predict_draws(read_rows(data, sheet, design.variables), kind, scale=scale)
    levels = [f"[{level}]" for level in design.levels] if found.ndim > 2 else [""]
    names = [f"row_{row + 1}{level}" for row in range(found.shape[1]) for level in levels]
    table = pd.DataFrame(found.reshape(len(found), -1), columns=names, copy=False)
    if design.levels and kind == "new":
        table = table.apply(lambda column: column.map(dict(enumerate(design.levels))))
    write_beside(pd.DataFrame({"draw": table.index + 1}), table, output)
