"""What a belief is worth in observations: its information over that of one of them.

This is the expected local information ratio of Neuenschwander, Weber, Schmidli and O'Hagan (2020),
with an observation's information held at the fit's estimates. For a Beta or a mixture on the log
odds of a probability it follows that probability, so that Beta(a, b) is worth a + b.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.information import location_information
from priorwise.inference.reductions.gaussian_approximation import gaussian_model
from priorwise.model.curves import at_values, reference_values, rows_with, weights_of
from priorwise.model.effects import standard_columns
from priorwise.model.errors import whitening
from priorwise.model.informing import count_rows
from priorwise.model.log_odds import is_level, is_logit
from priorwise.model.model import Model, Site
from priorwise.model.predictors import information_roots, predictor_of_terms, weighted_columns
from priorwise.model.sources import with_own_default
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Floats
from priorwise.priors import Belief
from priorwise.priors.compound import parts_of
from priorwise.priors.leaves import Compound
from priorwise.results.curves import site_draws, typical_values
from priorwise.results.informing import count_triangle
from priorwise.results.pointwise import can_refit, fitted_rows
from priorwise.results.predictor import mean_predictors
from priorwise.results.result import Result

_STEPS = np.sinh(np.linspace(-20, 20, 20_001))  # of a part's width
_OUTERMOST = 1e-4  # of a core, beyond which an observation's information stays as it is there
_NUDGE = 1e-4  # of a curve's parameter, over which a slope is taken


def prior_sample_size(result: Result, key: str, source: int | str | None) -> float:
    """The number of observations like these that tell as much about the key as the belief does."""
    model = with_own_default(result.model, key)
    if model.stream is not None:  # whose coreset has the information of all its rows
        model = on_sample(replace(model, rows=result.posterior.coreset))
    result = replace(result, model=model)
    site = model.sites[result.find_site(key, source)]
    belief = site.belief
    if not belief.shape.proper:
        raise PriorwiseError(
            f"{belief!r} is improper, so it has no expected information and no sample size. "
            "LPTN is robust and proper."
        )
    scales = typical_values(result)
    if (exact := result.posterior.exact) is not None:
        for index in result.draws.learned.values():
            scales[index] = exact.scale(index).ppf(0.5)[0]
    variance, count = _estimate(result, site, scales)
    if (law := model.approximation) is not None:  # as a rule, a row in a cluster tells less
        variance = np.square(_loadings(model, law.equations[:, :-1], site, scales)).sum()
    return float(belief_information(belief, scales[0], _log_odds(result, site)) * count * variance)


def belief_information(belief: Belief, sigma: float, log_odds: float | None = None) -> float:
    """The expected curvature of a proper belief's log density.

    With `log_odds` a compound belief's is E[-(log g)'' u], where u is the variance of an
    observation of a probability, over that at these log odds. That is ∫ (log g)' (g u)'.
    """
    shape, scale = belief.shape, belief.scale * sigma**belief.per_sigma
    if not isinstance(belief, Compound):
        return float(location_information(shape.log_density, shape.kink) / scale**2)
    z = np.unique([part.centre + part.width * _STEPS for part in parts_of(shape)])
    log_g, log_u = shape.log_density(z), np.zeros(len(z))
    if log_odds is not None:
        at = np.clip(belief.loc + scale * z, *belief.core.ppf([_OUTERMOST, 1 - _OUTERMOST]))
        log_u = 2 * (np.logaddexp(at / 2, -at / 2) - np.logaddexp(log_odds / 2, -log_odds / 2))
    return float(np.sum(np.diff(log_g) * np.diff(np.exp(log_g + log_u)) / np.diff(z)) / scale**2)


def _log_odds(result: Result, site: Site) -> float | None:
    """The key's estimate, if it is the log odds of a probability."""
    if not is_logit(result.model, site.weights):
        return None
    if not is_level(replace(result.model, rows=fitted_rows(result)), site.weights):
        return None
    return float(site_draws(result, site).mean())


def _estimate(result: Result, site: Site, scales: Floats) -> tuple[float, float]:
    """The variance of the data's estimate of the key, and the observations that inform it."""
    model = result.model
    reduced = model.rows is None and can_refit(result) and result.design.has_formula
    triangle = result.prepared.triangle if model.history else model.triangle
    triangle = triangle if reduced else None
    if triangle and (count := count_triangle(result, triangle, site.weights)):
        root = triangle.factor[:, :-1] / scales[0]
        return np.square(_loadings(model, root, site, scales)).sum(), count
    rows = fitted_rows(result)
    informing = result.design, model, rows
    eta = mean_predictors(result, rows)
    if model.ancillary:  # they join the one predictor's rows, at the observed information
        working = gaussian_model(model, eta, 0.0, True).rows
        assert working is not None
        roots = information_roots(working, working.size[None, None])

        def joined(values: Floats) -> Floats:
            plain = gaussian_model(at_values(model, values), eta, 0.0, True)
            assert plain.rows is not None
            return net_of_groups(plain, plain.rows, roots, scales)

        loadings = _with_curves(result, joined, site, scales)
        influence = roots[0, 0, : len(rows.size)] * loadings[: len(rows.size)]
        return np.square(loadings).sum(), count_rows(*informing, influence, 0)
    each = model.family.expected_information(eta, rows.size, scales[0])
    roots = information_roots(rows, each)

    def root_at(values: Floats) -> Floats:
        return net_of_groups(model, rows_with(model, rows, values), roots, scales)

    loadings = _with_curves(result, root_at, site, scales)
    # The rows count as they do in the first formula that the key speaks of.
    number, own = model.predictor_of[site.weights != 0].min(), roots.shape[::2]
    by_row = loadings[: np.prod(own)]
    if (matrix := whitening(model, rows, scales)) is not None:
        by_row = matrix.T @ by_row
    influence = np.sum(roots[:, number] * by_row.reshape(own), axis=0)
    return np.square(loadings).sum(), count_rows(*informing, influence, number)


def _with_curves(
    result: Result, root_at: Callable[[Floats], Floats], site: Site, scales: Floats
) -> Floats:
    """`_loadings`, with a column for each learned parameter of a curve: the slope of eta in it."""
    model = result.model
    columns, weights = [root_at(scales)], [weights_of(model, site, scales)]
    for at in np.flatnonzero(~np.isnan(reference_values(model))):
        moved, beta = scales.copy(), np.median(result.posterior.coefficients, axis=(0, 1))
        moved[at] *= 1 - _NUDGE
        columns.append((root_at(moved) - columns[0]) @ beta)
        weights.append((weights_of(model, site, moved) - weights[0]) @ beta)
    root = np.column_stack(columns) if model.curves else columns[0]
    return _loadings(model, root, replace(site, weights=np.hstack(weights)), scales)


def _loadings(model: Model, root: Floats, site: Site, scales: Floats) -> Floats:
    """The shortest u with root' u = w. If root² is the information on β, var(w @ β) = |u|²."""
    smooths = [block for block in model.blocks if block.default and block.scale is not None]
    penalties = [np.eye(root.shape[1])[b.columns] / scales[b.scale] for b in smooths]
    root = np.vstack([root, *penalties])
    lengths = np.linalg.norm(root, axis=0)
    lengths[lengths == 0] = 1
    (basis, triangle), weights = np.linalg.qr(root / lengths), site.weights / lengths
    u = np.linalg.lstsq(triangle.T, weights, rcond=1e-11)[0]
    if np.linalg.norm(triangle.T @ u - weights) > 1e-6 * np.linalg.norm(weights):
        raise PriorwiseError(
            f"No number of rows like these could estimate {site.key}, so the belief cannot be "
            "counted in observations. Drop the columns that are collinear with it."
        )
    return basis @ u


def net_of_groups(model: Model, rows: Rows, roots: Floats, scales: Floats) -> Floats:
    """The weighted columns, less what the group effects can take from them."""
    root, matrix = weighted_columns(model, rows, roots), whitening(model, rows, scales)
    root = root if matrix is None else matrix @ root
    if not model.groups:
        return root
    from scipy import sparse
    from scipy.sparse.linalg import splu

    parts, terms = [], zip(model.groups, rows.all_groups, predictor_of_terms(rows), strict=True)
    for (group, members, number), own in zip(
        terms, standard_columns(model, rows, scales), strict=True
    ):
        values = (own * roots[:, number]).ravel()
        places = np.arange(len(root)), np.tile(members.level, len(roots))
        parts.append(sparse.csc_array((values, places), shape=(len(root), len(group.levels))))
    effects = sparse.hstack(parts, "csc")
    effects = effects if matrix is None else matrix @ effects
    precision = sparse.csc_array(effects.T @ effects + sparse.eye_array(effects.shape[1]))
    taken = splu(precision, "MMD_AT_PLUS_A").solve(effects.T @ root)
    return np.vstack([root - effects @ taken, taken])
