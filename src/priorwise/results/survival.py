"""Survival curves and restricted mean times, at some rows or against others."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.censoring import Censorable
from priorwise.families.laws import law_arguments, law_of
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.results.intervals import describe_draws, description_labels
from priorwise.results.pairs import KINDS, Pairs, compared, pair_up
from priorwise.results.predictor import PredictorDraws, as_one_new_group, distinct, slices
from priorwise.results.result import Result

MOST_TIMES = 10_000
MOST_CELLS = 10**7  # rows × times
_TIMES_AT_ONCE = 64

# Of a law, some times, eta, the sizes and the scale: values (times, rows, draws).
Measure = Callable[[Censorable, Floats, Floats, Floats, Floats], Floats]


def _alive(law: Censorable, times: Floats, *given: Floats) -> Floats:
    return np.exp(-law.cumulative_hazard(times[:, None, None], *given))


def _area(law: Censorable, times: Floats, *given: Floats) -> Floats:
    return np.array([law.restricted_mean(until, *given) for until in times.tolist()])


def survival(result: Result, data: Any, times: Any, *options: Any) -> pd.DataFrame:
    """The chance of being free of the event. The options are those of `_table`."""
    return _table(result, _alive, "survival", ("time", "times", times), data, *options)


def restricted_mean(result: Result, data: Any, until: Any, *options: Any) -> pd.DataFrame:
    """The area under the survival curve."""
    return _table(result, _area, "restricted mean time", ("until", "until", until), data, *options)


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
    curves = _Curves(
        pairs.result, law, measure, pairs, kind if baseline is not None else None, prob
    )
    for part in slices(len(times), _TIMES_AT_ONCE):
        if average:
            cells[0, part] = curves.averaged(times[part])
        elif pairs.complete.any():
            cells[pairs.complete, part] = curves.row_by_row(times[part])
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


class _Curves:
    """Summaries of one side's values or, with a `kind`, of their comparison with the other's."""

    def __init__(
        self, result: Result, law: Censorable, measure: Measure, pairs: Pairs, kind: str | None,
        prob: float,
    ) -> None:  # fmt: skip
        self.family, self.law, self.measure = result.model.family, law, measure
        self.predictor, self.pairs, self.kind, self.prob = PredictorDraws(result), pairs, kind, prob
        self.sides = (pairs.rows, pairs.base) if kind else (as_one_new_group(pairs.rows),)

    def row_by_row(self, times: Floats) -> Floats:
        """(rows, times, columns)."""
        first, place = distinct(self.sides[0]) if not self.kind else (slice(None), slice(None))
        chunks = zip(*(self._chunks(side.take(first), times) for side in self.sides), strict=True)
        parts = [self._describe([values for _, values in sides]) for sides in chunks]
        return np.concatenate(parts, axis=1).swapaxes(0, 1)[place]

    def averaged(self, times: Floats) -> Floats:
        """(times, columns)."""
        totals = []
        for side, shares in zip(self.sides, self.pairs.shares, strict=False):
            first, place = distinct(side)
            weights, chunks = np.bincount(place, shares), self._chunks(side.take(first), times)
            totals.append(sum(weights[part] @ values for part, values in chunks))
        return self._describe(totals)

    def _chunks(self, rows: Rows, times: Floats) -> Iterator[tuple[slice, Floats]]:
        for part in self.predictor.chunks(len(rows.size)):
            eta, scale = law_arguments(
                self.family, self.predictor(rows, part), self.predictor.scale
            )
            yield part, self.measure(self.law, times, eta, rows.size[part, None], scale)

    def _describe(self, sides: list[Any]) -> Floats:
        flat = [side.reshape(-1, side.shape[-1]) for side in sides]
        if self.kind:
            found = compared(flat[0], flat[1], self.kind, self.prob)
        else:
            found = describe_draws(flat[0], self.prob)
        return found.reshape(*sides[0].shape[:-1], -1)
