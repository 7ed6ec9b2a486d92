"""A fitted study's remaining rows, drawn from its posterior predictive law."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from priorwise.data.rows import GroupRows, Rows, SeriesRows, stacked
from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseError
from priorwise.families.censoring import Censorable
from priorwise.model.effects import from_standard
from priorwise.model.errors import given_observed, new_responses
from priorwise.model.history import with_own_rows
from priorwise.model.model import Model
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.result import Result
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.censored import ends_of, signed_times
from priorwise.studies.simulation.times import TimedAnalysis, Timing


@dataclass(frozen=True, eq=False)
class FinalAnalysis(Analysis):
    """The priors stay as the interim fit resolved them."""

    resolved: Model = field(kw_only=True)  # with every row, and then any history's

    @property
    def count(self) -> int:
        assert self.resolved.rows is not None
        return len(self.resolved.rows.size)

    def model(self, response: Floats | None = None) -> Model:
        if response is None:
            return self.resolved
        assert self.prepared.rows is not None
        return with_own_rows(self.resolved, replace(self.prepared.rows, response=response))

    def own_model(self) -> Model:
        return replace(self.resolved, rows=self.prepared.rows, triangle=None, history=())

    def defaults_follow(self, model: Model) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class FinalTimedAnalysis(FinalAnalysis, TimedAnalysis):
    """Its responses are signed times. A learned baseline keeps the interim fit's knots."""

    def model(self, response: Floats | None = None) -> Model:
        if response is None:
            return self.resolved
        rows = self.prepared.rows
        assert rows is not None
        ends, moved = rows.response.copy(), response != signed_times(rows)
        ends[moved, :2] = ends_of(response[moved])
        return with_own_rows(self.resolved, replace(rows, response=ends))


@dataclass(frozen=True, eq=False)
class Predictive:
    """Each study takes one posterior draw as its truth. A new group gets a new effect."""

    coefficients: Floats  # (draws, all), as are the next two
    hyperparameters: Floats
    effects: tuple[Floats, ...]
    observed: Floats  # NaN in the rows still to come
    follow_up: Floats | None = None  # if they are times: until when each of those is followed

    def responses(self, model: Model, studies: int, generator: np.random.Generator) -> Floats:
        assert model.rows is not None
        picks = generator.integers(len(self.coefficients), size=studies)
        values = self.hyperparameters[picks]
        noise = [generator.standard_normal((studies, len(g.levels))) for g in model.groups]
        effects = from_standard(model, values, noise)
        for drawn, seen in zip(effects, self.effects, strict=True):
            drawn[:, : seen.shape[1]] = seen[picks]
        eta = linear_predictor(model, model.rows, self.coefficients[picks], effects, values=values)
        if self.follow_up is not None:
            return self._times(model, eta, values[:, :1], generator)
        found = new_responses(model, model.rows, eta, values, generator)
        if model.errors is None:
            return np.where(np.isnan(self.observed), found, self.observed)
        each = zip(values, eta[:, None], found[:, None], strict=True)
        return np.concatenate([given_observed(model, *own, self.observed) for own in each])

    def _times(
        self, model: Model, eta: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        """Signed times. Past the time that a row has survived, H grows by a unit exponential."""
        family, rows = model.family, model.rows
        assert isinstance(family, Censorable)
        assert rows is not None
        assert self.follow_up is not None
        survived, given = rows.response[:, 0].clip(0), (eta, rows.size, scale)
        reached = family.cumulative_hazard(survived, *given)
        times = family.value_at(reached + generator.exponential(size=reached.shape), *given)
        times = np.fmax(times, np.nextafter(survived, np.inf))
        timing = Timing(self.follow_up, 0 * self.follow_up, self.observed)
        return timing.censored(times)


def completed_study(
    result: Result, remaining: Rows, longer: Floats | None = None
) -> tuple[Predictive, FinalAnalysis]:
    """The law of the finished study's responses, and its analysis.

    In a study of times, each fitted row is followed for so much `longer`, and the remaining rows'
    responses are censored at their follow-up.
    """
    model, own, posterior = result.model, result.model.own_rows, result.posterior
    assert own is not None
    if longer is not None:
        own, longer = _one_by_one(own, longer)
        follow_up = np.append(own.response[:, 0] + longer, remaining.response[:, 0])
    members, groups = [], []
    for group, member in zip(model.groups, remaining.all_groups, strict=True):
        members.append(GroupRows(_after(member.level, len(group.levels)), member.value))
        new = (f"new group {at + 1}" for at in range(-member.level.min(initial=0)))
        groups.append(replace(group, levels=(*group.levels, *new)))
    count = len(remaining.size)
    stand_in = np.zeros(count) if model.family.has_trials else np.resize(own.response, count)
    if longer is not None:
        stand_in = remaining.response.copy()
        stand_in[:, 0] = 0  # they have survived no time yet
    position = own.position.max() + 1 + np.arange(count)
    remaining = replace(remaining.with_groups(members), response=stand_in, position=position)
    rows = replace(stacked([own, remaining]), series=_joined(own.series, remaining.series))
    triangle = model.triangle and reduce_rows(rows)
    prepared = replace(result.prepared, rows=rows, triangle=triangle, count=len(rows.size))
    resolved = with_own_rows(replace(model, groups=tuple(groups)), rows)
    draws = (posterior.coefficients, posterior.hyperparameters, *posterior.effects)
    coefficients, scales, *effects = (np.concatenate(each) for each in draws)
    if longer is None:
        observed = np.append(own.response, np.full(count, np.nan))
        source = Predictive(coefficients, scales, tuple(effects), observed)
        return source, FinalAnalysis(prepared, model.family, {}, resolved=resolved)
    observed = np.append(np.where(longer, np.nan, signed_times(own)), np.full(count, np.nan))
    source = Predictive(coefficients, scales, tuple(effects), observed, follow_up)
    return source, FinalTimedAnalysis(prepared, model.family, {}, resolved=resolved)


def _one_by_one(rows: Rows, longer: Floats) -> tuple[Rows, Floats]:
    """A row that stands for several patients at risk becomes a row for each."""
    copies = np.where(longer > 0, rows.frequency, 1)
    kept = np.repeat(np.arange(len(copies)), copies.astype(np.int64))
    return replace(rows, frequency=rows.frequency / copies.clip(1)).take(kept), longer[kept]


def _after(level: Integers, seen: int) -> Integers:
    """The new levels -1, -2, ... are numbered after those that were seen."""
    return np.where(level < 0, seen - 1 - level, level)


def _joined(own: SeriesRows | None, more: SeriesRows | None) -> SeriesRows | None:
    if own is None:
        return None
    if more is None:
        raise PriorwiseError("The remaining rows need the columns of their series and times.")
    level = np.append(own.level, _after(more.level, int(own.level.max()) + 1))
    joined = SeriesRows(level, np.append(own.time, more.time))
    if not np.diff(joined.keys).all():
        raise PriorwiseError(
            "A remaining row repeats a time that its series already has. Give only the rows that "
            "are still to come."
        )
    return joined
