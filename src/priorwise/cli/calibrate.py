"""`priorwise calibrate`."""

from __future__ import annotations

import priorwise
from priorwise.cli.options import Switch, data_path
from priorwise.cli.trial import TrialOptions, show


def calibrate(
    design: str,
    formula: str,
    /,
    *,
    trial: TrialOptions,
    alpha: float = 0.025,
    studies: int | None = None,
    json: Switch = False,
) -> None:
    """Find the threshold that holds the worst false-positive rate.

    Args:
        design: A CSV, Excel, Parquet, SAS, SPSS, Stata or R file with one study's rows. It needs no
            response. Where only some responses are blank, the others stay as observed.
        formula: The model, as in "y ~ treated".
        alpha: The rate that no scenario may exceed. Give --truth only those with no effect.
        studies: For each scenario: by default 10,000, or 1,000 if each needs a full fit.
        json: Print the results as JSON, at full precision.
    """
    table = priorwise.calibrate(
        formula, data_path(design), alpha=alpha, studies=studies, **trial.keywords()
    )
    show(table, json)
