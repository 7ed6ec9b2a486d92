"""Survival curves and restricted mean times, at some rows or against others."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.censoring import Censorable
from priorwise.families.laws import law_of
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.numerics.slices import slices
from priorwise.results.hazards import Answer, RestrictedMeans, cumulative_hazards
from priorwise.results.intervals import describe_draws, description_labels
from priorwise.results.pairs import KINDS, Pairs, Values, compared, pair_up
from priorwise.results.predictor import PredictorDraws, as_one_new_group, distinct
from priorwise.results.result import Result

MOST_TIMES = 10_000
MOST_CELLS = 10**7  # rows × times
_TIMES_AT_ONCE = 8

Measure = Callable[[Family, Floats, Floats], Answer]  # of the scale's draws, and some times


def _alive(family: Family, scale: Floats, times: Floats) -> Answer:
    """(rows, times, draws)."""
    hazards = cumulative_hazards(family, scale, times)
    return lambda *given: np.exp(-hazards(*given))


def _areas(family: Family, scale: Floats, times: Floats) -> Answer:
    """(rows, times, draws)."""
    each = [RestrictedMeans(family, scale, until) for until in times.tolist()]
    return lambda *given: np.stack([area(*given) for area in each], axis=1)


def survival(result: Result, data: Any, times: Any, *options: Any) -> pd.DataFrame:
    """The chance of being free of the event. The options are those of `_table`."""
    return _table(result, _alive, "survival", ("time", "times", times), data, *options)


def restricted_mean(result: Result, data: Any, until: Any, *options: Any) -> pd.DataFrame:
    """The area under the survival curve."""
    return _table(result, _areas, "restricted mean time", ("until", "until", until), data, *options)


def _table(
    result: Result, measure: Measure, label: str, asked: tuple[str, str, Any], data: Any,
    baseline: Any, kind: str, average: bool, prob: float,
) -> pd.DataFrame:  # fmt: skip
    """Each row, or pair of rows, has a line for each time in turn."""
    law, times = law_of(result.model.family), _times(*asked[1:])
    if law is None or not law.timed:
        raise PriorwiseError(
            f"The {result.model.family.name} family has no {label}: that needs a model of times, "
            'such as "Surv(time, event) ~ arm" with family="cox" or "weibull".'
        )
    if not isinstance(kind, str) or kind not in KINDS:
        raise PriorwiseError(f'kind must be "difference" or "ratio"; it is {kind!r}.')
    pairs = pair_up(result, data, data if baseline is None else baseline, average)
    if len(pairs.index) * len(times) > MOST_CELLS:
        raise PriorwiseError(
            f"{len(pairs.index):,} rows at {len(times):,} times are more than {MOST_CELLS:,} "
            "lines. Ask for fewer, or use average=True."
        )
    labels = description_labels(prob) + ["probability_greater"] * (baseline is not None)
    cells = np.full((len(pairs.index), len(times), len(labels)), np.nan)
    comparison = None if baseline is None else kind
    for part in slices(len(times), _TIMES_AT_ONCE):
        values = partial(_values, result.model.family, measure, times[part])
        if average:
            cells[0, part] = pairs.averaged(values, len(times[part]), comparison, prob)
        elif pairs.complete.any():
            cells[pairs.complete, part] = _row_by_row(pairs, values, comparison, prob)
    table = pd.DataFrame(cells.reshape(-1, len(labels)), pairs.index.repeat(len(times)), labels)
    table.insert(0, asked[0], np.tile(times, len(cells)))
    table["extrapolated"] = _extrapolated(law, pairs, times, average).ravel()
    how = {"difference": "difference in ", "ratio": "ratio of "}[kind]
    return table.rename_axis(columns=how * (baseline is not None) + label)


def _extrapolated(law: Censorable, pairs: Pairs, times: Floats, average: bool) -> Booleans:
    last = np.full(len(pairs.complete), np.inf)
    last[pairs.complete] = np.minimum(*(law.followed(s.response) for s in (pairs.rows, pairs.base)))
    return pairs.extrapolated[:, None] | (times > (last.min() if average else last[:, None]))


def _times(name: str, given: Any) -> Floats:
    try:
        values = np.atleast_1d(given)
        values = values / np.timedelta64(1, "D") if values.dtype.kind == "m" else values
        times = np.full(1, np.nan) if values.dtype.kind in "Mb" else values.astype(float)
    except (TypeError, ValueError):
        times = np.full(1, np.nan)
    if (
        times.ndim > 1
        or not 0 < len(times) <= MOST_TIMES
        or not all((times >= 0) & (times < np.inf))
    ):
        raise PriorwiseError(
            f"{name} takes 1 to {MOST_TIMES:,} finite numbers, none negative, in the units of the "
            f"fitted times; not {reprlib.repr(given)}."
        )
    return times


def _values(
    family: Family, measure: Measure, times: Floats, predictor: PredictorDraws
) -> Callable[[Rows, Any], Floats]:
    """(rows × times, draws)."""
    answer = measure(family, predictor.scale, times)
    return lambda rows, at: answer(rows, at, predictor(rows, at)).reshape(-1, predictor.count)


def _row_by_row(pairs: Pairs, values: Values, kind: str | None, prob: float) -> Floats:
    """(rows, times, columns): of one side's values or, with a `kind`, of their comparison."""
    predictor, rows = PredictorDraws(pairs.result), pairs.rows
    draws, place = values(predictor), np.arange(len(rows.size))
    if kind is None:
        first, place = distinct(rows := as_one_new_group(rows))
        rows = rows.take(first)

    def describe(part: slice) -> Floats:
        if kind is None:
            return describe_draws(draws(rows, part), prob)
        return compared(draws(rows, part), draws(pairs.base, part), kind, prob)

    found = predictor.table(describe, len(rows.size))
    return found.reshape(len(rows.size), -1, found.shape[1])[place]
