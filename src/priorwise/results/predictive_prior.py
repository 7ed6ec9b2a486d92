"""A new group's law as a robust mixture: the meta-analytic-predictive prior (Schmidli et al. 2014).

Its shape is that of a few normals, fitted by expectation-maximisation to binned draws.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.model.defaults.vague import LOGIT_VAGUE, has_logit_vague, vague_around
from priorwise.model.log_odds import is_typical_level
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.priors import Belief, Mixture, Normal

VAGUE_WEIGHT = 0.2
_MOST_NORMALS = 4
_LEAST_GAIN = 0.002  # in the mean log density, for another normal: about what noise in draws gives
_COPIES, _BINS, _STEPS = 8, 160, 300  # new groups for each draw; bins; steps of the fit


def robust_prior(
    model: Model, weights: Floats, draws: Floats, between: Floats, like: Belief, scale: float
) -> Mixture:
    """The law of draws + between × a standard normal, moved to the loc and the scale of `like`.

    The key has these weights, and the family this scale.
    """
    strata = special.ndtri((np.arange(_COPIES * len(draws)) + 0.5) / (_COPIES * len(draws)))
    values = draws + between * np.random.default_rng(0).permutation(strata).reshape(_COPIES, -1)
    shares, centres, widths = fit_normals((values.ravel() - values.mean()) / values.std())
    normals = [Normal(*place) for place in zip(centres, widths, strict=True)]
    law = Mixture(shares.tolist(), normals, vague=False, label=like.label)
    law = law.replace(loc=like.loc, scale=like.scale)
    return law.robustify(VAGUE_WEIGHT, _vague(model, weights, like, scale))


def fit_normals(values: Floats) -> tuple[Floats, Floats, Floats]:
    """The weights, means and sds of the fewest normals that fit standardised values."""
    stretched = np.arcsinh(3 * values)
    bins = np.digitize(stretched, np.linspace(stretched.min(), stretched.max(), _BINS))
    counts = np.bincount(bins)
    held = counts > 0
    mean, square = (np.bincount(bins, each)[held] / counts[held] for each in (values, values**2))
    binned = counts[held] / len(values), mean, np.fmax(square - mean**2, 0)
    best, found = _maximise(*binned, np.zeros(1), np.ones(1))
    for count in range(2, _MOST_NORMALS + 1):
        nested = np.zeros(count), np.geomspace(0.4, 2, count)
        abreast = np.quantile(values, (np.arange(count) + 0.5) / count), np.full(count, 1 / count)
        tried = [_maximise(*binned, *start) for start in (nested, abreast)]
        level, normals = max(tried, key=lambda each: each[0])
        if not level > best + _LEAST_GAIN:
            break
        best, found = level, normals
    shares, centres, widths = found[:, np.argsort(-found[0])]
    return shares, centres, widths


def _maximise(
    mass: Floats, mean: Floats, within: Floats, centres: Floats, widths: Floats
) -> tuple[float, Floats]:
    """The mean log density, and the normals. Each bin has a mass, a mean and a variance."""
    centres, variances = centres[:, None], widths[:, None] ** 2
    shares, level = np.full(centres.shape, 1 / len(centres)), -np.inf
    for _ in range(_STEPS):
        squares = (mean - centres) ** 2 + within
        terms = np.log(shares / np.sqrt(variances)) - 0.5 * squares / variances
        total = np.logaddexp.reduce(terms)
        if not mass @ total > level + 1e-4 * _LEAST_GAIN:
            break
        level, owned = mass @ total, mass * np.exp(terms - total) + 1e-300
        shares = owned.sum(axis=1, keepdims=True)
        centres = (owned @ mean)[:, None] / shares
        variances = np.vecdot(owned, (mean - centres) ** 2 + within)[:, None] / shares + 1e-12
    return float(level), np.hstack([shares, centres, np.sqrt(variances)]).T


def _vague(model: Model, weights: Floats, belief: Belief, scale: float) -> Belief:
    """One observation's worth for a level, which needs no rows; else much wider than the belief."""
    family, own = model.family, model.hyperparameters[0]
    if not is_typical_level(model, weights):
        return vague_around(belief, 0.0)
    if has_logit_vague(model, weights, belief):
        return LOGIT_VAGUE
    if not model.single or (family.has_sigma and scale == 1 and not own.varies):  # known errors
        return vague_around(belief, 0.0)
    information = family.expected_information(np.full((1, 1), belief.loc), np.ones(1), scale)
    return vague_around(belief, float(np.fmax(information[0, 0, 0], 1e-300) ** -0.5))
