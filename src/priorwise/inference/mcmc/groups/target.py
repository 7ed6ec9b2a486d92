"""What the moves of one predictor's random effects share: the rows, and passes over them.

Proposals come from the likelihood's quadratic expansion (Gamerman 1997), whose slope for a row is
(gradient - curvature × (eta - centre)) / sigma ** (2 power).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorwise.inference.mcmc.dense.collapsed_moves import SCALES
from priorwise.inference.mcmc.groups.effect_priors import SCALE
from priorwise.inference.mcmc.groups.nested_cholesky import Nest
from priorwise.inference.mcmc.groups.set_proposals import first_proposals
from priorwise.inference.target.density import Records
from priorwise.inference.target.scales import scale_table
from priorwise.model.effects import term_sets
from priorwise.model.model import Group, Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import routine
from priorwise.numerics.rows import Likelihood, log_rows_along
from priorwise.numerics.streams import Stream

ETA, DENSITY, SLOPE, SPARE, DIRECTION = range(5)  # the rows of a point
GRADIENTS, POSITION, TRIAL, STEP, FORCE, BACK, GAIN = range(7)  # the rows of by_level


class GroupTarget(NamedTuple):
    """A nest, the likelihood and its expansion, the spreads' priors and proposals, and room."""

    nest: Nest
    moved: Integers  # the proposals that a non-centred sweep of the nest tries, in turn
    exact: bool  # whether the expansion is the likelihood, as it is for normal errors
    likelihood: Likelihood
    predictor: int
    others: Floats  # every predictor's eta: see `log_rows_along`
    power: float
    centre: Floats
    gradient: Floats
    curvature: Floats
    tables: Floats  # for each hyperparameter, a table of its unconstrained value less its origin
    origins: Floats  # NaN where the spread is known
    proposals: Records
    axes: Floats  # see `set_proposals`
    tally: Floats  # as in a dense chain
    points: Floats  # (2, 5, rows): the chain's, and a proposal
    by_level: Floats

    def without_rows(self) -> GroupTarget:
        """For an `exact` one whose GRADIENTS are filled by its caller."""
        level, value = self.nest.level[:, :0].copy(), self.nest.value[:, :0].copy()
        return self._replace(nest=self.nest._replace(level=level, value=value))


class GroupChain(NamedTuple):
    """One chain's part of the Gibbs state."""

    stream: Stream
    effects: Floats
    eta: Floats  # while a nest moves, all but that nest's part
    theta: Floats  # the core's
    scales: Floats  # all the log scales, as one row


def group_targets(
    model: Model, k: int, nests: list[Nest], terms: list[Group], logs: Floats
) -> list[GroupTarget]:
    """One for each nest of predictor k, which has these terms. `logs` guesses all the scales."""
    rows, family = model.rows, model.family
    assert rows is not None
    firsts = [terms[each[0]] for each in term_sets(terms)]
    owners = {index: term for term in firsts for index in term.scales}
    scales = list(owners)
    learned = np.array([model.hyperparameters[index].learned for index in scales])
    tables = np.array([scale_table(model, index, logs[index], 0) for index in scales])
    proposals = first_proposals([t.scales for t in firsts], [len(t.levels) for t in firsts], logs)
    axes, tally = np.zeros((len(scales), len(scales))), np.zeros((SCALES + 2 * len(scales), 2))
    likelihood, count = family.likelihood(rows.response, rows.size, rows.frequency), len(rows.size)
    given = family.gaussian, likelihood, k, np.zeros((2, likelihood.length))
    spreads = tables, np.where(learned, logs[scales], np.nan), proposals, axes, tally
    room = np.zeros((2, DIRECTION + 1, count)), np.zeros((GAIN + 1, nests[0].factor.shape[1]))
    expansion = family.error_power, np.zeros(count), np.zeros(count), np.zeros(count)
    tries = learned * np.array([1 + family.gaussian + (not t.covariance) for t in owners.values()])
    found = []
    for nest in nests:
        own = tries * np.isin([term.scale for term in owners.values()], nest.priors.layout[SCALE])
        moved = np.nonzero(own > np.arange(own.max())[:, None])[1].copy()
        found.append(GroupTarget(nest, moved, *given, *expansion, *spreads, *room))
    return found


@routine
def evaluate(target: GroupTarget, log_sigma: float, point: Floats) -> float:
    """Fill a point from its eta, and return the log likelihood."""
    given = (target.likelihood, target.predictor, target.others, point[ETA], log_sigma)
    return log_rows_along(*given, point[DENSITY], point[SLOPE], point[SPARE])


@routine
def clear(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = 0.0


@routine
def gather(level: Integers, first: Floats, second: Floats, out: Floats) -> None:
    """Add the rows' products to their levels."""
    for i in range(len(level)):
        out[level[i]] += first[i] * second[i]
