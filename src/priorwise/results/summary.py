"""A row for each parameter."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from priorwise.inference.posterior import Marginals
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.numerics.slices import slices
from priorwise.results.intervals import describe_draws, describe_law, description_labels
from priorwise.results.result import Result

BATCH = 256  # parameters whose draws are copied at one time


def summarise(result: Result, prob: float = 0.95, effects: bool = False) -> pd.DataFrame:
    """The estimates and their diagnostics."""
    names = [*result.draws, *(result.draws.effects if effects else ())]
    columns = dict(zip(description_labels(prob), estimates(result, names, prob).T, strict=True))
    return pd.DataFrame(columns | diagnostics(result, names), pd.Index(names, name="parameter"))


def estimates(result: Result, names: Sequence[str], prob: float = 0.95) -> Floats:
    """For each name a row: mean, sd, median and the interval's two ends."""
    table = np.empty((len(names), 5))
    known = _exact_estimates(result, names, prob, table)
    sampled = np.flatnonzero(~known)
    for rows in (sampled[part] for part in slices(len(sampled), BATCH)):
        values = np.stack([result.draws[names[row]].ravel() for row in rows])
        table[rows] = describe_draws(values, prob)
    return table


def diagnostics(result: Result, names: Sequence[str]) -> dict[str, Floats]:
    """The Monte Carlo error of each mean, the effective numbers of draws, and R-hat."""
    from priorwise.inference.diagnostics import diagnose

    parts = [
        diagnose(np.stack([result.draws[name] for name in names[part]], -1))
        for part in slices(len(names), BATCH)
    ]
    columns = {
        label: np.concatenate([part[label] for part in parts])
        for label in ("mcse_mean", "ess_bulk", "ess_tail", "r_hat")
    }
    if result.posterior.exact is not None:
        columns["mcse_mean"][[name not in result.draws.effects for name in names]] = 0.0
    return columns


def _exact_estimates(result: Result, names: Sequence[str], prob: float, table: Floats) -> Booleans:
    """Fill the rows of the table that have a closed form, and say which they are."""
    exact, draws = result.posterior.exact, result.draws
    known = np.zeros(len(names), dtype=bool)
    if exact is None:
        return known

    def fill(rows: list[int], law: Marginals) -> None:
        table[rows] = describe_law(law, prob)
        known[rows] = True

    coefficients = [row for row, name in enumerate(names) if name in draws.columns]
    for rows in (coefficients[part] for part in slices(len(coefficients), BATCH)):
        weights = np.zeros((len(rows), len(draws.columns)))
        weights[range(len(rows)), [draws.columns[names[row]] for row in rows]] = 1.0
        fill(rows, exact.linear(weights))
    for row, name in enumerate(names):
        if (index := draws.learned.get(name)) is not None:
            fill([row], exact.scale(index, result.model.hyperparameters[index].report_power))
    return known
