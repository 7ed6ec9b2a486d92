"""Whether a loaded record's parts fit together. Compiled code trusts their sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from priorwise.data.columns import Labels
from priorwise.data.design.design import Design
from priorwise.data.design.series import SeriesTerm
from priorwise.data.formula.expressions import CENSORED
from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.hazards import LearnedBaseline
from priorwise.families.levels import Levelled
from priorwise.model.effects import correlated
from priorwise.model.model import Model
from priorwise.model.response import with_levels
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors import Belief, Shape, Spread
from priorwise.results.averaging import Averaging
from priorwise.results.result import Result
from priorwise.structures.unstructured import Unstructured
from priorwise.studies.checks.finding import Finding


def check_fit(result: Result) -> None:
    """Raise ValueError unless the design, the model and the draws agree."""
    design, model, posterior = result.design, result.model, result.posterior
    width, sample = len(model.names), posterior.hyperparameters.shape[:2]
    need(result.layout.names == model.names and isinstance(model.family, Family), "model")
    _check_predictors(result)
    need([g.levels for g in result.layout.groups] == [g.levels for g in model.groups], "groups")
    need(isinstance(result.seed, int) and result.seed >= 0 and min(sample) > 0, "draws")
    need_numbers(posterior.coefficients, (*sample, width), "draws")
    need_numbers(posterior.hyperparameters, (*sample, len(model.hyperparameters)), "draws")
    for group, effects in zip(model.groups, posterior.effects, strict=True):
        need_numbers(effects, (*sample, len(group.levels)), "group effects")
    _check_priors(model)
    _check_errors(result)
    _check_variables(result)
    _check_history(result)
    found = result.stored.get("checks", {}).values()
    need(result.prepared.head is None and all(isinstance(f, Finding) for f in found), "checks")
    _check_approximation(result)
    if model.triangle is not None:
        need_numbers(model.triangle.factor, (len(model.triangle.factor), width + 1), "triangle")
    if model.rows is not None:
        _check_rows(design, model.rows)


def check_average(result: Averaging) -> None:
    """Raise ValueError unless the design, the models and their weights agree."""
    space, found, terms = result.space, result.findings, len(result.terms)
    width = len(result.columns)
    need_places(result.columns, len(result.design.names), "columns")
    need(sorted(result.term_order) == list(range(terms)) and space.terms == terms, "terms")
    need(space.starts[-1] == width == len(space.believed) == len(space.term_of), "columns")
    need_numbers(space.factor, (len(space.factor), width + 1), "triangle")
    need_numbers(found.inclusion, (terms,), "probabilities")
    need(found.members.shape == (len(found.weights), terms), "models")
    if found.states is not None:
        need_places(found.states.model, len(found.members), "draws")
    drawn = found.coefficients
    need(isinstance(result.family, Family) and result.family.gaussian == (drawn is None), "model")
    if drawn is not None:
        need_numbers(drawn, (max(len(drawn), 1), width + 1), "draws")


def _check_predictors(result: Result) -> None:
    model, family = result.model, result.model.family
    design = result.design
    if isinstance(family, Levelled) or design.levels:
        need(isinstance(family, Levelled) and family == with_levels(design, family), "levels")
        need(design.ancillary == family.ancillary, "levels")
        need(bool(design.title) != bool(family.ancillary), "levels")
        need(model.ancillary == result.layout.ancillary, "levels")
        if model.rows is not None:
            need(np.isin(model.rows.response, range(len(design.levels))).all(), "rows")
    else:
        need(tuple(design.further) == family.further, "formulas")
    need(family.main.predictors == 1 and not (model.further and model.triangle), "formulas")
    for found, wanted in zip(model.further, result.layout.predictors[1:], strict=True):
        need(found.columns.dtype.kind == "i" and found.intercept == wanted.intercept, "formulas")
        need(np.array_equal(found.columns, wanted.columns), "formulas")
    need(len(model.ancillary) == len(family.ancillary), "formulas")
    if isinstance(family, LearnedBaseline):
        need(family.has_every_baseline, "baselines")
        for array, shape in family.baseline_arrays():
            need_numbers(array, shape, "baselines")
    for scale in model.hyperparameters:
        need(scale.transform in TRANSFORMS, "scales")
        if scale.weights is not None:
            need_numbers(scale.weights, (len(model.names),), "scales")


def _check_errors(result: Result) -> None:
    term, errors, rows = result.design.series, result.model.errors, result.model.rows
    need((term is None) == (errors is None), "errors")
    if term is None or errors is None:
        return
    need(term.visits == getattr(errors, "visits", ()), "errors")
    need(term.decimals == getattr(errors, "decimals", None), "errors")
    need(errors.first > 0 and errors.scales.stop <= len(result.model.hyperparameters), "errors")
    if isinstance(errors, Unstructured):
        need_numbers(errors.shares, (len(term.visits),), "errors")
        _check_series(term, result.stored["visits"], result.prepared.count)
    else:
        _check_rows(result.design, (last := result.stored["last rows"]).rows)
        need_numbers(last.blur, last.rows.size.shape, "errors")
        need(last.rows.curved is None, "errors")
        if last.curved is not None:
            need_numbers(last.curved, (len(last.blur), result.draw_count), "errors")
        _check_series(term, last.rows.series, len(last.blur))
    if rows is not None:
        _check_series(term, rows.series, len(rows.size))


def _check_series(term: SeriesTerm, series: Any, count: int) -> None:
    need_places(series.level, len(term.labels), "series")
    need_numbers(series.time, (count,), "series")
    need(len(series.level) == count and np.all(np.abs(np.diff(series.keys)) > 0.3), "series")
    need(not term.visits or np.isin(series.time, range(len(term.visits))).all(), "series")


def _check_approximation(result: Result) -> None:
    law, sets, width = result.model.approximation, result.prepared.clusters, len(result.model.names)
    if law is not None:
        for rows in (law.equations, *[law.supplement] * bool(law.power)):
            need(rows is not None and len(rows) <= width, "estimates")
            need_numbers(rows, (len(rows), width + 1), "estimates")  # type: ignore[arg-type]
        if law.scale is not None:
            need_numbers(law.scale.slopes, (width,), "estimates")
    if sets is not None:
        need(result.model.rows and len(sets.member) == len(result.model.rows.size), "clusters")
        need_places(sets.member, len(sets.labels), "clusters")


def _check_variables(result: Result) -> None:
    prepared = result.prepared
    for averages, predictor in zip(prepared.averages, result.layout.predictors, strict=False):
        need_numbers(averages, (len(predictor.columns) + 1,), "averages")
    for column in prepared.variables.columns.values() if prepared.variables else ():
        need(prepared.rows and len(column) == len(prepared.rows.position), "variables")
        if isinstance(column, Labels):
            need_places(column.codes, len(column.values), "variables")


def _check_history(result: Result) -> None:
    model, own = result.model, result.prepared.triangle
    need(len(result.stored.get("history", ())) == len(model.history), "history")
    for study in model.history:
        need_places(np.array([*study.drifts, *study.pooled]), len(model.names), "history")
        need(isinstance(study.rows, int) and study.rows > 0, "history")
    if model.history and model.rows:
        need(sum(study.rows for study in model.history) < len(model.rows.position), "history")
    if model.history and model.triangle:
        need(own and own.factor.shape[1:] == model.triangle.factor.shape[1:], "history")


def _check_priors(model: Model) -> None:
    width, scales = len(model.names), range(len(model.hyperparameters))
    need(all(isinstance(s.prior, Spread | float | int) for s in model.hyperparameters), "scales")
    need(all(group.scale in scales for group in model.groups), "groups")
    for terms, covariance in correlated(model.groups):
        size, groups = len(terms), model.groups[terms[0] : terms[-1] + 1]
        need([g.scale for g in groups] == [*covariance.scales[:size]], "groups")
        need(covariance.size == size > 1 and covariance.scales[-1] in scales, "groups")
        need(len({g.levels for g in groups}) == 1, "groups")
        need_places(covariance.sets, size, "groups")
        for matrix in (covariance.basis, covariance.whitening):
            need_numbers(matrix, (size, size), "groups")
    need(all(bound.column in range(width) for bound in model.bounds), "bounds")
    for site in model.sites:
        need(isinstance(site.belief, Belief) and np.isfinite(site.offset), "beliefs")
        need_numbers(site.weights, (width,), "beliefs")
    for block in model.blocks:
        size = len(block.columns)
        need(isinstance(block.shape, Shape) and block.scale in (None, *scales), "priors")
        need(block.root.shape in ((size,), (size, size)), "priors")
        need_places(block.columns, width, "priors")
        need_numbers(block.mean, (size,), "priors")


def _check_rows(design: Design, rows: Rows) -> None:
    count = len(rows.position)
    need_numbers(rows.matrix, (count, len(design.names)), "rows")
    left, strata = design.recipe.formula.response, design.recipe.formula.strata
    columns = (3 + (strata is not None),) * (left.operation in CENSORED)
    need_numbers(rows.response, (count, *columns), "rows")
    values = [members.value for members in rows.groups]
    for column in (rows.offset, rows.size, rows.frequency, *values):
        need_numbers(column, (count,), "rows")
    for group, members in zip(design.groups, rows.groups, strict=True):
        need(len(members.level) == count, "rows")
        need_places(members.level, len(group.levels), "rows")
    for other, its_rows in zip(design.further.values(), rows.further, strict=True):
        _check_rows(other, its_rows)


def need_numbers(array: Any, shape: tuple[int, ...], part: str) -> None:
    need(array.shape == shape and array.dtype == np.float64, part)


def need_places(array: Any, size: int, part: str) -> None:
    need(array.ndim == 1 and array.dtype.kind == "i", part)
    need(((array >= 0) & (array < size)).all(), part)


def need(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"its {part} and the rest do not match")
