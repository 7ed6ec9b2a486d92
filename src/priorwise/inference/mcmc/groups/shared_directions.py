"""The few directions in which random effects are confounded with the coefficients: a form of
hierarchical centring (Gelfand, Sahu and Carlin 1995).

A step of the coefficients β is best met by a step -A β of the effects, for
A = (Z'WZ + 1/sd²)⁻¹ Z'WX. For an intercept or a group-level covariate that undoes nearly all of
it. So each term shares with the core an orthonormal basis B of A's range, as columns Z B. Their
coefficients B'u are N(0, sd²) and independent of the rest of u, whatever B is, and the core's
moves then carry the effects along. Correlated terms have one B, so that the same holds for them.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.mcmc.groups.effect_priors import SCALE
from priorwise.inference.mcmc.groups.nested_cholesky import Nest, Terms, solve_means
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats

# A direction's importance is the precision that it would add to β's, were it not shared.
_IMPORTANT, _NOTICEABLE = 0.05, 1e-3
_SPARE = 12  # so many are shared if merely noticeable, where beliefs may jump many sds
_LEAST_SIGNAL = 0.3  # the variance of effects over their noise, as which a smaller one counts


def find_bases(
    model: Model, k: int, terms: Terms, sets: list[list[int]], nests: list[Nest],
    curvature: Floats, log_scales: Floats,
) -> list[Floats]:  # fmt: skip
    """B' (directions, levels) for each set of predictor k. The nests must have this curvature.

    Correlations are left out, and each term's entry of `log_scales` is its own log sd.
    """
    assert model.rows is not None
    error_precision = float(np.exp(-2 * model.family.error_power * log_scales[0]))
    rows = (model.rows, *model.rows.further)[k]
    columns = np.vstack([rows.matrix.T, terms.value])  # crossed terms meet in their means
    if model.predictors[k].intercept:
        columns[1:] -= (columns[1:] @ curvature / curvature.sum())[:, None]
    gram = error_precision * (columns * curvature) @ columns.T
    information, log_scales = np.zeros(terms.span[-1, 1]), log_scales.copy()
    gradients = np.zeros((len(columns), len(information)))
    scales = terms.priors.layout[SCALE]
    for level, value, (first, end), index in zip(*terms[:3], scales, strict=True):
        gradients += [np.bincount(level, curvature * value * x, len(information)) for x in columns]
        own = error_precision * np.bincount(level, curvature * value**2, len(information))
        typical = own.sum() / (end - first) + 1e-100
        log_scales[index] = max(log_scales[index], 0.5 * np.log(_LEAST_SIGNAL / typical))
        information += own
    answers = np.zeros((len(nests), *gradients.shape))
    for nest, answer in zip(nests, answers, strict=True):
        nest = nest._replace(priors=nest.priors.independent())
        solve_means(nest, error_precision, gradients, log_scales, answer)
        answer[:] = _whitening(gram, gram - error_precision * answer @ gradients.T) @ answer
    contested = any(not (site.default or site.belief.shape.normal) for site in model.sites)
    answers, spans = np.vstack(list(answers)), [slice(*span) for span in terms.span]
    roots = np.sqrt(information + np.exp(-2 * log_scales[scales]).repeat(np.diff(terms.span)[:, 0]))
    return [_basis(answers, roots, [spans[at] for at in own], _SPARE * contested) for own in sets]


def _whitening(gram: Floats, marginal: Floats) -> Floats:
    """Rows that are steps of one sd, under the precision with the effects integrated out."""
    norm = np.sqrt(np.diag(gram)) + 1e-100
    values, vectors = np.linalg.eigh(marginal / np.outer(norm, norm))
    return (vectors / np.sqrt(np.fmax(values, 1e-12))).T / norm


def _basis(answers: Floats, roots: Floats, spans: list[slice], spare: int) -> Floats:
    """For the terms that have these levels. `roots` are those of every level's precision."""
    root = np.mean([roots[at] for at in spans], axis=0)
    steps = np.vstack([answers[:, at] * roots[at].mean() / root.mean() for at in spans])
    _, singular, directions = np.linalg.svd(steps * root, full_matrices=False)
    noticeable = min(np.sum(singular**2 > _NOTICEABLE), spare // len(spans))
    count = max(1, np.sum(singular**2 > _IMPORTANT), noticeable)
    return np.linalg.qr((directions[:count] / root).T)[0].T
