"""Scenarios: true parameters, and the responses that they give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from priorwise.data.columns import listing
from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.levels import Levelled
from priorwise.model.assign import spread_key
from priorwise.model.curves import curve_scales, rows_with
from priorwise.model.effects import correlated, mix, term_sets
from priorwise.model.errors import given_observed, new_responses
from priorwise.model.keys import Names
from priorwise.model.layout import Layout
from priorwise.model.model import Hyperparameter, Model
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors.base import Spread
from priorwise.structures import correlation
from priorwise.studies.prior.order import cutpoints
from priorwise.studies.simulation.errors import error_columns, true_errors

_LARGEST_MEAN = 1e17  # NumPy draws no counts far beyond this


@dataclass(frozen=True, eq=False)
class SharedEffects:
    """Joint draws of the random effects on which observed rows bear."""

    smooths: Floats  # (draws, the coefficients that each study draws anew)
    groups: Mapping[int, tuple[Integers, Floats]]  # by term: its observed levels, and their draws


@dataclass(frozen=True, eq=False)
class Scenario:
    values: Mapping[str, float]
    coefficients: Floats
    coefficient_sd: Floats  # not zero for a smooth that each study draws anew
    group_sd: tuple[float, ...]
    group_correlations: Floats  # (terms, terms)
    scale: float
    observed: Floats | None = None  # responses that every study has; NaN where it draws its own
    shared: SharedEffects | None = None
    clusters: tuple[Integers, float] | None = None  # each row's, and the sd of their effects
    errors: tuple[float, ...] = ()  # the hyperparameters of their structure

    def hyperparameters(self, model: Model) -> Floats:
        """The model's, with only the family's own, the errors' and the curves' filled in."""
        values = np.full(len(model.hyperparameters), self.scale)
        values[list(model.errors.scales) if model.errors else []] = self.errors
        for at in curve_scales(model):
            values[at] = self.values[model.hyperparameters[at].name]
        return values

    def family(self, model: Model) -> Family:
        """The true one, whose df need not be the one that an analysis takes as known."""
        family = model.family
        for name in self.values.keys() & set(family.parameters).difference(model.logarithms):
            family = family.with_option(name, self.values[name])
        return family

    def group_root(self, terms: list[int]) -> Floats:
        """The Cholesky factor of these terms' covariance."""
        lower = np.linalg.cholesky(self.group_correlations[np.ix_(terms, terms)])
        return np.take(self.group_sd, terms)[:, None] * lower

    def parameters(
        self, model: Model, studies: int, generator: np.random.Generator
    ) -> tuple[Floats, list[Floats]]:
        """Each study's coefficients, and group effects of its own."""
        noise = generator.standard_normal((studies, len(self.coefficients)))
        effects = [generator.standard_normal((studies, len(g.levels))) for g in model.groups]
        for terms in term_sets(model.groups):
            own = slice(terms[0], terms[-1] + 1)
            effects[own] = mix(self.group_root(terms), effects[own])
        coefficients = self.coefficients + self.coefficient_sd * noise
        if self.shared is not None:
            picks = generator.integers(len(self.shared.smooths), size=studies)
            coefficients[:, self.coefficient_sd > 0] = self.shared.smooths[picks]
            for term, (levels, draws) in self.shared.groups.items():
                effects[term][:, levels] = draws[picks]
        return coefficients, effects

    def responses(self, model: Model, studies: int, generator: np.random.Generator) -> Floats:
        """(studies, rows), from the `parameters` that the same generator would give."""
        assert model.rows is not None
        unknowns, values = self.parameters(model, studies, generator), self.hyperparameters(model)
        eta = linear_predictor(model, rows_with(model, model.rows, values), *unknowns)
        if self.clusters is not None:
            member, sd = self.clusters
            main = eta if model.single else eta[:, 0]
            main += generator.normal(0, sd, (studies, member.max() + 1))[:, member]
        bounded = model.family.identity_link or isinstance(model.family, Levelled)
        if not bounded and model.family.mean(eta).max() > _LARGEST_MEAN:
            raise PriorwiseError(
                f"The truth gives a mean above {_LARGEST_MEAN:g}. Its coefficients are on the "
                f"link's scale ({model.family.describe()}), so give the logarithm of a mean."
            )
        true = replace(model, family=self.family(model))
        with np.errstate(over="ignore"):
            drawn = new_responses(true, model.rows, eta, values[None], generator)
        if self.observed is None:
            return drawn
        return given_observed(true, values, eta, drawn, self.observed)


def true_values(scenario: Scenario, model: Model) -> dict[str, Floats]:
    """By name. Drifts take no part in the study's own rows, so they count as zero."""
    drifts = {model.names[at]: 0.0 for study in model.history for at in study.drifts}
    return {name: np.array(value) for name, value in {**drifts, **scenario.values}.items()}


def read_scenarios(truth: pd.DataFrame, prepared: Prepared, model: Model) -> list[Scenario]:
    """One for each row. Columns that name no parameter are the caller's own labels."""
    scenarios, sets = _of_parameters(truth, prepared, model), prepared.clusters
    if sets is None:
        return scenarios
    key = Names([spread_key(sets.name)])
    for at, column in enumerate(truth.columns):
        if name := key.find(str(column)):
            if ((sds := _numbers(name, truth.iloc[:, at])) < 0).any():
                raise PriorwiseError(f"In truth, {name} must not be negative.")
            pairs = zip(scenarios, sds.tolist(), strict=True)
            return [replace(each, clusters=(sets.member, sd)) for each, sd in pairs]
    return scenarios


def _of_parameters(truth: pd.DataFrame, prepared: Prepared, model: Model) -> list[Scenario]:
    given = _columns(truth, model)
    own, errors = model.hyperparameters[0], true_errors(model, given, len(truth))
    if own.weights is not None:
        given[own.name] = _derived(own, model, given, len(truth))
    elif not isinstance(own.prior, Spread):
        given.setdefault(own.name, np.full(len(truth), own.prior))
    drawn = {
        model.names[column]: key
        for smooth in Layout.of(prepared.design).smooths
        for column in smooth.columns
        if (key := spread_key(smooth.name)) in given and model.names[column] not in given
    }
    spreads = [model.hyperparameters[group.scale].name for group in model.groups]
    pairs = _correlations(model)
    needed = [*(name for name in model.names if name not in drawn), *spreads, *pairs]
    needed += [*_curve_parameters(prepared, model, given), own.name]
    if missing := [name for name in needed if name not in given]:
        needed = needed[:-1] if own.weights is not None else needed
        shown = {model.names[column]: name for name, column in model.logarithms.items()}
        missing, needed = ([shown.get(name, name) for name in each] for each in (missing, needed))
        raise PriorwiseError(
            f"truth has no column for {listing(missing)}. It needs one for each of "
            f"{listing(needed, 30)}, and it has {listing(list(truth.columns), 30)}."
        )
    _check_ranges(given, model, [*spreads, *drawn.values()])
    rows = (
        {name: float(column[row]) for name, column in given.items()} for row in range(len(truth))
    )
    return [
        Scenario(
            values,
            np.array([values.get(name, 0.0) for name in model.names]),
            np.array([values[drawn[name]] if name in drawn else 0.0 for name in model.names]),
            tuple(values[name] for name in spreads),
            _correlation_matrix(pairs, values, len(spreads)),
            values[own.name],
            errors=tuple(structure),
        )
        for values, structure in zip(rows, errors.tolist(), strict=True)
    ]


def _columns(truth: pd.DataFrame, model: Model) -> dict[str, Floats]:
    """Those that name a parameter, by its own name."""
    others = [name for name in model.family.parameters if name not in model.names]
    scales = [*(scale.name for scale in model.hyperparameters), *error_columns(model)]
    known = Names(dict.fromkeys([*model.names, *scales, *others]))
    found = [(known.find(str(column)), at) for at, column in enumerate(truth.columns)]
    given = {name: _numbers(name, truth.iloc[:, at]) for name, at in found if name}
    if len(given) < sum(bool(name) for name, _ in found) or not len(truth):
        raise PriorwiseError("truth needs at least one row, and one column for each parameter.")
    for name in given.keys() & set(others):
        if (given[name] <= 0).any():
            raise PriorwiseError(f"In truth, {name} must be positive.")
        if name in model.logarithms:
            given[model.names[model.logarithms[name]]] = np.log(given[name])
    return given


def _check_ranges(given: Mapping[str, Floats], model: Model, spreads: list[str]) -> None:
    own = model.hyperparameters[0]
    wrong = [name for name in spreads if (given[name] < 0).any()]
    if own.transform == "log" and (given[own.name] <= 0).any():
        wrong = [own.name]
    if wrong:
        raise PriorwiseError(f"In truth, {wrong[0]} is a scale, so it must be positive.")
    with np.errstate(all="ignore"):
        if not np.isfinite(TRANSFORMS[own.transform].unconstrain(given[own.name])).all():
            raise PriorwiseError(f"In truth, {own.name} must have a finite {own.transform}.")
    for low, high in pairwise(model.names[at] for at in cutpoints(model)):
        if np.any(given[low] >= given[high]):
            raise PriorwiseError(f"In truth, cutpoints must rise, but {low} is not below {high}.")


def _curve_parameters(prepared: Prepared, model: Model, given: Mapping[str, Floats]) -> list[str]:
    """Their names, once the values that are given have been checked."""
    names = [model.hyperparameters[at].name for at in curve_scales(model)]
    for name in given.keys() & set(names):
        for value in given[name].tolist():
            prepared.curve_parameters[name].read(value, f"In truth, {name}")
    return names


def _correlations(model: Model) -> dict[str, tuple[int, int]]:
    """The two terms of each correlation, by its name."""
    return {
        model.hyperparameters[at].name: (terms[i], terms[j])
        for terms, own in correlated(model.groups)
        for at, (i, j) in zip(own.scales[own.size :], correlation.pairs(own.size), strict=True)
    }


def _correlation_matrix(
    pairs: Mapping[str, tuple[int, int]], values: Mapping[str, float], terms: int
) -> Floats:
    matrix = np.eye(terms)
    for name, (i, j) in pairs.items():
        matrix[i, j] = matrix[j, i] = values[name]
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise PriorwiseError(
            f"In truth, no effects can have the values given for {listing(list(pairs))}. Each "
            "must lie strictly between -1 and 1, and their matrix must be positive definite."
        ) from None
    return matrix


def _derived(own: Hyperparameter, model: Model, given: Mapping[str, Floats], count: int) -> Floats:
    """The geometric mean of a scale that has a formula, in each scenario."""
    if own.name in given:
        raise PriorwiseError(
            f"truth has a column for {own.name}, which follows from its formula. Leave it out, and "
            "give that formula's coefficients, which are on the log scale."
        )
    return own.derive(np.transpose([given.get(name, np.zeros(count)) for name in model.names]))


def _numbers(name: str, column: pd.Series) -> Floats:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        raise PriorwiseError(
            f"In truth, {name} is {column.tolist()[row]!r} in row {row + 1}. Give a finite number."
        )
    return values
