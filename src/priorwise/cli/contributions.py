"""`priorwise contributions`."""

from __future__ import annotations

from pathlib import Path

from priorwise.cli.options import Repeated
from priorwise.cli.saved import Output, open_fit, write_labelled


def contributions(
    fit: Path,
    /,
    *,
    by: Repeated = (),  # type: ignore[assignment]
    scale: str = "response",
    output: Output = None,
    prob: float = 0.95,
) -> None:
    """Give each term's contribution and its return per unit from a saved fit.

    Args:
        fit: A file from `fit --save --save-rows`.
        by: A column whose values each get their own rows. Repeatable.
        scale: response, which undoes a logarithm on the left side, or formula.
        output: A .csv, .tsv or .parquet file. Without it, CSV is printed.
        prob: The intervals' probability.
    """
    write_labelled(open_fit(fit, output).contributions(by, scale=scale, prob=prob), output)
