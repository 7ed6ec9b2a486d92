"""The modes of repeated visits whose mean is far off, on a non-centred covariance.

A search that is centred creeps along their ridge from each of its starts, so it is left out.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from priorwise.inference import thresholds
from priorwise.inference.modes.ascent import climb_scales
from priorwise.inference.modes.likelihood_modes import likelihood_modes
from priorwise.inference.modes.search import PROMISING, Modes, find_modes
from priorwise.inference.target.conditional_normal import ConditionalNormal
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.noncentred import NonCentred, ResidualProducts
from priorwise.inference.target.problem import Problem
from priorwise.inference.target.whitened import Whitened
from priorwise.numerics.arrays import Floats, Integers
from priorwise.structures.unstructured import Unstructured

_GRID = np.sinh(np.linspace(-6, 6, 121))  # along a ridge, in its sds as they are known so far
_REFINEMENTS = 3  # of each ridge's grid
_ALTERNATIONS = 10  # of γ and the covariance, from each extreme
_FAR = 10.0  # a change of log sigma that leaves γ to the priors alone, or to the data


def noncentred_modes(
    whitened: Whitened, centred: Problem, generator: np.random.Generator
) -> Modes | None:
    """If the covariance follows γ along some ridge, and no mode lies apart from that."""
    errors, width = whitened.centred.errors, centred.width
    if not isinstance(errors, Unstructured) or centred.curved or not width:
        return None
    learned = all(centred.model.hyperparameters[at].learned for at in (0, *errors.scales))
    if not learned or len(errors.visits) * width > thresholds.MOST_VISIT_COLUMNS:
        return None
    law = likelihood_modes(centred, generator)[0]
    given = centred.augmented(centred.heavy), law, centred.guess[None], centred.widest[None]
    (peak,) = climb_scales(*given).theta
    products = ResidualProducts(whitened, errors, centred.order, peak[:width])
    if not len(ridges := products.ridges()):
        return None
    part = NonCentred(whitened.rows, errors, products)
    problem = part.pose(whitened.rest, peak[centred.place])
    table = whitened.table(centred, peak).T * np.exp(-peak[centred.place[0]])
    part.set_triangle(problem, _widened(problem, table, ridges))
    found = find_modes(problem, generator)
    missed = (_misses(found, centred, law, *start) for start in _starts(centred, peak))
    return None if any(missed) else found


def _widened(problem: Problem, table: Floats, ridges: Floats) -> Floats:
    """Rows [X y] for a known covariance, with the likelihood's own mean and sd along each ridge."""
    target, theta, width = problem.target, problem.guess.copy(), problem.width
    target = target._replace(sites=target.sites[:0], limits=target.limits[:0])
    steps = np.pad(ridges, [(0, 0), (0, len(theta) - width)])
    for step in list(steps) * _REFINEMENTS:
        values = evaluate(target, theta + np.outer(_GRID, step))[0]
        weights = special.softmax(np.nan_to_num(values, nan=-np.inf) + np.log(np.gradient(_GRID)))
        theta += (mean := weights @ _GRID) * step
        step *= np.sqrt(weights @ ((_GRID - mean) ** 2 + np.gradient(_GRID) ** 2 / 12))
    along = table[:, :-1] @ steps[:, :width].T
    own = np.linalg.lstsq(along, table)[0]  # each ridge's coordinate, in its sds
    rest = table - along @ own
    own[:, -1] = own[:, :-1] @ theta[:width]
    return np.vstack([rest, own])


def _starts(centred: Problem, peak: Floats) -> Iterator[tuple[Floats, Integers]]:
    """Extreme θ with the beliefs dropped, and with them kept; a large sigma with each one kept."""
    far = peak + np.outer([_FAR, -_FAR], np.arange(len(peak)) == centred.target.sigma)
    kept, beliefs = np.append(centred.target.sites["first"], 0), np.flatnonzero(centred.beliefs)
    patterns: dict[tuple, Floats] = dict.fromkeys([(each,) for each in beliefs], far[:1])
    patterns |= dict.fromkeys([(), tuple(beliefs)], np.vstack([centred.extremes, far]))
    for own, thetas in patterns.items():
        yield thetas, np.where(np.isin(np.arange(len(kept)), own), kept, centred.widest)


def _misses(
    found: Modes, centred: Problem, law: ConditionalNormal, thetas: Floats, component: Integers
) -> bool:
    """Whether a climb from any of these centred θ ends at mass that the chains might not reach.

    It might lie beyond a deep dip, or where the fixed normal approximation has next to none.
    """
    problem, width, components = found.problem, centred.width, np.tile(component, (len(thetas), 1))
    target, given = problem.augmented(problem.heavy), centred.augmented(centred.heavy)
    near = climb_scales(target, found.law, found.peaks.theta[:1], component[None], 0)
    root, ends = found.law.root[:, :-1].copy(), near.theta.repeat(len(thetas), 0)
    for _ in range(_ALTERNATIONS):
        ends[:, :width] = climb_scales(given, law, thetas, components, 0).theta[:, :width]
        thetas = centred.from_model(*problem.to_model(problem.derive(ends))[:2])
    lines = (near.theta + share * (ends - near.theta) for share in np.linspace(0, 1, 5))
    values = np.array([evaluate(target, line, component)[0] for line in lines])
    gain = values[-1] - values[0]
    dip = np.fmin(values[0], values[-1]) - values.min(axis=0)
    excess = gain + np.sum(((ends - near.theta)[:, :width] @ root.T) ** 2, axis=1) / 2
    tail = (dip == 0) & (gain < -thresholds.CROSSABLE)  # of the mode that was found
    weighty = near.score + gain > found.peaks.score[0] - PROMISING
    return bool(np.any(weighty & ~tail & ((dip > thresholds.CROSSABLE) | (excess > PROMISING))))
