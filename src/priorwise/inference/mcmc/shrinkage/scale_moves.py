"""Slice sampling (Neal 2003) of a log scale, partially non-centred (Papaspiliopoulos et al. 2007).

Under a step δ a non-centred column's coefficient grows by exp(δ), and a centred one's λ gives way.
The data resist the first for a large column, and the prior resists the second for many, so a column
is non-centred with probability exp(-centring × information × variance). Only the centred ones then
cost anything in a trial.
"""

from __future__ import annotations

import math

from priorwise.inference.mcmc.shrinkage.state import log_prior, reweigh, size_of
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.target.density import log_density
from priorwise.numerics.arrays import Integers
from priorwise.numerics.compiler import routine
from priorwise.numerics.streams import uniform
from priorwise.numerics.vectors import add

_SLICE = 3.0  # the length of the first interval for δ
_CENTRED_NORMAL = 0.5  # the centring above which the columns that have no λ are centred


@routine
def _split_centred(
    target: ShrinkageTarget, chain: ShrinkageChain, move: Integers, centring: float
) -> tuple[int, float]:
    """Give the non-centred columns a rate of 1, and list the centred ones as the members.

    Returns how many are centred, and the sum of the non-centred ones' exponents.
    """
    centred, exponents = 0, 0.0
    for j in range(len(target.priors)):
        prior, chain.rates[j] = target.priors[j], 0.0
        if move[prior["sigma"]] + move[prior["owner"]] == 0:
            continue
        exponent, non_centred = 0.0, centring < _CENTRED_NORMAL
        if prior["table"] >= 0:
            exponent = centring * size_of(target.priors, chain.scale, j, chain.local_scales[j])
            level = uniform(chain.stream)
            non_centred = level < 1 - exponent or level < math.exp(-exponent)
        if non_centred and prior["high"] == math.inf == -prior["low"]:
            chain.rates[j] = 1.0
            exponents += exponent
        else:
            chain.members[centred] = j
            centred += 1
    return centred, exponents


@routine
def _non_centred_part(target: ShrinkageTarget, chain: ShrinkageChain) -> None:
    """Put the non-centred columns' part of eta in the line. It is often most of eta."""
    (width, length), line, rates = target.columns.shape, chain.line, chain.rates
    whole = 2 * rates[:width].sum() > width  # then the others' parts are taken from eta
    for i in range(length):
        line[i] = whole * (chain.eta[i] - chain.offset[i])
    for j in range(width):
        if rates[j] != whole:
            add((rates[j] - whole) * chain.theta[j], target.columns[j], line[:length])


@routine
def _shift(
    target: ShrinkageTarget, chain: ShrinkageChain, move: Integers, centred: int, delta: float
) -> None:
    """Take a step. The line keeps up with the coefficients."""
    (width, length), growth = target.columns.shape, math.exp(delta)
    for h in range(width, len(move)):
        chain.theta[h] += delta * move[h]
    for j in range(width):
        chain.theta[j] *= growth if chain.rates[j] else 1.0
    for j in chain.members[:centred]:
        chain.local_scales[j] /= growth if target.priors[j]["table"] >= 0 else 1.0
    for i in range(length):
        chain.eta[i] += (growth - 1) * chain.line[i]
        chain.line[i] *= growth
    reweigh(target, chain)


@routine
def _log_posterior(
    target: ShrinkageTarget, chain: ShrinkageChain, move: Integers, centred: int
) -> float:
    """All that a step changes, with its Jacobian. That cancels an uncapped non-centred prior."""
    theta, volume = chain.theta, 1.0
    value = chain.levels[0] + log_density(target.dense, theta, chain.component, chain.spare[0])
    for j in chain.members[:centred]:
        value += log_prior(target, chain, j, theta[j], chain.local_scales[j])
    for j in target.capped:
        prior = target.priors[j]
        if chain.rates[j] or move[prior["sigma"]] + move[prior["owner"]] == 0:
            # The cap multiplies the density by √(1 + (τ λ/cap)²) exp(-b²/(2 cap²)).
            spread = chain.scale[prior["owner"]] * chain.local_scales[j]
            standard = theta[j] * prior["root"] / chain.scale[prior["sigma"]]
            value -= 0.5 * prior["slab_precision"] * standard**2
            volume *= 1 + prior["slab_precision"] * spread**2
            if volume > 1e100:
                value, volume = value + 0.5 * math.log(volume), 1.0
    return value + 0.5 * math.log(volume)


@routine
def move_scale(
    target: ShrinkageTarget, chain: ShrinkageChain, move: Integers, centring: float
) -> None:
    """Move the log scales by δ × `move`. Each trial takes the chain itself there."""
    centred, exponents = _split_centred(target, chain, move, centring)
    _non_centred_part(target, chain)
    low = -_SLICE * uniform(chain.stream)
    high, at, delta, level = low + _SLICE, 0.0, 0.0, 0.0
    for attempt in range(100):
        _shift(target, chain, move, centred, delta - at)
        value = _log_posterior(target, chain, move, centred) - exponents * math.exp(2 * delta)
        if attempt == 0:
            level = value + math.log(1 - uniform(chain.stream))
        elif value >= level:
            break
        low, high = delta if delta < 0 else low, delta if delta > 0 else high
        at, delta = delta, low + (high - low) * uniform(chain.stream)
