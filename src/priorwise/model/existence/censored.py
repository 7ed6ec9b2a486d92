"""What censoring changes in whether a posterior exists.

Only a row with two ends pins a scale down. One with an open end keeps its likelihood as the errors
grow, and any row keeps it as they vanish, if the fit lies within its ends.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from priorwise.data.rows import Rows
from priorwise.errors import NoPosteriorError
from priorwise.families.censoring import ends, log_times
from priorwise.families.location import Gaussian
from priorwise.model.existence.directions import Freedom, open_directions
from priorwise.model.existence.span import Span, listed, triangle_of
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.priors.shapes import PositiveShape

_BATCH = 400  # ends that a round of the linear programme adds
_TOUCHING = 1e-9  # in sds of the ends


@dataclass(frozen=True)
class Sided(Gaussian):
    """Stands in for a predictor's likelihood. Each row's response is its open side."""

    location_scale = False

    def open_side(self, response: Floats, size: Floats) -> Floats:
        return response


def two_ended(model: Model) -> float:
    """How many rows have no open end."""
    assert model.rows is not None
    rows = model.rows
    return float(rows.frequency @ (model.family.open_side(rows.response, rows.size) == 0))


def exact_rows(rows: Rows) -> float:
    low, high, _ = ends(rows.response)
    return float(rows.frequency @ (low == high))


def rank_of_fit_within(matrix: Floats, low: Floats, high: Floats) -> int | None:
    """If some coefficients put every row within its ends, the rank of the rows that are exact."""
    exact, width = low == high, matrix.shape[1]
    centre, null, rank = np.zeros(width), np.eye(width), 0
    if exact.any():
        factor = triangle_of(np.column_stack([matrix[exact], low[exact]]), False)
        span = Span(factor[:, :-1], False)
        if (found := span.solve(factor[:, -1])) is None:
            return None
        centre, null, rank = found, span.null(), span.rank
    free, fitted = matrix[~exact] @ null, matrix[~exact] @ centre
    free = linalg.orth(free / np.fmax(np.linalg.norm(free, axis=0), 1e-300)) if free.size else free
    limits = np.append(fitted - low[~exact], high[~exact] - fitted)
    rows, limits = np.vstack([-free, free])[np.isfinite(limits)], limits[np.isfinite(limits)]
    least = -_TOUCHING if exact.any() else _TOUCHING
    unit = np.abs(limits).std() if len(limits) else 0.0
    return rank if _has_margin(rows * len(rows) ** 0.5, limits / (unit or 1), least) else None


def _has_margin(rows: Floats, limits: Floats, least: float) -> bool:
    """Whether some t has rows @ t + least < limits. Only the rows that get broken are added."""
    from scipy.optimize import linprog

    held, width = np.arange(len(rows)) % (len(rows) // _BATCH + 1) == 0, rows.shape[1]
    cost, bounds = -np.eye(1, width + 1, width)[0], [(None, None)] * width + [(None, 1)]
    while len(rows):
        best = linprog(cost, np.c_[rows[held], np.ones(held.sum())], limits[held], bounds=bounds).x
        if best is None or best[-1] < least:
            return False
        margin = np.where(held, np.inf, limits - rows @ best[:-1])
        if margin.min() > least:
            break
        held[np.argsort(margin)[:_BATCH]] = True
    return True


def check_late_entry(model: Model) -> None:
    """Far below its entry, a row's law tends to a Pareto law, so its likelihood levels off."""
    assert model.rows is not None
    rows = model.rows
    if not (late := ends(rows.response)[2] > -np.inf).any():
        return
    side = model.family.open_side(rows.response, rows.size)
    rows = replace(rows, response=np.where(late, -1.0, side))
    sided = replace(model, family=Sided(), rows=rows.take(np.flatnonzero(~late | (side == 0))))
    moving = open_directions(sided, Freedom.of(model)).any(axis=1)
    if names := [model.names[at] for at in np.flatnonzero(moving)]:
        raise NoPosteriorError(
            f"No posterior exists: the events that inform {listed(names)} all entered late, so the "
            f"{model.family.name} family cannot rule out that nearly everyone failed before entry. "
            "Leave that prior to the default, or give a proper one."
        )


def check_shape(model: Model) -> None:
    """A Weibull's shape can grow for ever if the coefficients can keep every row within its ends.

    Normal priors count as exact rows. Each event then gives a factor of the shape.
    """
    assert model.rows is not None
    rows, (shape,) = model.rows, model.ancillary
    own = [b.shape.spread for b in model.blocks if isinstance(b.shape, PositiveShape)]
    believed = [site for site in model.sites if site.weights[shape] and not site.default]
    if any(site.belief.shape.proper for site in believed):
        return
    power = np.diff(own[0].log_density(np.array([99.0, 100.0])))[0] if own else 1.0
    if power + exact_rows(rows) < -1e-6:
        return
    main = np.setdiff1d(model.predictors[0].columns, [at for b in model.blocks for at in b.columns])
    held = np.reshape([s.weights for s in model.sites if s.belief.shape.normal], (-1, shape + 1))
    low, high = (np.append(log_times(end), held[:, shape]) for end in ends(rows.response)[:2])
    if rank_of_fit_within(np.vstack([rows.matrix[:, main], held[:, main]]), low, high) is not None:
        raise NoPosteriorError(
            "No posterior exists: the model can put every event at its exact time, and every other "
            "row beyond its censoring, so nothing keeps the shape from infinity. Use "
            """family="exponential", or a prior such as priors={'shape': Gamma(2, 1)}."""
        )
