"""`priorwise fit`."""

from __future__ import annotations

from json import dumps

import priorwise
from priorwise.cli.options import ModelOptions, Switch, data_path


def fit(
    data: str, formula: str, /, *, model: ModelOptions | None = None, json: Switch = False
) -> None:
    """Fit a regression, and say what became of each belief.

    Args:
        data: A CSV, Excel or Parquet file, or example:NAME for a shipped data set.
        formula: The model, as in "log(sales) ~ log(price) + promo".
        json: Print the results as JSON, at full precision.
    """
    fitted = priorwise.fit(formula, data_path(data), **(model or ModelOptions()).keywords())
    print(dumps(fitted.to_dict(), indent=2, allow_nan=False) if json else fitted)
