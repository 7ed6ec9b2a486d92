"""What warm-up learns: the rows' curvature, and where visits are best spent."""

from __future__ import annotations

import numpy as np

from priorwise.inference.sampling.density import FREQUENCY, RESPONSE, SIZE
from priorwise.inference.sampling.problem import Problem
from priorwise.inference.wide.iteration import Plan
from priorwise.inference.wide.system import MOST_MEMBERS, System
from priorwise.numerics.arrays import Floats
from priorwise.numerics.rows import evaluate_rows

_FEW = 24  # with no more columns, all are members of every joint move
_LARGE_MEMBERS, _NEIGHBOURS, _STRANGERS = 20, 20, 4  # in a joint move, on average and at most
_ENTANGLED = 0.7  # a correlation that calls for a joint move in every iteration


def row_curvature(problem: Problem, system: System, eta: Floats, log_sigma: Floats) -> Floats:
    """The rows' curvature, averaged over draws of eta (draws, rows). An error law's is smoothed."""
    family, (response, size) = problem.model.family, system.rows[[RESPONSE, SIZE]]
    unit = np.exp(system.power * log_sigma)[:, None]
    probe = 0.8 * unit / np.sqrt(size) if family.location_scale else 1e-3
    before, after = (
        evaluate_rows(family.kernel, family.options(), eta + side, response, size, log_sigma)[1]
        for side in (-probe, probe)
    )
    curvature = np.mean((before - after) / (2 * probe) * unit**2, axis=0)
    floor = 0.1 * size if family.location_scale else 1e-10 * curvature.max()
    return system.rows[FREQUENCY] * np.fmax(curvature, floor)


def tune(problem: Problem, system: System, thetas: Floats, normal: bool) -> Plan:
    """Set the columns' records from draws (draws, len(θ)), and plan an iteration."""
    priors, width = system.priors, problem.width
    columns, beta = system.columns[:, : len(system.curvature)], thetas[:, :width]
    weight = system.curvature * np.exp(-2 * system.power * np.median(thetas[:, system.sigma]))
    information = np.einsum("ji,ji,i->j", columns, columns, weight)
    square, local = np.mean(beta**2, axis=0), priors["root"] > 0
    # A constant column has no information, and its prior alone gives it a size.
    resolution = np.divide(4, information, out=np.ones(width), where=information > 0)
    priors["information"], priors["reach"] = information, np.sqrt(resolution + square)

    sizes = beta**2 * information * (priors["table"] >= 0)
    bar = max(4.0, _level_for(sizes, _LARGE_MEMBERS))
    large = np.mean(sizes > bar, axis=0)
    priors["boldness"] = np.minimum(0.03 + large, 0.5) * (information > 0)
    prominence = np.where(local, large, 1.0)
    prominence[_believed(problem, system)] = 1
    closeness, tightest = _closeness(columns, weight, information, prominence)
    priors["presence"] = np.clip(
        _spread(1.0 * (prominence == 1) * (~local | (large < 1)), MOST_MEMBERS / 2)
        + _spread(closeness * local, _NEIGHBOURS)
        + (1.0 if width <= _FEW else _STRANGERS / width),
        0,
        1,
    )
    visits = 1 + np.rint(_spread(24 * large * (1 - large), 0.15 * width + 8)).astype(np.int64)
    column = np.repeat(np.arange(width), visits)
    turn = np.arange(len(column)) - np.repeat(np.cumsum(visits) - visits, visits)
    order = column[np.argsort((turn + column / width) / visits[column], kind="stable")]
    needed = width <= _FEW or tightest > _ENTANGLED or problem.heavy.any()
    return Plan(order, 0.1, bar, 1.0 if needed else 0.2, normal)


def _level_for(sizes: Floats, count: int) -> float:
    """The size that this many columns pass, in an average draw."""
    passing = count * len(sizes)
    return float(np.partition(sizes, -passing, axis=None)[-passing]) if passing < sizes.size else 0


def _spread(chances: Floats, budget: float) -> Floats:
    """The chances, cut in proportion if their sum is over the budget."""
    return chances * min(1, budget / max(chances.sum(), 1))


def _believed(problem: Problem, system: System) -> Floats:
    """Which columns stand in a belief that names only a few."""
    weights = system.columns[:, len(system.curvature) :][:, problem.heavy] != 0
    return weights[:, weights.sum(axis=0) <= _FEW].any(axis=1)


def _closeness(
    columns: Floats, weight: Floats, information: Floats, prominence: Floats
) -> tuple[Floats, float]:
    """How far each column could stand in for a prominent one, and the highest such correlation."""
    leaders = np.argsort(-prominence)[:MOST_MEMBERS]
    leaders = leaders[prominence[leaders] > 0.05]
    norm = np.sqrt(np.fmax(information, 1e-300))
    correlation = np.abs((columns[leaders] * weight / norm[leaders, None]) @ columns.T) / norm
    correlation[np.arange(len(leaders)), leaders] = 0
    closeness = np.minimum(prominence[leaders] @ correlation**4 * 2, 1)
    return closeness * (correlation.max(axis=0, initial=0) > 0.4), correlation.max(initial=0)
