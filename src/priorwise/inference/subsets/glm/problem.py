"""The rows, the g-prior and the model space of a binomial or Poisson average.

    slopes | g ~ N(0, g I⁻¹),   I = X'WX,

where W is each row's Fisher information under the model with no terms, and X is centred with those
weights. In the prior on g, n is ΣW over the information of one observation at eta = 0. So at g = n
the slopes are N(0, c S⁻¹) for the columns' covariance S, as in Sabanés Bové and Held (2011).
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.data.triangle import Triangle, reduce_rows
from priorwise.errors import NoPosteriorError, PriorwiseError
from priorwise.families.base import Family
from priorwise.inference.subsets.factors import Grid, grid_for
from priorwise.inference.subsets.glm.newton import Regression
from priorwise.inference.subsets.space import Space, lay_out
from priorwise.model.defaults.weights import overall_level
from priorwise.model.existence.directions import Freedom, separation
from priorwise.model.model import Hyperparameter, Model
from priorwise.numerics.arrays import Floats, Integers, distinct_rows
from priorwise.numerics.rows import plain
from priorwise.priors.base import Belief
from priorwise.priors.zellner import Zellner

# Of g over its usual value. Without a limit, Cauchy tails give separated rows infinite evidence.
LARGEST_G = 1e4
# Larger models separate any response, so the data cannot weigh them, and chains get lost in them.
_EVENTS_PER_COLUMN, _FEW_COLUMNS = 2, 30
_WIDE = 10  # the usual g is n, unless the prior on log g peaks beyond this many times n


@dataclass(frozen=True, eq=False)
class Problem:
    """All that the enumeration and the sampler need."""

    regression: Regression
    space: Space
    terms: tuple[str, ...]
    columns: Integers  # the design's, in the order of the space
    grid: Grid
    usual_g: float  # at which modes are sought
    observations: float  # the n of the prior on g
    deviance: float  # of the model with no terms
    separated: Integers  # the design's columns along which the largest likelihood rises for ever

    def reported(self, theta: Floats) -> Floats:
        """Draws of the intercept and the space's columns, in the data's units."""
        space = self.space
        slopes = theta[:, 1:] / space.lengths[:-1]
        level = theta[:, 0] / np.sqrt(space.weight) - slopes @ space.centres[:-1]
        return np.column_stack([level, slopes])


def pose(
    prepared: Prepared,
    family: Family,
    prior: Zellner,
    include: Collection[str],
    inclusion: float | None,
    beliefs: Mapping[int, Belief],
) -> Problem:
    """The problem, or a refusal if it has no posterior."""
    design, given = prepared.design, prepared.rows
    assert given is not None
    rows = merged(given, family)
    _check_response(rows, family, design.response, design.intercept)
    level = _null_level(rows, family) if design.intercept else 0.0
    weights = information(family, rows.offset + level, rows.size)
    weighted = replace(prepared, rows=None, triangle=_triangle(rows, weights))
    space, terms, columns = lay_out(weighted, include, inclusion, beliefs)
    space = replace(space, df=min(space.df, _most_columns(rows, family, space) + 1.0))
    model = Model(design.names, design.intercept, family, rows, None, (Hyperparameter("", 1.0),))
    separated = _separated(model, np.arange(len(design.names)))
    if len(separated):
        _check_tails(model, beliefs)
    observations = float(weights.sum() / information(family, np.zeros(1), np.ones(1))[0])
    grid, usual = _limited(grid_for(prior.scale_prior(observations), space), observations)
    regression = _regression(rows, family, space, columns, level)
    deviance = _null_deviance(given, family, level)
    read = regression, space, terms, columns, grid, usual
    return Problem(*read, observations, deviance, separated)


def merged(rows: Rows, family: Family) -> Rows:
    """One row for each pattern of the columns, with its totals and the same likelihood."""
    rows = rows.take(np.flatnonzero(rows.frequency * rows.size > 0))
    first, place = distinct_rows(np.column_stack([rows.matrix, rows.offset * family.has_trials]))

    def total(values: Floats) -> Floats:
        return np.bincount(place, rows.frequency * values).astype(float)

    ones = np.ones(len(first))
    totals = replace(rows.take(first), response=total(rows.response), frequency=ones)
    if family.has_trials:
        return replace(totals, size=total(rows.size))
    exposure = total(np.exp(rows.offset - totals.offset[place]))
    return replace(totals, offset=totals.offset + np.log(exposure))


def information(family: Family, eta: Floats, size: Floats) -> Floats:
    """Fisher's: the variance of a slope that is linear in the response."""
    mean, ones = family.mean(eta), np.ones(len(eta))
    high = np.maximum(mean, 1)
    slopes = [family.evaluate(eta[None], y, ones, np.zeros(1))[1][0] for y in (0 * high, high)]
    return size * family.variance(mean, ones, ones) * ((slopes[1] - slopes[0]) / high) ** 2


def _check_response(rows: Rows, family: Family, name: str, intercept: bool) -> None:
    side = family.open_side(rows.response, rows.size)
    if not len(side) or (intercept and abs(side.sum()) == len(side)):
        lack = "no failures" if side.sum() > 0 else "no events"
        raise NoPosteriorError(
            f"{name} has {lack}, so there is nothing for the terms to explain. Check the response "
            "and the rows."
        )


def _null_level(rows: Rows, family: Family) -> float:
    """The intercept's estimate in the model with no terms, by bisection."""
    level, reach = overall_level(rows, family), np.ptp(rows.offset) * family.has_trials
    while reach > 1e-10:
        eta = rows.offset[None] + level
        reach /= 2
        slope = family.evaluate(eta, rows.response, rows.size, np.zeros(1))[1].sum()
        level += reach * np.sign(slope)
    return float(level)


def _triangle(rows: Rows, weights: Floats) -> Triangle:
    """Of the weighted columns, beside a stand-in response that none of them explains.

    No sigma needs a residual, so a model may have as many coefficients as there are rows.
    """
    zeros = np.zeros(len(weights))
    factor = reduce_rows(replace(rows, response=zeros, offset=zeros, size=weights)).factor
    width = factor.shape[1]
    return Triangle(np.vstack([factor, np.eye(1, width, width - 1)]), len(weights) + 1.0, 0.0)


def _most_columns(rows: Rows, family: Family, space: Space) -> int:
    """The forced ones, and as many more as the counts, or the rarer outcome, can bear."""
    events = rows.response.sum()
    if family.has_trials:
        events = min(events, rows.size.sum() - events)
    return int(space.starts[space.forced] + max(events // _EVENTS_PER_COLUMN, _FEW_COLUMNS))


def _separated(model: Model, columns: Integers) -> Integers:
    free = Freedom(columns, np.zeros((0, len(columns))), np.zeros(len(columns)))
    return separation(model, free)[0]


def _check_tails(model: Model, beliefs: Mapping[int, Belief]) -> None:
    """Under separation, heavy tails can leave no mean, and no finite evidence."""
    heavy = sorted(column for column, belief in beliefs.items() if not belief.shape.normal)
    for column in _separated(model, np.array([0] * model.intercept + heavy, np.int64))[:1]:
        raise PriorwiseError(
            f"The data set no limit on {model.names[column]} (separation), so the tails of "
            f"{beliefs[column]!r} would decide its evidence and its estimate. Give it a Normal "
            "belief, or leave it to the g-prior."
        )


def _limited(grid: Grid, observations: float) -> tuple[Grid, float]:
    """The prior on g, cut off and renormalised; and the usual g."""
    if len(grid.g) == 1:
        return grid, float(grid.g[0])
    logs = np.log(grid.g)
    mode = float(grid.g[grid.log_mass.argmax()])
    usual = mode if mode > _WIDE * observations else observations
    below = np.clip((np.log(LARGEST_G * usual) - logs) / (logs[1] - logs[0]) + 0.5, 0, 1)
    mass = np.exp(grid.log_mass) * below
    kept = mass > 0
    return Grid(grid.g[kept], np.log(mass[kept] / mass.sum()), grid.df), usual


def _regression(
    rows: Rows, family: Family, space: Space, columns: Integers, level: float
) -> Regression:
    intercept = bool(np.isfinite(space.weight))
    standard = (rows.matrix[:, columns] - space.centres[:-1]) / space.lengths[:-1]
    root = np.pad(space.factor.T[:-1] * ~space.believed[:, None], [(1, 0), (0, 0)])
    null = family.evaluate(rows.offset[None] + level, rows.response, rows.size, np.zeros(1))[0]
    return Regression(
        likelihood=family.likelihood(rows.response, rows.size, rows.frequency),
        columns=plain(np.vstack([np.full(len(standard), space.weight**-0.5), standard.T])),
        offset=plain(rows.offset),
        root=plain(root),
        information=plain(root @ root.T),
        starts=space.starts + 1,
        intercept=int(intercept),
        level=float(level * np.sqrt(space.weight)) if intercept else 0.0,
        null=float(null.sum()),
    )


def _null_deviance(rows: Rows, family: Family, level: float) -> float:
    """Against a perfect fit of each trial, or of each row's count."""

    def total(eta: Floats) -> float:
        densities = family.evaluate(eta[None], rows.response, rows.size, np.zeros(1))[0]
        return float(densities[0] @ rows.frequency)

    perfect = 0.0 if family.has_trials else total(family.link(np.maximum(rows.response, 1e-100)))
    return 2 * (perfect - total(rows.offset + level))
