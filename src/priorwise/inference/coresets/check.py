"""A coreset's error, measured against all the rows.

    error(θ) = log likelihood of the rows - that of the coreset

The true posterior is the sampled one times exp(error). So a mean is off by at most sd(error)
posterior sds (Cauchy-Schwarz, to first order).
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from priorwise.data.chunks import Chunks
from priorwise.data.rows import Rows
from priorwise.inference import thresholds
from priorwise.inference.coresets.derivatives import row_levels, without_rows
from priorwise.inference.posterior import Posterior
from priorwise.inference.target.problem import Problem
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.numerics.resampling import systematic
from priorwise.numerics.slices import slices

_TYPICAL = 16  # draws, besides the farthest in each parameter
_DRAWS_IN_PASS = 127  # whose normalisers may each be as long as a chunk
_BLOCK_ROWS, _AT_ONCE = 4096, 16  # rows and points, whose densities stay in the cache


def errors(small: Model, chunks: Chunks, coefficients: Floats, log_scale: Floats) -> Floats:
    """At each point, less that at the first. `small` holds the coreset."""
    assert small.rows is not None
    levels = partial(_levels, without_rows(small), coefficients, log_scale)
    with np.errstate(invalid="ignore"):
        return sum(chunks.map(levels)) - levels(small.rows, 0)


def is_faithful(
    small: Model, chunks: Chunks, posterior: Posterior, modes: tuple[Floats, Floats, Floats],
    tolerance: float, at_draws: float | None = None,
) -> bool:  # fmt: skip
    """`modes` are their coefficients, log scales and log masses, since a light one has no draws.

    Draws that are to be `resampled` may have a wider tolerance of their own, `at_draws`.
    """
    draws, at_draws = _points(small, posterior), at_draws or tolerance
    typical = np.linspace(0, len(draws) - 1, _TYPICAL).astype(np.int64)
    farthest = np.unique(np.abs(draws - draws.mean(axis=0)).argmax(axis=0))
    points = np.vstack([draws[typical], draws[farthest], np.column_stack(modes[:2])[1:]])
    found = errors(small, chunks, points[:, :-1], points[:, -1])
    usual, far, at_modes = np.split(
        found - found[:_TYPICAL].mean(), np.cumsum([_TYPICAL, len(farthest)])
    )
    moved = np.exp(modes[2][1:]) * np.abs(np.expm1(np.fmin(at_modes, 700)))  # of the posterior
    tails = np.append(np.abs(far) / at_draws, moved / tolerance)
    return bool(usual.std(ddof=1) < at_draws and np.all(tails < thresholds.TAIL_ERROR))


def resampled(
    small: Model, chunks: Chunks, posterior: Posterior, generator: np.random.Generator
) -> Posterior | None:
    """Draws for all the rows: each chain's, resampled in order by exp(error). That reads every row
    at every draw. None if the weights are too uneven.
    """
    draws, (chains, count) = _points(small, posterior), posterior.coefficients.shape[:2]
    parts = (np.vstack([draws[0], draws[part]]) for part in slices(len(draws), _DRAWS_IN_PASS))
    found = np.concatenate([errors(small, chunks, each[:, :-1], each[:, -1])[1:] for each in parts])
    if not found.std() < thresholds.MOST_RESAMPLED_ERROR:
        return None
    weights = np.exp(found - found.mean()).reshape(chains, count)
    kept = np.c_[:chains], np.array([systematic(own, count, generator.random()) for own in weights])
    return replace(
        posterior,
        coefficients=posterior.coefficients[kept],
        hyperparameters=posterior.hyperparameters[kept],
    )


def _points(small: Model, posterior: Posterior) -> Floats:
    """Each draw's coefficients, and last the family's log scale."""
    log_scale = small.unconstrain(posterior.hyperparameters)[..., 0].ravel()
    return np.column_stack([posterior.coefficients.reshape(len(log_scale), -1), log_scale])


def holds_at(problem: Problem, chunks: Chunks, thetas: Floats, tolerance: float) -> bool:
    """Whether the error of the problem's coreset changes little from the first θ to the others."""
    found = errors(problem.model, chunks, *in_model(problem, thetas))
    return bool(np.all(np.abs(found) < tolerance))


def in_model(problem: Problem, thetas: Floats) -> tuple[Floats, Floats]:
    """The coefficients, and the family's log scale."""
    coefficients, log_scales, _ = problem.to_model(thetas)
    if (own := problem.model.hyperparameters[0]).weights is not None:
        return coefficients, np.log(own.derive(coefficients))
    return coefficients, log_scales[:, 0]


def _levels(model: Model, coefficients: Floats, log_scale: Floats, rows: Rows, _: int) -> Floats:
    total = np.zeros(len(log_scale))
    for part in slices(len(rows.size), _BLOCK_ROWS):
        block = rows.take(part)
        for some in slices(len(total), _AT_ONCE):
            total[some] += row_levels(model, block, coefficients[some], log_scale[some]).sum(axis=1)
    if model.hyperparameters[0].learned:
        total += model.family.total_normaliser(rows.response, rows.size, rows.frequency, log_scale)
    return total - total[0]
