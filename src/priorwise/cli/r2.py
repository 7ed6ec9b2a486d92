"""`priorwise r2`."""

from __future__ import annotations

from pathlib import Path

from priorwise.cli.saved import Output, open_fit, write_labelled


def r2(fit: Path, /, *, output: Output = None, prob: float = 0.95) -> None:
    """Give the Bayesian R-squared of a saved fit.

    Args:
        fit: A file from `fit --save`. All but a plain Gaussian fit need --save-rows.
        output: A .csv, .tsv or .parquet file. Without it, CSV is printed.
        prob: The interval's probability.
    """
    write_labelled(open_fit(fit, output).r2(prob).to_frame().T, output)
