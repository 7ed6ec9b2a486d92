"""A stand-in that steers rotating steps when there are many rows.

Its likelihood is the quadratic expansion, so a gradient costs nothing in the rows. The rows are
read once for each draw, without a gradient, to accept the step on the true posterior.
"""

from __future__ import annotations

import numpy as np

from priorwise.families import Gaussian
from priorwise.inference.sampling.density import Target, evaluate
from priorwise.inference.sampling.problem import Problem
from priorwise.numerics.arrays import Floats
from priorwise.numerics.rows import address_of

_FEWEST_ROWS = 40  # for each coefficient
_PROBE, _MOST_ERROR = 3.0, 1.0  # at this many sds along any coefficient, this many nats


def find_guide(problem: Problem, expansion: Floats, theta: Floats, basis: Floats) -> Target | None:
    """The stand-in at a mode, if the likelihood has no scale to learn and is nearly quadratic."""
    target, width = problem.target, problem.width
    if target.sigma < problem.free or target.columns.shape[1] < _FEWEST_ROWS * width + 200:
        return None
    ones, fixed = np.ones(width), target.sigma if problem.model.family.location_scale else -1
    guide = target._replace(
        likelihood=address_of(Gaussian.kernel),
        sigma=fixed % len(theta),  # the last of θ is a zero
        columns=np.ascontiguousarray(expansion[:, :-1].T),
        rows=np.array([expansion[:, -1], ones, 0 * ones, ones]),
    )
    steps = _PROBE * basis[:width] @ basis.T / np.linalg.norm(basis[:width], axis=1)[:, None]
    probes = np.tile(theta, (2 * width + 1, 1))
    probes[1:, : problem.free] += np.vstack([steps, -steps])
    excess = evaluate(target, probes)[0] - evaluate(guide, probes)[0]
    return guide if np.all(np.abs(excess - excess[0]) < _MOST_ERROR) else None
