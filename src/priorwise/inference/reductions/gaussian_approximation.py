"""Gaussian approximations (Laplace's method; Tierney and Kadane 1986): models with normal errors,
and with normal priors too, that resemble any other near a point.

A row's log likelihood becomes -weight × (working response - eta)² / 2.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.data.triangle import reduce_rows
from priorwise.families.location import Gaussian
from priorwise.inference.posterior import Posterior
from priorwise.inference.reductions.effects_as_columns import as_columns
from priorwise.inference.reductions.expansion import working_rows
from priorwise.inference.reductions.marginalise import levels_of
from priorwise.model.effects import effect_roots
from priorwise.model.errors import whitened_rows
from priorwise.model.model import Block, Hyperparameter, Model, Site
from priorwise.model.predictors import linear_predictors, whole_matrix
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import NormalShape
from priorwise.priors.beliefs import Normal
from priorwise.priors.leaves import Compound

_LEAST_WEIGHT = 1e-8  # of a belief that has stepped aside


def gaussian_model(
    model: Model,
    eta: Floats,
    log_scale: float,
    at_mode: bool,
    weight: Floats | float = 1.0,
    sd: Floats | float = 0.0,
) -> Model:
    """Normal errors in place of the likelihood. Only an error law's scale is still learned."""
    assert model.rows is not None
    own, columns = model.hyperparameters[0], (whole_matrix(model, model.rows), model.predictor_of)
    weight = weight * np.exp(2 * log_scale)
    rows = working_rows(model, *columns, eta, log_scale, at_mode, weight, sd)
    if not model.family.location_scale:
        own = Hyperparameter(own.name, float(np.exp(log_scale)))
    elif not at_mode:  # or a row that many columns have fitted would draw sigma to zero
        rows = replace(rows, size=np.minimum(rows.size, model.rows.size))
    model = replace(model, family=Gaussian(), rows=rows, triangle=reduce_rows(rows))
    scales, intercept = (own, *model.hyperparameters[1:]), model.intercept and model.single
    return replace(model, hyperparameters=scales, intercept=intercept, further=(), ancillary=())


def stand_in(model: Model, pilot: Posterior, exact: list[int]) -> Model:
    """Normal priors as well. Every scale is known, at its pilot median. Bounds are left out.

    The `exact` group terms become columns, and the others are whitened away in turn.
    """
    known = model.constrain(np.median(model.unconstrain(pilot.hyperparameters), axis=(0, 1)))
    draws = pilot.coefficients.reshape(-1, len(model.names))
    if not model.family.gaussian:
        assert model.rows is not None
        means = [effects.mean((0, 1)) for effects in pilot.effects]
        eta = linear_predictors(model, model.rows, draws.mean(axis=0), means)
        model = gaussian_model(model, eta, np.log(known[0]), True)
    scales = zip(model.hyperparameters, known.tolist(), strict=True)
    model = replace(
        model,
        hyperparameters=tuple(
            replace(scale, prior=value, tilt=0.0, floor=0.0) for scale, value in scales
        ),
        sites=tuple(_normal_site(site, draws, known[0]) for site in model.sites),
        blocks=tuple(_normal_block(block, draws) for block in model.blocks),
        bounds=(),
    )
    if model.errors:
        return _whitened(model, pilot, exact, known)
    if not model.groups:
        return model
    model = as_columns(model, exact).model
    rows = model.rows
    assert rows is not None
    root = np.sqrt(rows.frequency * rows.size)[:, None]
    table = root * np.column_stack([rows.matrix, rows.response - rows.offset])
    for terms, spread in effect_roots(model, known):
        loadings, directions = levels_of(rows, terms, len(model.groups[terms[0]].levels))
        turn, length, _ = np.linalg.svd(loadings @ spread / known[0])
        share = turn * (1 - 1 / np.hypot(1, length))[:, None] @ turn.mT  # of a level's own fit
        along = (directions @ table).reshape(*length.shape, -1)
        table -= directions.T @ (share @ along).reshape(length.size, -1)
    table /= root
    rows = replace(rows, matrix=table[:, :-1], response=table[:, -1] + rows.offset, groups=())
    return replace(model, rows=rows, triangle=reduce_rows(rows), groups=())


def _whitened(model: Model, pilot: Posterior, exact: list[int], known: Floats) -> Model:
    """With independent errors. The effects that are not `exact` are known, at their means."""
    assert model.rows is not None
    means = [each.mean((0, 1)) * (term not in exact) for term, each in enumerate(pilot.effects)]
    offset = linear_predictors(model, model.rows, np.zeros(len(model.names)), means)[0]
    model = as_columns(replace(model, rows=replace(model.rows, offset=offset)), exact).model
    assert model.rows is not None
    rows = whitened_rows(model, model.rows, known)
    plain = replace(model, groups=(), errors=None, intercept=False)
    return replace(plain, rows=rows, triangle=reduce_rows(rows))


def _normal_site(site: Site, draws: Floats, sigma: float) -> Site:
    """The normal belief that pulls as hard, -g'(z)/g(z), at the pilot's typical z; or the core."""
    belief = site.belief
    if belief.shape.normal:
        return site
    if isinstance(belief, Compound):  # each part pulls by its posterior weight
        parts = [
            _normal_site(replace(site, belief=b), draws, sigma).belief if b.shape.symmetric else b
            for _, b, _ in belief.leaves
        ]
        loc, scale = np.array([(part.loc, part.scale) for part in parts]).T
        precision = belief.shares(draws @ site.weights + site.offset, sigma) / scale**2
        place = np.average(loc, weights=precision), precision.sum() ** -0.5
        return replace(site, belief=Normal(*place, per_sigma=belief.per_sigma))
    distance = np.median(np.abs(draws @ site.weights - site.loc))
    z = max(distance / (belief.scale * (sigma if belief.per_sigma else 1.0)), 0.01)
    near, far = belief.shape.log_density(z * np.array([0.99, 1.01]))
    weight = np.clip((near - far) / (0.02 * z * z), _LEAST_WEIGHT, 1.0)
    scale = belief.scale / np.sqrt(weight)
    return replace(site, belief=Normal(belief.loc, scale, per_sigma=belief.per_sigma))


def _normal_block(block: Block, draws: Floats) -> Block:
    """Each entry's variance is its mean square in the pilot."""
    if block.shape.normal:
        return block
    gaps = draws[:, block.columns] - block.mean
    entries = gaps * block.root if block.root.ndim == 1 else gaps @ block.root.T
    root = (block.root.T / np.sqrt(np.square(entries).mean(0))).T
    return replace(block, root=root, shape=NormalShape(), per_sigma=False, scale=None)
