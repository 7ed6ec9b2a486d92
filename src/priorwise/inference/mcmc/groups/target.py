"""What the moves of one predictor's random effects share: the rows, and passes over them.

Proposals come from the likelihood's quadratic expansion (Gamerman 1997), whose slope for a row is
(gradient - curvature × (eta - centre)) / sigma ** (2 power).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorwise.inference.mcmc.dense.collapsed_moves import PROPOSAL, SCALES
from priorwise.inference.mcmc.groups.nested_cholesky import Nest
from priorwise.inference.target.density import Records
from priorwise.inference.target.problem import scale_table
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
    exact: bool  # whether the expansion is the likelihood, as it is for normal errors
    likelihood: Likelihood
    predictor: int
    others: Floats  # every predictor's eta: see `log_rows_along`
    power: float
    centre: Floats
    gradient: Floats
    curvature: Floats
    tables: Floats  # (terms, a table of the log spread less its origin)
    origins: Floats  # NaN where the spread is known
    proposals: Records
    tally: Floats  # as in a dense chain
    points: Floats  # (2, 5, rows): the chain's, and a proposal
    by_level: Floats


class GroupChain(NamedTuple):
    """One chain's part of the Gibbs state."""

    stream: Stream
    effects: Floats
    eta: Floats  # while a nest moves, all but that nest's part
    theta: Floats  # the core's
    scales: Floats  # all the log scales, as one row


def group_target(model: Model, k: int, nest: Nest, terms: list[Group], logs: Floats) -> GroupTarget:
    """For predictor k, which has these terms. `logs` is a guess at all the log scales."""
    rows, family, scales = model.rows, model.family, [term.scale for term in terms]
    assert rows is not None
    learned = [model.hyperparameters[index].learned for index in scales]
    tables = np.array([scale_table(model, index, logs[index], 0) for index in scales])
    proposals, tally = np.zeros(len(terms), PROPOSAL), np.zeros((SCALES + 2 * len(terms), 2))
    proposals["column"], proposals["centre"], proposals["walk_rate"] = scales, logs[scales], 0.7
    proposals["spread"] = proposals["step"] = 2 / np.sqrt([len(term.levels) for term in terms])
    likelihood, count = family.likelihood(rows.response, rows.size, rows.frequency), len(rows.size)
    given = nest, family.gaussian, likelihood, k, np.zeros((2, likelihood.length))
    spreads = tables, np.where(learned, logs[scales], np.nan), proposals, tally
    room = np.zeros((2, DIRECTION + 1, count)), np.zeros((GAIN + 1, len(nest.factor)))
    expansion = family.error_power, np.zeros(count), np.zeros(count), np.zeros(count)
    return GroupTarget(*given, *expansion, *spreads, *room)


@routine
def evaluate(target: GroupTarget, log_sigma: float, point: Floats) -> float:
    """Fill a point from its eta, and return the log likelihood."""
    given = (target.likelihood, target.predictor, target.others, point[ETA], log_sigma)
    return log_rows_along(*given, point[DENSITY], point[SLOPE], point[SPARE])


@routine
def copy(source: Floats, into: Floats) -> None:
    for i in range(len(source)):
        into[i] = source[i]


@routine
def clear(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = 0.0


@routine
def gather(level: Integers, first: Floats, second: Floats, out: Floats) -> None:
    """Add the rows' products to their levels."""
    for i in range(len(level)):
        out[level[i]] += first[i] * second[i]
