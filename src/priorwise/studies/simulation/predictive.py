"""A fitted study's remaining rows, drawn from its posterior predictive law."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.history import stacked
from priorwise.data.rows import GroupRows, Rows, SeriesRows
from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseError
from priorwise.model.effects import from_standard
from priorwise.model.errors import given_observed, new_responses
from priorwise.model.history import with_own_rows
from priorwise.model.model import Model
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.result import Result
from priorwise.studies.simulation.analysis import Analysis


@dataclass(frozen=True, eq=False)
class FinalAnalysis(Analysis):
    """The priors stay as the interim fit resolved them."""

    resolved: Model  # with every row, and then any history's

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

    def _defaults_follow(self, model: Model) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Predictive:
    """Each study takes one posterior draw as its truth. A new group gets a new effect."""

    coefficients: Floats  # (draws, all), as are the next two
    hyperparameters: Floats
    effects: tuple[Floats, ...]
    observed: Floats  # NaN in the rows still to come

    def responses(self, model: Model, studies: int, generator: np.random.Generator) -> Floats:
        assert model.rows is not None
        picks = generator.integers(len(self.coefficients), size=studies)
        values = self.hyperparameters[picks]
        noise = [generator.standard_normal((studies, len(g.levels))) for g in model.groups]
        effects = from_standard(model, values, noise)
        for drawn, seen in zip(effects, self.effects, strict=True):
            drawn[:, : seen.shape[1]] = seen[picks]
        eta = linear_predictor(model, model.rows, self.coefficients[picks], effects)
        found = new_responses(model, model.rows, eta, values, generator)
        if model.errors is None:
            return np.where(np.isnan(self.observed), found, self.observed)
        pairs = zip(values, found[:, None], strict=True)
        return np.concatenate([given_observed(model, *pair, self.observed) for pair in pairs])


def completed_study(result: Result, remaining: Rows) -> tuple[Predictive, FinalAnalysis]:
    """The law of the finished study's responses, and its analysis."""
    model, own, posterior = result.model, result.model.own_rows, result.posterior
    assert own is not None
    members, groups = [], []
    for group, member in zip(model.groups, remaining.all_groups, strict=True):
        members.append(GroupRows(_after(member.level, len(group.levels)), member.value))
        new = (f"new group {at + 1}" for at in range(-member.level.min(initial=0)))
        groups.append(replace(group, levels=(*group.levels, *new)))
    count = len(remaining.size)
    stand_in = np.zeros(count) if model.family.has_trials else np.resize(own.response, count)
    position = own.position.max() + 1 + np.arange(count)
    remaining = replace(remaining.with_groups(members), response=stand_in, position=position)
    rows = replace(stacked([own, remaining]), series=_joined(own.series, remaining.series))
    triangle = model.triangle and reduce_rows(rows)
    prepared = replace(result.prepared, rows=rows, triangle=triangle, count=len(rows.size))
    resolved = with_own_rows(replace(model, groups=tuple(groups)), rows)
    draws = (posterior.coefficients, posterior.hyperparameters, *posterior.effects)
    coefficients, scales, *effects = (np.concatenate(list(each)) for each in draws)
    observed = np.append(own.response, np.full(count, np.nan))
    source = Predictive(coefficients, scales, tuple(effects), observed)
    return source, FinalAnalysis(prepared, model.family, {}, resolved)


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
