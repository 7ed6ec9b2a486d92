"""How a conclusion depends on one belief's weight, centre and width, at a bounded cost."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise
from typing import Any

import numpy as np

from priorwise.data.rows import stacked
from priorwise.data.triangle import reduce_rows
from priorwise.model.history import earlier_rows
from priorwise.model.model import Model
from priorwise.priors.leaves import Compound
from priorwise.results.events import Comparison, Event
from priorwise.results.pointwise import fitted_rows
from priorwise.results.result import Result
from priorwise.studies.conflicts import Conflict
from priorwise.studies.curve import Point, SensitivityCurve
from priorwise.studies.tipping import INSIDE, flips_among

STUDY_WEIGHT = "study weight"
# Draws × the numbers that each draw reads. Up to the first, a refit takes hundredths of a second,
# and past the second a good part of one. Past the third, only one belief is worth the wait.
CHEAP, DEAR, VERY_DEAR = 3e6, 1e8, 4e9
_FAINTEST = 0.01  # of a study's weights: with none, an arm that only it has would have no posterior
_FOLLOWED = "followed"


class Effort(IntEnum):
    FINE = 0  # many settings, and seven more where the conclusion flips
    GRID = 1  # a few settings, and two more where the conclusion flips
    FRUGAL = 2  # two other settings, with short refits
    LEAST = 3  # and for one belief, whose scale stays


@dataclass(frozen=True)
class Trace:
    """The posterior along one setting of a belief."""

    setting: str  # "loc", "scale", or a kind of weight
    current: float
    points: Mapping[float, Point]  # in order
    listed: Sequence[float]  # the few of them that make a table
    flips: Sequence[float] | None  # nearest first; None if they were not sought


def effort_for(result: Result) -> Effort:
    """By a measure of the fit's cost that, unlike a clock, gives the same answer every time."""
    model, (chains, draws, columns) = result.model, result.posterior.coefficients.shape
    if (law := model.approximation) is not None and not law.power:
        work = chains * draws * columns**2
    else:
        reduced = model.triangle is not None and not (model.groups or model.errors)
        rows = columns if reduced else _rows_in(result)
        work = chains * draws * rows * (columns + 10 * len(model.groups))  # many passes for a term
        if not model.family.gaussian:  # and each effect takes a Metropolis step of its own
            work += chains * draws * 50 * sum(len(group.levels) for group in model.groups)
    return Effort(sum(work > limit for limit in (CHEAP, DEAR, VERY_DEAR)))


def _rows_in(result: Result) -> int:
    model = result.model
    return (
        model.stream.chunks.count if model.stream else len((model.rows or fitted_rows(result)).size)
    )


@dataclass(frozen=True)
class Tracer:
    """Follows one quantity, and any event's probability about its threshold."""

    result: Result
    quantity: Comparison
    event: Event | None
    threshold: float
    effort: Effort

    def traces(self, conflict: Conflict, source: int) -> Iterator[Trace]:
        """`source` is the belief's place among those on its key."""
        number, frugal = self.result.find_site(conflict.key, source), self.effort >= Effort.FRUGAL
        moved = self._curve(SensitivityCurve, number, "loc")

        def beside_it(vary: str) -> SensitivityCurve:
            curve = self._curve(SensitivityCurve, number, vary)
            if not frugal and self.result.posterior.exact is None:
                curve.pool = moved.pool
            return curve

        belief = conflict.belief
        if self._weighs_study(conflict):
            shares = [_FAINTEST, 1.0] if frugal else [_FAINTEST, 0.25, 0.5, 1.0]
            curve = self._curve(_StudyWeight, number, "loc")
            yield self._trace(curve, shares, max(self.effort, Effort.GRID))
        if self._has_weight(conflict):
            shares = [0.0, 1.0] if frugal else [0.0, 0.2, 0.5, 0.8, 1.0]
            yield self._trace(beside_it("weight"), shares, self.effort)
        yield self._trace(moved, _centres(conflict, frugal), self.effort)
        if not conflict.pooled and self.effort < Effort.LEAST:
            yield self._trace(beside_it("scale"), [belief.scale / 3, 3 * belief.scale], None)

    def _weighs_study(self, conflict: Conflict) -> bool:
        """Each study's weight is varied once, beside the first of its drifts."""
        model = self.result.model
        studies = (s for s in model.history if s.drifts and model.rows is not None)
        return any(model.names[study.drifts[0]] == conflict.key for study in studies)

    def _has_weight(self, conflict: Conflict) -> bool:
        """A plain belief is given a vague part only where a conclusion can tip, at little cost."""
        belief = conflict.belief
        if isinstance(belief, Compound) or belief.tail_parameter == "weight":
            return True
        plain = belief.shape.proper and conflict.study is None
        return plain and self.event is not None and self.effort < Effort.FRUGAL

    def _curve(self, kind: type[SensitivityCurve], number: int, vary: str) -> SensitivityCurve:
        frugal, known = self.effort >= Effort.FRUGAL, {_FOLLOWED: self.quantity}
        return kind(self.result, number, vary, self.event, 1, [_FOLLOWED], 0.95, frugal, known)

    def _trace(
        self, curve: SensitivityCurve, values: Sequence[float], search: Effort | None
    ) -> Trace:
        search = None if self.event is None else search
        listed, flips = sorted({*values, curve.current}), None
        found = _at(curve, _finer(listed) if search == Effort.FINE else listed)
        if search is not None:
            inside = {Effort.FINE: INSIDE, Effort.GRID: 2}.get(search, 0)
            flips = flips_among(curve, found, self.threshold, inside)
        return Trace(curve.setting, curve.current, found, listed, flips)


def _finer(values: Sequence[float]) -> list[float]:
    """With two more in each gap, unless it is too narrow to matter."""
    least = (values[-1] - values[0]) / 20
    gaps = (pair for pair in pairwise(values) if pair[1] - pair[0] > least)
    return sorted({*values, *(at for pair in gaps for at in np.linspace(*pair, 4)[1:3].tolist())})


def _at(curve: SensitivityCurve, values: Sequence[float]) -> dict[float, Point]:
    return dict(zip(values, curve.points(values), strict=True))


def _centres(conflict: Conflict, frugal: bool) -> list[float]:
    """On both sides of what the data say."""
    centre, sd = conflict.without_mean, conflict.without_sd
    if not (math.isfinite(centre) and math.isfinite(sd)):
        centre, sd = conflict.belief.loc, conflict.sd
    # A robust belief pulls hardest at about two sds of the gap, just before it is set aside.
    gap, steps = math.hypot(sd, conflict.scale), [-2, 2] if frugal else [-4, -2, -1, 1, 2, 4]
    return np.round(centre + gap * np.array(steps), 1 - math.floor(math.log10(gap))).tolist()


class _StudyWeight(SensitivityCurve):
    """Along the power on the likelihood of the study whose drift the belief is about."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        studies = self.result.model.history
        self.study = next(n for n, s in enumerate(studies) if self.site.weights[[*s.drifts]].any())
        self.setting, self.current = STUDY_WEIGHT, studies[self.study].weight
        self._judge = None  # which weighs beliefs, and no rows

    def _model(self, value: float) -> Model:
        model = self.result.model
        assert model.own_rows is not None
        parts, ratio = earlier_rows(model), value / self.current
        parts[self.study] = replace(
            parts[self.study], frequency=parts[self.study].frequency * ratio
        )
        rows = stacked([model.own_rows, *parts])
        return replace(model, rows=rows, triangle=model.triangle and reduce_rows(rows))
