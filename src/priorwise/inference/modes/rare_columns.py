"""The check on `local_modes`, for a model that is too large for one dense target.

They are sought with the effects held still, and so too every shrunk column that outliers hardly
inform. Chains that do not cross between them fail, and the dense sampler takes over if it can.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.modes.likelihood_modes import weighty_modes
from priorwise.inference.modes.local_modes import has_heavy_errors, residuals
from priorwise.inference.modes.separation import Separation, local_separations
from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.columns import keep_columns, keep_groups
from priorwise.inference.target.problem import pose
from priorwise.model.model import Block, Model
from priorwise.model.predictors import linear_predictors, offsets, with_offsets
from priorwise.numerics.arrays import Booleans, Floats

_FAR, _SHARE = 4.0, 0.25  # sigmas; of a column's sum of squares, that rows so far out must hold


def rare_separations(model: Model, shrunk: list[Block], at: Parameters) -> list[Separation]:
    """About a mode. Beside curves, the Gibbs sampler's core gives its own."""
    if model.curves or not has_heavy_errors(model.family):
        return []
    assert model.rows is not None
    eta = linear_predictors(model, model.rows, at.coefficients, at.effects)
    if not (kept := _free_columns(model, shrunk, eta, at.log_scales[0])).any():
        return []
    small, beta = _on_columns(model, shrunk, kept), at.coefficients[kept]
    assert small.rows is not None
    held = eta - linear_predictors(small, small.rows, beta) + offsets(small.rows)
    problem = pose(replace(small, rows=with_offsets(small.rows, held)), (), at.log_scales)
    sets, found = weighty_modes(problem, problem.from_model(beta, at.log_scales)), []
    for gap in (gap for each in sets for gap in local_separations(problem, each)):
        weights = np.zeros(len(kept) + len(at.log_scales))
        weights[np.flatnonzero(kept)] = gap.weights[: len(beta)]
        found.append(gap._replace(weights=weights))
    return found


def _free_columns(model: Model, shrunk: list[Block], eta: Floats, log_scale: float) -> Booleans:
    rows, kept = model.rows, np.ones(len(model.names), bool)
    assert rows is not None
    for block in shrunk:
        kept[block.columns] = False
    far = np.abs(residuals(model.family, rows, eta, log_scale)[0]) > _FAR
    if shrunk and far.any():
        squares = (rows.matrix - np.median(rows.matrix, axis=0)) ** 2
        weight = rows.frequency * rows.size
        share = (weight * far) @ squares / (weight @ squares + 1e-300)
        order = np.argsort(-share)[: min(np.sum(share > _SHARE), thresholds.FALLBACK_COLUMNS)]
        kept[model.predictors[0].columns[order]] = True
    return kept


def _on_columns(model: Model, shrunk: list[Block], kept: Booleans) -> Model:
    """With no effects, and no slab, which a dense target cannot hold."""
    blocks = [block for block in model.blocks if block not in shrunk]
    for block in shrunk:
        if (own := kept[block.columns]).any():
            parts = {name: getattr(block, name)[own] for name in ("columns", "root", "mean")}
            blocks.append(replace(block, shape=block.shape.uncapped, **parts))
    return keep_columns(keep_groups(replace(model, blocks=tuple(blocks)), []), np.flatnonzero(kept))
