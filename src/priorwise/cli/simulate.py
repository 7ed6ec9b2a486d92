"""`priorwise simulate`."""

from __future__ import annotations

import priorwise
from priorwise.cli.options import Switch, data_path
from priorwise.cli.trial import TrialOptions, show


def simulate(
    design: str,
    formula: str,
    /,
    *,
    trial: TrialOptions,
    estimand: str | None = None,
    prob: float = 0.95,
    studies: int = 1000,
    json: Switch = False,
) -> None:
    """Show how a design and its priors behave over simulated studies.

    Args:
        design: A CSV, Excel, Parquet, SAS, SPSS, Stata or R file with one study's rows. It needs no
            response. Where only some responses are blank, the others stay as observed.
        formula: The model, as in "y ~ treated".
        estimand: What bias and coverage are about; by default, what success first compares.
        prob: The probability of the interval whose coverage is counted.
        studies: How many to simulate for each scenario.
        json: Print the results as JSON, at full precision.
    """
    table = priorwise.simulate(
        formula,
        data_path(design),
        estimand=estimand,
        prob=prob,
        studies=studies,
        **trial.keywords(),
    )
    show(table, json)
