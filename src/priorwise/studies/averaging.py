"""The search of an average's models, in any family, and the checks of what it found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.families.fixed_variance import dispersed_name
from priorwise.inference.subsets.enumeration import enumerate_models
from priorwise.inference.subsets.factors import grid_for
from priorwise.inference.subsets.space import Space, lay_out
from priorwise.model.existence.span import listed
from priorwise.model.response import checked
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Belief
from priorwise.priors.zellner import Zellner
from priorwise.studies.checks.finding import CHANCE, MATTERS

_RULE = 0  # one seed for every enumeration, so that it depends on the data alone
_MEAN_DRAWS = 100  # that give the fitted means whose residuals are checked


@dataclass(frozen=True, eq=False)
class Request:
    """What was asked of an average, once it has been checked."""

    prior: Zellner
    include: Sequence[str]
    inclusion: float | None  # each free term's prior probability, or None if that is uniform
    beliefs: Mapping[int, Belief]  # by the design's column
    draws: int
    chains: int
    seed: int

    def sampling(self, space: Space, columns: Integers) -> tuple[list[Belief], list[Any]]:
        """The beliefs in the order of the space, and a seed for each chain."""
        ordered = [self.beliefs[column] for column in columns[space.believed]]
        return ordered, np.random.SeedSequence(self.seed).spawn(self.chains)


def search(prepared: Prepared, family: Family, request: Request) -> dict[str, Any]:
    """The fields of an `Averaging` that take computing. Models are enumerated if they can be."""
    if not family.gaussian:
        return _search_glms(checked(prepared, family), family, request)
    space, terms, columns = lay_out(prepared, request.include, request.inclusion, request.beliefs)
    scale_prior = request.prior.scale_prior(space.df + prepared.design.intercept)
    grid = grid_for(scale_prior, space)
    found = enumerate_models(space, grid)
    if found is None:
        from priorwise.inference.subsets.sampler import sample_models

        beliefs, seeds = request.sampling(space, columns)
        found = sample_models(space, scale_prior, grid, beliefs, terms, request.draws, seeds)
    return {"terms": terms, "columns": columns, "space": space, "grid": grid, "findings": found}


def _search_glms(prepared: Prepared, family: Family, request: Request) -> dict[str, Any]:
    from priorwise.inference.subsets.glm.enumeration import enumerate_glms
    from priorwise.inference.subsets.glm.problem import pose

    priors = request.prior, request.include, request.inclusion, request.beliefs
    problem = pose(prepared, family, *priors)
    found = enumerate_glms(problem, np.random.default_rng(_RULE))
    if found is None:
        from priorwise.inference.subsets.glm.chains import sample_glms

        beliefs, seeds = request.sampling(problem.space, problem.columns)
        found = sample_glms(problem, beliefs, request.draws, seeds)
    design, rows, draws = prepared.design, prepared.rows, found.coefficients
    assert rows is not None
    assert draws is not None
    mean = np.zeros(len(rows.size))
    for draw in (some := draws[:: -(-len(draws) // _MEAN_DRAWS)]):
        slopes = np.zeros(len(design.names))
        slopes[problem.columns] = draw[1:]
        mean += family.mean(rows.matrix @ slopes + draw[0] + rows.offset) / len(some)
    size = design.intercept + float(found.inclusion @ np.diff(problem.space.starts))
    cautions = (
        _overdispersion(family, rows, mean, size),
        _separation([design.names[column] for column in problem.separated]),
    )
    shared = ("terms", "columns", "space", "grid", "observations")
    fields = {name: getattr(problem, name) for name in shared}
    return {**fields, "findings": found, "cautions": tuple(filter(None, cautions))}


def _separation(names: list[str]) -> str:
    if not names:
        return ""
    return (
        f"In the largest model the data set no limit on the effect of {listed(names)} "
        "(separation). The prior drives its size: check it with another, such as GPrior()."
    )


def _overdispersion(family: Family, rows: Rows, mean: Floats, coefficients: float) -> str:
    """Pearson's statistic, against a chi-squared law with its own variance.

    A weight below 1 counts as one row of a larger variance, so the remedy passes the check.
    """
    used = rows.frequency * rows.size > 0
    size, weight, mean = rows.size[used], rows.frequency[used], (mean * rows.size)[used]
    copies = np.maximum(weight, 1)
    df = copies.sum() - coefficients
    if (family.has_trials and (size <= 1).all()) or df < 1:
        return ""
    variance = np.maximum(family.variance(mean, size, np.ones(1)), 1e-12)
    ratio = weight @ ((rows.response[used] - mean) ** 2 / variance) / df
    kurtosis = 1 / variance - 6 / size * family.has_trials
    # A row that expects next to no events would hide the others, and seldom adds anything.
    spread = max(copies @ (2 + np.minimum(kurtosis, copies.sum())) / copies.sum(), 1.0)
    if ratio < MATTERS**2 or not special.chdtrc(2 * df / spread, 2 * df / spread * ratio) < CHANCE:
        return ""
    return (
        f"Overdispersion: the responses' variance is {ratio:,.1f} times what the {family.name} "
        "family allows, so terms that are only noise get high probabilities and the intervals are "
        f"too narrow. Allow for it with freq_weights of {1 / ratio:.2g} in every row (times any "
        f'that it has), or fit with family="{dispersed_name(family)}" and priors=Horseshoe().'
    )
