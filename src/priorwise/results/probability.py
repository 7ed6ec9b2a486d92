"""The posterior probability of an event."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from priorwise.inference.posterior import Marginals
from priorwise.numerics.arrays import Floats
from priorwise.results.events import Comparison, Event
from priorwise.results.quantities import reader_of
from priorwise.results.result import Result


def event_of(result: Result, text: str) -> Event:
    """An event in this fit's coefficients, scales, group effects, at(...) and mean(...)."""
    return reader_of(result).event(text)


def probability(result: Result, event: Event) -> float:
    """Exact where there is a closed form and the event is about one quantity."""
    found = _exact(result, event)
    return float(event.holds(result.draws).mean()) if found is None else found


def probability_and_error(result: Result, event: Event) -> tuple[float, float]:
    """The same, with its Monte Carlo error, which is zero only for an exact answer."""
    if (found := _exact(result, event)) is not None:
        return found, 0.0
    holds = event.holds(result.draws)
    share, effective = float(holds.mean()), float(holds.size)
    if (check := result.posterior.convergence) is not None:
        from priorwise.inference.diagnostics import diagnose

        error = diagnose(holds[..., None].astype(float))["mcse_mean"][0]
        effective = share * (1 - share) / error**2 if error > 0 else check.effective_draws
    # By Laplace's rule of succession, an event that holds in every draw is still not certain.
    likely = (share * effective + 1) / (effective + 2)
    return share, float(np.sqrt(likely * (1 - likely) / effective))


def _exact(result: Result, event: Event) -> float | None:
    names, draws, exact = event.names, result.draws, result.posterior.exact
    if exact is None:
        return None

    def weights(comparison: Comparison) -> Floats:
        return np.array([comparison.weights.get(name, 0.0) for name in names])

    direction = weights(next(event.comparisons()))
    pivot = np.argmax(np.abs(direction))
    direction /= direction[pivot]

    def slope(comparison: Comparison) -> float:
        return weights(comparison)[pivot]

    for comparison in event.comparisons():
        if not np.allclose(weights(comparison), slope(comparison) * direction, 1e-12, 0):
            return None
    if all(name in draws.columns for name in names):
        row = np.zeros((1, len(draws.columns)))
        row[0, [draws.columns[name] for name in names]] = direction
        return _integrate(event, slope, exact.linear(row), exact.linear(-row))
    if len(names) == 1 and (index := draws.learned.get(names[0])) is not None:
        return _integrate(
            event, slope, exact.scale(index, result.model.hyperparameters[index].report_power)
        )
    return None


def _integrate(
    event: Event,
    slope: Callable[[Comparison], float],
    law: Marginals,
    mirror: Marginals | None = None,
) -> float:
    """Each comparison is slope × t + constant: add up the stretches of t where the event holds.

    The mirror is the law of -t, which keeps the digits of the upper tail. Without one, t > 0.
    """
    cuts = np.unique([-part.constant / slope(part) for part in event.comparisons()])
    reach = 1 + np.abs(cuts).max()
    inside = np.concatenate([[cuts[0] - reach], (cuts[1:] + cuts[:-1]) / 2, [cuts[-1] + reach]])
    holds = event.given(lambda part: slope(part) * inside + part.constant)
    below = [law.cdf(np.array([cut]))[0] if mirror or cut > 0 else 0.0 for cut in cuts]
    masses = np.diff([0.0, *below, 1.0])
    if mirror:
        above = np.array([1.0, *(mirror.cdf(np.array([-cut]))[0] for cut in cuts), 0.0])
        masses = np.where(above[:-1] < 0.5, -np.diff(above), masses)
    return float(np.clip(masses[holds].sum(), 0, 1))
