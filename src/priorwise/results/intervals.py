"""Central intervals, and the exact names of their levels."""

from __future__ import annotations

from numbers import Real

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.inference.posterior import Marginals
from priorwise.numerics.arrays import Floats


def tails(prob: float) -> tuple[float, float]:
    """The two probabilities that bound a central interval."""
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise PriorwiseError(f"prob must lie between 0 and 1, as in prob=0.95; it is {prob!r}.")
    return (1 - prob) / 2, (1 + prob) / 2


def percent(probability: float) -> str:
    """A level without rounding: 99.7%, never 100%."""
    return f"{100 * probability:.12g}%"


def select_quantiles(
    draws: Floats, probabilities: tuple[float, ...], *, observed: bool = False
) -> Floats:
    """Quantiles along the last axis, which is reordered in place. The first axis lists them.

    They are interpolated as NumPy's are, unless `observed` asks for values that were drawn.
    One partition for each is several times quicker than `numpy.quantile`, or than a sort.
    """
    last = draws.shape[-1] - 1
    found = []
    for probability in probabilities:
        place = round(probability * last) if observed else probability * last
        below = int(place)
        draws.partition(below)
        value = draws[..., below].copy()
        if place > below:
            share = place - below
            value = (1 - share) * value + share * draws[..., below + 1 :].min(-1)
        found.append(value)
    return np.array(found)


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
