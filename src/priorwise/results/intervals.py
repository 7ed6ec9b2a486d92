"""Central intervals, and the exact names of their levels."""

from __future__ import annotations

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from priorwise.errors import PriorwiseError
from priorwise.inference.posterior import Marginals
from priorwise.numerics.arrays import Floats


def check_prob(prob: float) -> float:
    """An interval's probability."""
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise PriorwiseError(f"prob must lie between 0 and 1, as in prob=0.95; it is {prob!r}.")
    return prob


def tails(prob: float) -> tuple[float, float]:
    """The two probabilities that bound a central interval."""
    return (1 - check_prob(prob)) / 2, (1 + prob) / 2


def percent(probability: float) -> str:
    """A level without rounding: 99.7%, never 100%."""
    return f"{100 * probability:.12g}%"


def select_quantiles(draws: Floats, probabilities: tuple[float, ...]) -> Floats:
    """Quantiles along the last axis, which is reordered in place. The first axis lists them.

    They are interpolated as NumPy's are. One partition for each is several times quicker than
    `numpy.quantile`, or than a sort.
    """
    last = draws.shape[-1] - 1
    found = []
    for probability in probabilities:
        place = probability * last
        below = int(place)
        draws.partition(below)
        value = draws[..., below].copy()
        if place > below:
            share = place - below
            value = (1 - share) * value + share * draws[..., below + 1 :].min(-1)
        found.append(value)
    return np.array(found)


def rough_quantiles(draws: Floats, probabilities: ArrayLike) -> Floats:
    """Each row's quantiles, of shape (rows, probabilities), to seven digits of their spread.

    Sorting 32-bit distances from one draw is quicker than a single partition of the draws.
    """
    distance = draws - draws[:, :1]
    unit = np.abs(distance[:, :16]).max(1, keepdims=True) + 1e-300
    with np.errstate(over="ignore"):
        ordered = np.multiply(distance, 1 / unit, out=np.empty(draws.shape, np.float32))
    ordered.sort()
    place = np.asarray(probabilities) * (draws.shape[1] - 1)
    low, high = (ordered[:, end(place).astype(int)].astype(float) for end in (np.floor, np.ceil))
    if not np.isfinite([low, high]).all():  # beyond the range of 32 bits
        return np.quantile(draws, np.asarray(probabilities), axis=1).T
    return draws[:, :1] + unit * (low + place % 1 * (high - low))


def describe_draws(draws: Floats, prob: float) -> Floats:
    """For each row of draws, which is reordered: mean, sd, median and the interval's ends."""
    moments = draws.mean(1), draws.std(1, ddof=1)
    return np.column_stack([*moments, *select_quantiles(draws, (0.5, *tails(prob)))])


def describe_law(law: Marginals, prob: float) -> Floats:
    """The same five columns, exactly."""
    return np.column_stack([law.mean, law.sd, *map(law.ppf, (0.5, *tails(prob)))])


def description_labels(prob: float) -> list[str]:
    """The names of those five columns."""
    return ["mean", "sd", "median", *map(percent, tails(prob))]
