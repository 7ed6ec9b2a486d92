"""A model as the shrinkage sampler sees it: a scale mixture of normals (West 1987).

θ is the dense sampler's: coefficients of centred columns, then log scales. A column of a local
block has β ~ N(0, 1/d), with d = (root/sigma)² (1/(τ λ)² + 1/cap²) for its local scale λ and its
block's scale τ. Every other prior is a site: a further row under the data's, which is normal
given its mixture component, times a remainder w.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from priorwise.inference.target.density import Records, Target
from priorwise.inference.target.problem import Problem, pose
from priorwise.model.model import Block, Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.streams import Stream
from priorwise.numerics.tables import tabulate
from priorwise.priors.base import Shape

COLUMN = np.dtype(
    [
        ("root", float),  # 0 outside the local blocks
        ("sigma", np.int64),  # where in θ its two scales are
        ("owner", np.int64),
        ("slab_precision", float),  # 1/cap²
        ("table", np.int64),  # of the density of log λ, or -1 if λ is always 1
        ("typical", float),  # λ's mode
        ("low", float),
        ("high", float),
        # What warm-up tunes:
        ("information", float),  # the data's precision for it, given all the others
        ("reach", float),  # the standard deviation that it would need, were it large
        ("large_rate", float),  # the share of proposals that are of that size
        ("presence", float),  # its least chance to take part in a block move
    ]
)
_CANDIDATE_FIELDS = "height", "exponent", "precision", "location", "local_scale", "chance"
CANDIDATE = np.dtype([(name, float) for name in _CANDIDATE_FIELDS])  # see `candidates`
MOST_MEMBERS = 96  # columns in one block move
CANDIDATES = 6  # local scales that a column chooses among, where a visit is dear
_OCTAVES = 7  # λ lies within a factor of exp(127) of 1


class ShrinkageTarget(NamedTuple):
    """What all chains share. Vectors over rows run on over the sites."""

    dense: Target  # the likelihood, the sites and the scales' priors, with no rows
    predictor: int  # the one that these columns add to
    normal: bool  # whether the rows are, so that their expansion is exact
    powers: Floats  # the rows' weights are curvature × exp(powers @ θ), for log scales only
    columns: Floats  # (coefficients, rows and sites)
    curvature: Floats  # of each row's log likelihood, on average
    priors: Records  # of each column
    scale_moves: Integers  # (moves, len(θ)): how far each log scale goes, in a step of 1
    capped: Integers  # the columns that have a slab


class ShrinkageChain(NamedTuple):
    """One chain's state, and room to work."""

    theta: Floats
    local_scales: Floats  # λ
    component: Integers  # of each site
    offset: Floats
    others: Floats  # every predictor's eta: see `log_rows_along`
    scale: Floats  # exp(θ), where θ is a log scale
    levels: Floats  # the log likelihood, then a trial's; moves in normal rows leave it behind
    trial: Floats  # eta after a step that is yet to be tested, and the slope there
    spare: Floats  # two rows, for the densities and gradients that no move needs
    candidates: Records
    members: Integers  # the columns of the present move
    basis: Floats  # a line for each member of a block move
    stream: Stream
    eta: Floats  # these three run over the rows, the sites, and the members of a block move
    slope: Floats
    weight: Floats
    line: Floats  # the present move's, in eta
    rates: Floats  # and in the coefficients


def shrinkage_target(
    model: Model, local: list[Block], log_scales: Floats, predictor: int = 0
) -> tuple[Problem, ShrinkageTarget]:
    """The problem that maps θ, which lacks the local blocks, and the target that has them."""
    special = {bound.column for bound in model.bounds} | {b.columns.min() for b in local}
    blocks = tuple(block for block in model.blocks if block not in local)
    intercept = model.intercept and 0 not in special  # no centring then
    problem = pose(replace(model, intercept=intercept, blocks=blocks, bounds=()), (), log_scales)
    target = problem.augmented(np.ones(len(problem.source), bool))
    tables = [target.tables]
    priors = _column_priors(model, local, problem, tables)
    return problem, ShrinkageTarget(
        target.priors_alone()._replace(tables=np.concatenate(tables)),
        predictor,
        model.family.gaussian,
        -2 * problem.power * (np.arange(len(problem.guess)) == target.sigma),
        np.hstack([target.columns, problem.site_weights.T]),
        np.ones(target.columns.shape[1]),
        priors,
        _scale_moves(problem, priors),
        np.flatnonzero(priors["slab_precision"]),
    )


def new_chain(target: ShrinkageTarget, theta: Floats, stream: Stream) -> ShrinkageChain:
    """A chain at θ, which it moves inside the bounds. Each λ is as large as its β needs."""
    (width, length), priors, sites = target.columns.shape, target.priors, target.dense.sites
    # A coefficient that stands right on zero or on its bound could not be stretched away from it.
    margin = np.minimum(1e-6 * priors["reach"], (priors["high"] - priors["low"]) / 2)
    beta = np.where(theta[:width] == 0, margin, theta[:width])
    theta[:width] = np.clip(beta, priors["low"] + margin, priors["high"] - margin)
    z = np.abs(theta[:width]) * np.sqrt(precisions(priors, theta, np.ones(width)))
    most = 2 * np.max(sites["last"] - sites["first"], initial=CANDIDATES)
    members = min(width, MOST_MEMBERS)
    return ShrinkageChain(
        theta,
        np.fmax(priors["typical"], z * (priors["table"] >= 0)),
        sites["last"] - 1,
        np.append(target.dense.offset[0], -sites["location"]),
        np.zeros((2, target.dense.likelihood.length)),
        np.ones(len(theta)),
        np.zeros(2),
        np.zeros((2, length)),
        np.zeros((2, max(length, len(theta)))),
        np.zeros(most, CANDIDATE),
        np.zeros(width, np.int64),
        np.zeros((members, length + members)),
        stream,
        *_aligned_zeros(5, max(length + members, width)),
    )


def _aligned_zeros(count: int, length: int) -> Floats:
    """Rows of at least this length that start on cache lines, which speeds a sweep by about 5%."""
    room = np.zeros((count * (length // 8 + 1) + 1) * 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start - 8].reshape(count, -1)


def precisions(priors: Records, theta: Floats, local_scales: Floats) -> Floats:
    """Every column's d. Leading axes may run over the chains."""
    sigma, owner = np.exp(theta[..., priors["sigma"]]), np.exp(theta[..., priors["owner"]])
    return (priors["root"] / sigma) ** 2 * ((owner * local_scales) ** -2 + priors["slab_precision"])


@functools.lru_cache(maxsize=16)
def _mixing(shape: Shape) -> tuple[Floats, float]:
    """The table of log λ's density, and λ at its mode."""

    def log_density(log_local: Floats) -> Floats:
        return np.asarray(shape.log_mixing(log_local))

    grid = np.arange(-30, 30, 0.5)
    mode = grid[np.argmax(log_density(grid))]
    return tabulate(log_density, octaves=_OCTAVES), float(np.exp(mode))


def _column_priors(
    model: Model, local: list[Block], problem: Problem, tables: list[Floats]
) -> Records:
    """Each column's record. The shapes' tables are added to `tables`."""
    place = np.append(problem.place, len(problem.guess) - 1)
    priors = np.zeros(problem.width, COLUMN)
    priors["sigma"] = priors["owner"] = place[-1]
    priors["table"], priors["typical"], priors["low"], priors["high"] = -1, 1, -np.inf, np.inf
    for block in local:
        own = block.columns
        priors["root"][own] = np.abs(block.root)
        priors["slab_precision"][own] = block.shape.cap**-2.0
        priors["sigma"][own] = place[0 if block.per_sigma else -1]
        priors["owner"][own] = place[-1 if block.scale is None else block.scale]
        if not block.shape.normal:
            table, priors["typical"][own] = _mixing(block.shape)
            priors["table"][own] = sum(map(len, tables))
            tables.append(table)
    for bound in model.bounds:
        priors["low"][bound.column], priors["high"][bound.column] = bound.low, bound.high
    return priors


def _scale_moves(problem: Problem, priors: Records) -> Integers:
    """A move of sigma and of each learned scale that owns a prior, and last a balanced one.

    In that, the scales that multiply sigma move the other way, so their priors stay as they are.
    """
    sigma, places = problem.target.sigma, np.arange(len(problem.guess))
    owners = np.unique([sigma, *priors["owner"], *problem.target.sites["owner"]])
    moves = [places == owner for owner in owners[owners < problem.free]]
    follows = np.isin(places, priors["owner"][priors["sigma"] == sigma]) & (places < problem.free)
    if sigma < problem.free and follows.any():
        moves.append(1 * (places == sigma) - follows)
    return np.array(moves, np.int64).reshape(-1, len(places))
