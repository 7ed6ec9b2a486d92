"""The normal rows that stand for the likelihood in a proposal, and what they leave out.

They are its quadratic expansion, which warm-up fixes. That fails for heavy-tailed errors if many
columns can take up or drop an outlier. There each row's weight is drawn afresh, from a scale
mixture of normals q that resembles the errors' law (Lange, Little and Taylor 1989).
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.inference.mcmc.shrinkage.precision_factor import LOWER, Quadratic
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.chances import pick
from priorwise.inference.target.mixtures import fit_mixture
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import routine
from priorwise.numerics.elementary import exp
from priorwise.numerics.foreign import PROJECT, call, multiply
from priorwise.numerics.streams import uniform
from priorwise.priors.base import Shape

PRECISION, LOG_HEIGHT, CHANCE = range(3)  # the rows of a mixture
_COMPONENTS = 8  # which reach 25 sigmas or more


def error_mixture(shape: Shape) -> Floats:
    """The last component is flat, so that no outlier is too far for it."""
    fitted = fit_mixture(shape)
    mixture = np.array([fitted.precision, np.log(fitted.height), 0 * fitted.height])
    mixture = mixture[:, :_COMPONENTS].copy()
    mixture[PRECISION, -1] = 0
    return mixture


@routine
def _weigh_components(mixture: Floats, square: float, frequency: float) -> float:
    """Fill a row's CHANCE, at this z². Returns log q."""
    chances, top, total = mixture[CHANCE], -math.inf, 0.0
    for k in range(len(chances)):
        chances[k] = frequency * (mixture[LOG_HEIGHT, k] - 0.5 * mixture[PRECISION, k] * square)
        top = max(top, chances[k])
    for k in range(len(chances)):
        chances[k] = exp(chances[k] - top)
        total += chances[k]
    for k in range(len(chances)):
        chances[k] /= total
    return top + math.log(total)


@routine
def log_normal_rows(
    target: ShrinkageTarget, chain: ShrinkageChain, law: Quadratic, redraw: bool
) -> float:
    """The expansion's log density, or log q. Under q the weights may be drawn as well."""
    likelihood, mixture, sigma = target.dense.likelihood, law.mixture, target.dense.sigma
    factor, total = math.exp(target.powers[sigma] * chain.theta[sigma]), 0.0
    for i in range(len(law.weight)):
        square = factor * (law.working[i] - chain.eta[i]) ** 2
        if not mixture.size:
            total -= 0.5 * law.weight[i] * square
            continue
        size, frequency = likelihood.size[i], likelihood.frequency[i]
        total += _weigh_components(mixture, size * square, frequency)
        if redraw:
            chosen = pick(mixture[CHANCE], mixture.shape[1], uniform(chain.stream))
            law.weight[i] = size * frequency * mixture[PRECISION, chosen]
    return total


@routine
def follow_weights(target: ShrinkageTarget, law: Quadratic) -> None:
    """Fill `gram`."""
    (width, rows), roots = law.scaled.shape, law.work
    for i in range(rows):
        roots[i] = math.sqrt(law.weight[i])
    for j in range(width):
        column, scaled = target.columns[j], law.scaled[j]
        for i in range(rows):
            scaled[i] = roots[i] * column[i]
    size, length = (np.int32(width),), (np.int32(rows),)
    form = (np.uint8(LOWER),), (np.uint8(PROJECT),), size, length
    call(law.syrk, (*form, (1.0,), law.scaled, length, (0.0,), law.gram, size))
    for j in range(width):
        for k in range(j):
            law.gram[j, k] = law.gram[k, j]


@routine
def follow_offset(target: ShrinkageTarget, chain: ShrinkageChain, law: Quadratic) -> None:
    """Fill `pull`."""
    (width, length), rows, weighted = target.columns.shape, len(law.weight), law.work
    for i in range(rows):
        weighted[i] = law.weight[i] * (law.working[i] - chain.offset[i])
    given = (target.columns[0], width, rows, length)
    multiply(target.dense.gemv, PROJECT, *given, weighted, 0.0, law.pull)
