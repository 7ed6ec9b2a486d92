"""Proposals for the hyperparameters of one set of terms, along their principal regressions.

The sds and correlations of terms as written can lie on a narrow ridge. So a move changes only
e = x_h - (its regression on the earlier ones), and the later ones follow to keep their own e.
`axes` has the weights that give each e below its diagonal, and how the others follow above it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from priorwise.inference.mcmc.dense.collapsed_moves import PROPOSAL, propose_scalar
from priorwise.inference.target.density import Records
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import routine
from priorwise.numerics.streams import Stream, normal_pair

_EXPLAINED = 0.6  # the share of a variance that a regression must explain, to be more than noise

# `first` and `end` give the proposals of its set, and `before` is room for its value.
SET_PROPOSAL = np.dtype(
    [*PROPOSAL.descr, ("first", np.int64), ("end", np.int64), ("before", float)]
)


def first_proposals(sets: Sequence[range], levels: Sequence[int], logs: Floats) -> Records:
    """For the hyperparameters at these places, which have so many levels and these first values."""
    sizes = np.array([len(each) for each in sets])
    proposals, ends = np.zeros(sizes.sum(), SET_PROPOSAL), sizes.cumsum()
    proposals["first"], proposals["end"] = (ends - sizes).repeat(sizes), ends.repeat(sizes)
    proposals["column"] = np.concatenate(sets)
    proposals["centre"], proposals["walk_rate"] = logs[proposals["column"]], 0.7
    proposals["spread"] = proposals["step"] = 2 / np.sqrt(levels).repeat(sizes)
    return proposals


def fit_axes(proposals: Records, axes: Floats, draws: Floats) -> Floats:
    """Fill `axes` from the draws (draws, hyperparameters), and return their e."""
    centred, weights = (draws - draws.mean(axis=0)) * (np.ptp(draws, axis=0) > 0), np.eye(len(axes))
    for h, first in enumerate(proposals["first"]):
        if h > first:
            slopes = np.linalg.lstsq(centred[:, first:h], centred[:, h])[0]
            if np.var(centred[:, first:h] @ slopes) > _EXPLAINED * np.var(centred[:, h]):
                weights[h, first:h] = -slopes * centred[:, first:h].any(axis=0)
    axes[:] = np.tril(weights, -1) + np.triu(np.linalg.inv(weights.T), 1)
    return draws @ weights.T


@routine
def remember(proposals: Records, h: int, state: Floats, back: bool) -> None:
    """Keep the values of h's set; or go `back` to those."""
    for k in range(proposals[h]["first"], proposals[h]["end"]):
        if back:
            state[0, proposals[k]["column"]] = proposals[k]["before"]
        else:
            proposals[k]["before"] = state[0, proposals[k]["column"]]


@routine
def shift(proposals: Records, axes: Floats, h: int, change: float, state: Floats) -> None:
    """Add to h's e."""
    state[0, proposals[h]["column"]] += change
    for k in range(h + 1, proposals[h]["end"]):
        state[0, proposals[k]["column"]] += axes[h, k] * change


@routine
def propose_along(
    proposals: Records, axes: Floats, h: int, walk: bool, stream: Stream, state: Floats
) -> float:
    """`propose_scalar` for h's e. The set's values are remembered first."""
    column = proposals[h]["column"]
    remember(proposals, h, state, False)
    for k in range(proposals[h]["first"], h):
        state[0, column] += axes[h, k] * state[0, proposals[k]["column"]]
    change = -state[0, column]
    log_ratio = propose_scalar(proposals, h, walk, stream, state)
    change += state[0, column]
    state[0, column] = proposals[h]["before"]
    shift(proposals, axes, h, change, state)
    return log_ratio


@routine
def walk_on_spread(
    proposals: Records, axes: Floats, h: int, stream: Stream, state: Floats
) -> float:
    """The same by a random walk on a spread itself, which is reflected at zero."""
    remember(proposals, h, state, False)
    step = proposals[h]["step"] * math.exp(proposals[h]["centre"] - proposals[h]["before"])
    change = math.log(abs(1 + step * normal_pair(stream)[0]))
    shift(proposals, axes, h, change, state)
    return -change
