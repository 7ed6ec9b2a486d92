"""The default prior on a binary trial with no borrowing: `python -m benchmarks.two_arms`.

Every 2 × 2 table gets its posterior by quadrature, so the false-positive rates are exact sums. Each
is the worst over the arms' common rate. The shift is the most by which the default moves the log
odds ratio from its mean under flat priors, in standard errors and by a normal approximation.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

from priorwise.data.prepare import prepare
from priorwise.families import Binomial
from priorwise.model.build import build_model
from priorwise.model.defaults.coefficients import LEVEL, WIDTH
from priorwise.numerics.arrays import Floats

SIZES = ((6, 24), (10, 10), (20, 40), (50, 50), (30, 90), (5, 80), (10, 160))
THRESHOLDS = (0.95, 0.975)
RATES = np.linspace(0.005, 0.995, 199)
EFFECTS = np.sinh(np.linspace(-4.2, 4.2, 240))  # none is zero
LEVELS = np.sinh(np.linspace(-3.8, 3.8, 121))[:, None]

# The log density on the grid, given the arms' sizes, their log odds and their events.
Prior = Callable[[tuple[int, int], tuple[Floats, Floats], tuple[int, int]], Floats]


def default_sd(sizes: tuple[int, int], events: tuple[int, int]) -> float:
    """Of the log odds ratio, as `fit` sets it."""
    table = {"arm": [0, 1], "n": sizes, "y": events}
    model = build_model(prepare("y ~ arm", table, binary=True, trials="n"), Binomial())
    return model.sites[-1].belief.scale


def normal(sizes, _, events, width: float | None = None) -> Floats:
    count = sum(sizes)
    sd = width * count / np.sqrt(np.prod(sizes)) if width else default_sd(sizes, events)
    centre = special.logit(np.clip(sum(events), 0.5, count - 0.5) / count)
    return -0.5 * (np.square((LEVELS - centre) / LEVEL) + np.square(EFFECTS / sd))


def jeffreys(_, logits, __) -> Floats:
    return sum(special.log_expit(each) + special.log_expit(-each) for each in logits) / 2


def chances_of_benefit(sizes: tuple[int, int], prior: Prior) -> Floats:
    """For each number of events among the controls, and among the treated."""
    control = LEVELS - sizes[1] / sum(sizes) * EFFECTS
    logits, areas = (control, control + EFFECTS), np.hypot(1, LEVELS) * np.hypot(1, EFFECTS)
    first, second = (
        stats.binom.pmf(np.arange(size + 1)[:, None, None], size, special.expit(each))
        for size, each in zip(sizes, logits, strict=True)
    )
    found = np.empty((len(first), len(second)))
    for a, b in np.ndindex(found.shape):
        mass = np.sum(first[a] * second[b] * np.exp(prior(sizes, logits, (a, b))) * areas, axis=0)
        found[a, b] = mass[EFFECTS > 0].sum() / mass.sum()
    return found


def worst_rates(sizes: tuple[int, int], prior: Prior) -> list[float]:
    chances = chances_of_benefit(sizes, prior)
    first, second = (stats.binom.pmf(np.arange(n + 1), n, RATES[:, None]) for n in sizes)
    return [np.sum(first @ (chances > each) * second, axis=1).max() for each in THRESHOLDS]


def largest_shift(counts: tuple[int, ...] = (5, 7, 10, 20, 50, 500)) -> float:
    """Over the tables that have one of these counts in each cell."""
    shifts = []
    for cells in np.array(np.meshgrid(*[counts] * 4)).reshape(4, -1).T:
        a, b, c, d = cells.tolist()
        mean, variance = special.digamma(cells) @ [1, -1, -1, 1], special.polygamma(1, cells).sum()
        shifts.append(
            abs(mean) * variance**0.5 / (variance + default_sd((a + b, c + d), (a, c)) ** 2)
        )
    return max(shifts)


def main() -> None:
    priors = {"default": normal, "Jeffreys": jeffreys, "widest": partial(normal, width=WIDTH)}
    rows = {
        sizes: [rate for prior in priors.values() for rate in worst_rates(sizes, prior)]
        for sizes in SIZES
    }
    columns = pd.MultiIndex.from_product([priors, THRESHOLDS])
    print(pd.DataFrame(rows.values(), list(map(str, rows)), columns).round(3))
    print(f"The largest shift, with 5 or more in every cell: {largest_shift():.2f}")


if __name__ == "__main__":
    main()
