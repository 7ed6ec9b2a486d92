"""How an earlier study may differ from today's: its drifts, and the beliefs about them."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from priorwise.data.history import Earlier
from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.model.assign import Keys
from priorwise.model.averages import calls_in, has_calls, read_call, weights_at
from priorwise.model.layout import qualified
from priorwise.numerics.arrays import Floats
from priorwise.priors import LPTN, Belief, Flat, Normal, Student
from priorwise.priors.parse import parsed

# On the linear predictor, or in sigmas. With tails heavier than an LPTN's usual ones, it borrows as
# much from a history that fits and lets go sooner: `benchmarks.history` measures this and others.
DEFAULT_DRIFT = LPTN(0, 0.2, rho=0.8)
# Where no data can contradict a drift, its tails pass into the effect's, which would have no mean.
UNTESTABLE_DRIFT = Student(0, 0.2, df=3)
# Pooling is the limit of a narrow belief. At this width no answer differs in ten digits, and the
# drift still has a posterior without it, by which the study is judged.
POOLED_WIDTH = 1e-6
# Where rows with one outcome leave a drift unlimited, its tails would be the posterior's, which no
# sampler could cover. A further normal this wide ends them, as the default priors do for slopes.
WIDEST_DRIFT = 10.0
LEVEL = "Intercept"


@dataclass(eq=False)
class Drift:
    """A coefficient that adds to one predictor, in one study's rows alone."""

    name: str
    number: int  # of that predictor
    values: Floats  # its column, in those rows
    column: int | None  # the coefficient that it moves; None for the level
    beliefs: list[Belief]
    pooled: bool
    limit: Belief | None  # a default beside them, if the rows set none on one side
    along: dict[str, float] = field(default_factory=dict)  # other drifts that its beliefs include


def read_drifts(prepared: Prepared, family: Family, study: Earlier) -> list[Drift]:
    """The level keeps the default unless a key names it, or others' columns add up to it."""
    reader, given = _Reader(prepared, family, study), study.given.drift
    mapping = given if isinstance(given, Mapping) else {LEVEL: given}
    for key in sorted(mapping, key=has_calls):
        reader.add(key, mapping[key])
    for number in reader.mains:
        own = [drift.values for drift in reader.found.values() if drift.number == number]
        if not own or level_among(np.transpose(own)) is None:
            reader.add_default(number)
    return sorted(reader.found.values(), key=lambda drift: drift.column is not None)


def level_among(columns: Floats) -> Floats | None:
    """The combination of the columns that is 1 in every row, if there is one."""
    weights = np.linalg.lstsq(columns, np.ones(len(columns)))[0].astype(float)
    return weights if np.allclose(columns @ weights, 1, 0, 1e-8) else None


class _Reader:
    def __init__(self, prepared: Prepared, family: Family, study: Earlier) -> None:
        design = prepared.design
        self.prepared, self.family, self.study = prepared, family, study
        self.keys, self.found = Keys(design), dict[str, Drift]()
        self.mains = range(len(design.levels) - 1 if design.title else 1)  # each category's

    def add(self, key: Any, value: Any) -> None:
        layout = self.keys.layout
        if isinstance(key, str) and key.strip() == LEVEL:
            for number in self.mains:
                self.add_one(number, None, value)
            return
        if has_calls(key) and calls_in(key, self.prepared.design, layout.names) == [key.strip()]:
            self._add_at(key.strip(), value)
            return
        before = len(self.found)
        for column in self.keys.columns(self.keys.listed(key)):
            if column in layout.ancillary or column in self.keys.penalised:
                raise PriorwiseError(
                    f"{layout.names[column]} is shared by all the studies, so it takes no drift."
                )
            predictor = layout.predictors[number := layout.number_of(column)]
            level = predictor.intercept and column == predictor.columns[0]
            self.add_one(number, None if level else column, value)
        if len(self.found) == before:
            raise PriorwiseError(f"{key!r} is zero in all its rows, so it has no drift. Remove it.")

    def _add_at(self, key: str, value: Any) -> None:
        """The level, as it stands where those columns are set."""
        if (call := read_call(key)).is_mean:
            raise PriorwiseError("A drift is on the linear predictor, so write at(...) in its key.")
        weights = weights_at(self.prepared, call)
        number = [each.name for each in self.keys.layout.predictors].index(call.predictor)
        along = {
            drift.name: weights[drift.column]
            for drift in self.found.values()
            if drift.column is not None and weights.get(drift.column)
        }
        self.add_one(number, None, value)
        self.found[self._name(number, None)].along = along

    def add_default(self, number: int) -> None:
        """The level among today's rows, and not at an age of zero.

        It is at the reference level of any factor that drifts, and at the means of other columns.
        """
        slopes = [d for d in self.found.values() if d.number == number and d.column is not None]
        self.add_one(number, None, None)
        if not slopes:
            return
        assert self.prepared.rows is not None
        rows = (self.prepared.rows, *self.prepared.rows.further)[number]
        first = self.keys.layout.predictors[number].columns[0]
        matrix = rows.matrix[:, [drift.column - first for drift in slopes]]
        indicators = np.isin(matrix, (0, 1)).all(axis=0)
        weights = rows.frequency * rows.size * ~matrix[:, indicators].any(axis=1)
        means = np.average(matrix, 0, weights if weights.any() else None) * ~indicators
        along = {
            drift.name: mean for drift, mean in zip(slopes, means.tolist(), strict=True) if mean
        }
        self.found[self._name(number, None)].along = along

    def add_one(self, number: int, column: int | None, value: Any) -> None:
        name, rows = self._name(number, column), (self.study.rows, *self.study.rows.further)[number]
        if name in self.found:
            raise PriorwiseError(
                f"Two keys are about {name}. Keep one: the level and each coefficient have a "
                "single drift, and at(...) names the level."
            )
        values = np.ones(len(rows.size))
        if column is not None:
            place = column - self.keys.layout.predictors[number].columns[0]
            if rows.curved and place in rows.curved.places:
                raise PriorwiseError(
                    f"{self.keys.layout.names[column]} follows a learned curve, which the studies "
                    "share, so it takes no drift. Give one to the level, or fix the curve's "
                    "parameters with numbers in priors."
                )
            values = rows.matrix[:, place]
        if not values.any():
            return
        size, per_sigma = float(np.abs(values).max()), self.family.has_sigma and not number
        if pooled := _is_zero(value):
            value = Normal(0, POOLED_WIDTH / size, per_sigma=per_sigma)
        elif value is None and column is None:
            default = DEFAULT_DRIFT if self._is_testable(number) else UNTESTABLE_DRIFT
            value = default.replace(per_sigma=per_sigma)
        beliefs, limit = _beliefs(value), None
        if not any(isinstance(each, Normal) for each in beliefs) and self._is_open(number, values):
            limit = Normal(0, WIDEST_DRIFT / size, per_sigma=per_sigma)
        self.found[name] = Drift(name, number, values, column, beliefs, pooled, limit)

    def _is_open(self, number: int, values: Floats) -> bool:
        """Whether the study's rows all gain as the drift goes one way, as they do with no event."""
        rows = self.study.rows
        side = self.family.sides(number, rows.response, rows.size).rising * np.sign(values)
        side = side[(values != 0) & ~np.isnan(side)]
        return 0 < len(side) == abs(side.sum())

    def _is_testable(self, number: int) -> bool:
        """Not if the columns tell the two studies apart, as a single arm's column does."""
        both = self.prepared.rows, self.study.rows
        own, then = ((rows, *rows.further)[number].matrix for rows in both if rows)
        matrix = np.vstack([own, then]) - own[0]
        matrix /= np.fmax(np.abs(matrix).max(axis=0), np.finfo(float).tiny)
        earlier = np.arange(len(matrix)) >= len(own)
        return not np.allclose(matrix @ np.linalg.lstsq(matrix, 1.0 * earlier)[0], earlier, 0, 1e-8)

    def _name(self, number: int, column: int | None) -> str:
        layout, label = self.keys.layout, self.study.given.label
        moved = qualified(layout.predictors[number].name, LEVEL)
        moved = moved if column is None else layout.names[column]
        name = "drift" + f"[{label}]" * bool(label) + f":{moved}" * (moved != LEVEL)
        while name in layout.names:
            name += "_"
        return name


def _is_zero(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in ("0", "0.0")
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) == 0


def _beliefs(value: Any) -> list[Belief]:
    value = parsed(value)
    sources = value if isinstance(value, list | tuple) and value else [value]
    if not all(isinstance(source, Belief | Flat) for source in sources):
        raise PriorwiseError(
            f"{reprlib.repr(value)} cannot be a drift. Give a belief such as LPTN(0, 0.2), 0 to "
            "pool, or Flat() to borrow nothing there."
        )
    if any(isinstance(source, Belief) and source.correct_trace for source in sources):
        raise PriorwiseError("A drift cannot change the prior on sigma. Leave out correct_trace.")
    return [source for source in sources if isinstance(source, Belief)]
