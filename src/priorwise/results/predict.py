"""The response at new rows: its mean, and intervals for that and for a new observation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.rows import GroupRows, Rows
from priorwise.inference.posterior import Exact
from priorwise.numerics.arrays import Floats
from priorwise.results.intervals import percent, select_quantiles, tails
from priorwise.results.predictor import (
    Predictor,
    centre,
    distinct,
    exact_chunks,
    mean_predictor,
)
from priorwise.results.result import Result

STRATUM = 32  # errors drawn for each one that is kept


def predict(result: Result, data: Any, prob: float = 0.95, intervals: bool = True) -> pd.DataFrame:
    """One row for each row of the data. An incomplete row's numbers are NaN."""
    ends = tails(prob)
    encoded = result.design.encode(data)
    # Each new group has the same law, so all get the same draws, whatever their order.
    groups = tuple(GroupRows(np.maximum(g.level, -1), g.value) for g in encoded.rows.groups)
    rows = replace(encoded.rows, groups=groups)
    labels = ["mean"]
    if intervals:
        labels += ["mean_sd", *(f"{of}_{percent(end)}" for of in ("mean", "new") for end in ends)]
    values = np.full((len(encoded.complete), len(labels)), np.nan)
    if len(rows.matrix):
        found = row_intervals(result, rows, ends) if intervals else row_means(result, rows)[:, None]
        values[encoded.complete] = found
    table = pd.DataFrame(values, encoded.index, labels, copy=False)
    table["extrapolated"] = encoded.extrapolated
    return table


def row_means(result: Result, rows: Rows) -> Floats:
    """The posterior mean of each row's mean response."""
    family = result.model.family
    if family.location_scale:
        return mean_predictor(result, rows)
    predictor = Predictor(result)
    parts = predictor.chunks(len(rows.matrix))
    return np.concatenate([family.mean(predictor(rows, part)).mean(1) for part in parts])


def row_intervals(result: Result, rows: Rows, ends: tuple[float, float]) -> Floats:
    """For each row: the mean, its sd, its interval, and a new observation's interval."""
    exact, family = result.posterior.exact, result.model.family
    if exact is not None and family.gaussian and not rows.groups:
        return np.concatenate([_exact(exact, rows, part, ends) for part in exact_chunks(rows)])
    predictor, observer = Predictor(result), _Observer(result, ends)
    first, place = distinct(rows)
    table = np.empty((len(first), 6))
    for part in predictor.chunks(len(first)):
        eta = predictor(rows, first[part])
        mean = eta if family.location_scale else family.mean(eta)
        average = mean.mean(1)
        deviation = mean - average[:, None]
        table[part, 0] = average
        table[part, 1] = np.sqrt(np.vecdot(deviation, deviation) / (predictor.count - 1))
        table[part, 4:] = observer.interval(eta, average, rows.size[first[part]]).T
        table[part, 2:4] = select_quantiles(mean, ends).T
    table = table[place]
    if family.location_scale:
        table[:, 0] = mean_predictor(result, rows)  # the same, but for new groups' exact zero
    return table


def _exact(exact: Exact, rows: Rows, part: slice, ends: tuple[float, float]) -> Floats:
    mean = exact.linear(rows.matrix[part])
    new = exact.linear(rows.matrix[part], noise=1 / rows.size[part])
    offset = rows.offset[part]
    bounds = [law.ppf(end) + offset for law in (mean, new) for end in ends]
    return np.column_stack([centre(mean) + offset, mean.sd, *bounds])


class _Observer:
    """Intervals for new observations. Every row uses the same random numbers."""

    def __init__(self, result: Result, ends: tuple[float, float]) -> None:
        self._family, self._ends = result.model.family, ends
        self._scale = result.posterior.scales[..., 0].ravel()
        self._generator = np.random.default_rng(result.stream("new observations"))
        self._start = self._generator.bit_generator.state
        if self._family.location_scale:
            # Evenly spaced order statistics of many errors have little Monte Carlo error.
            ones = np.ones(STRATUM * len(self._scale))
            errors = np.sort(self._family.sample(0 * ones, ones, ones, self._generator))
            spaced = errors[STRATUM // 2 :: STRATUM]
            self._noise = self._scale * self._generator.permutation(spaced)

    def interval(self, eta: Floats, mean: Floats, size: Floats) -> Floats:
        """The two ends, of shape (2, rows), from eta of shape (rows, draws)."""
        if self._family.location_scale:
            noise = self._noise if (size == 1).all() else self._noise * size[:, None] ** -0.5
            return select_quantiles(eta + noise, self._ends)
        # One trial is a success with probability `mean`: nothing need be drawn.
        ends = (1 - mean < np.array(self._ends)[:, None]).astype(float)
        for row in np.flatnonzero((size != 1) | (not self._family.has_trials)):
            self._generator.bit_generator.state = self._start
            new = self._family.sample(eta[row], size[row], self._scale, self._generator)
            ends[:, row] = select_quantiles(np.asarray(new, float), self._ends, observed=True)
        return ends
