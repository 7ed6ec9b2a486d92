"""`priorwise sample-size`."""

from __future__ import annotations

import priorwise
from priorwise.cli.options import Switch, data_path
from priorwise.cli.trial import TrialOptions, show


def sample_size(
    design: str,
    formula: str,
    /,
    *,
    trial: TrialOptions,
    power: float = 0.8,
    grow: str | None = None,
    studies: int | None = None,
    json: Switch = False,
) -> None:
    """Find the smallest study that has a given power.

    Args:
        design: A CSV, Excel, Parquet, SAS, SPSS, Stata or R file with one study's rows. It needs no
            response. Where only some responses are blank, the others stay as observed.
        formula: The model, as in "y ~ treated".
        power: The share of studies that must succeed, in every scenario.
        grow: In a design with groups: their column for more of them, or `rows` for larger ones.
        studies: For each scenario: by default 10,000, or 1,000 if each needs a full fit.
        json: Print the results as JSON, at full precision.
    """
    table = priorwise.sample_size(
        formula, data_path(design), power=power, grow=grow, studies=studies, **trial.keywords()
    )
    show(table, json)
