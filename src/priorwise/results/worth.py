"""What a belief is worth in rows: its information over that of one average row.

This is the expected local information ratio of Neuenschwander, Weber, Schmidli and O'Hagan (2020),
with a row's information held at the fit's estimates.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import mean_predictor
from priorwise.results.result import Result


def prior_sample_size(result: Result, key: str, source: int | str | None) -> float:
    """The number of rows like these that tell as much about the key as the belief does."""
    model = result.model
    site = model.sites[result.find_site(key, source)]
    belief = site.belief
    if not belief.shape.proper:
        raise PriorwiseError(
            f"{belief!r} is improper, so it has no expected information and no sample size. "
            "LPTN is robust and proper."
        )
    scales = np.median(result.posterior.scales, axis=(0, 1))
    if (exact := result.posterior.exact) is not None:
        for index in result.draws.learned.values():
            scales[index] = exact.scale(index).ppf(0.5)[0]
    root, count = _information_root(result, scales)
    # The data's variance for w @ β is |u|², for the shortest u with root' u = w.
    lengths = np.linalg.norm(root, axis=0)
    lengths[lengths == 0] = 1
    transposed, weights = np.transpose(np.linalg.qr(root / lengths, "r")), site.weights / lengths
    u = np.linalg.lstsq(transposed, weights, rcond=1e-11)[0]
    if np.linalg.norm(transposed @ u - weights) > 1e-6 * np.linalg.norm(weights):
        raise PriorwiseError(
            f"No number of rows like these could estimate {site.key}, so the belief cannot be "
            "counted in rows. Drop the columns that are collinear with it."
        )
    scale = belief.scale * scales[0] ** belief.per_sigma
    information = location_information(belief.shape.log_density, belief.shape.kink) / scale**2
    return float(information * count * (u @ u))


def location_information(log_density: Callable[[Floats], Floats], kink: float = 1.0) -> float:
    """E[-(log g)''] for a symmetric g, as 4 ∫ (√g)'², which counts the curvature in a kink too."""
    z = kink * np.append(0, np.geomspace(1e-6, 1e9, 150_001))  # with a node on the kink
    return float(8 * np.sum(np.diff(np.exp(log_density(z) / 2)) ** 2 / np.diff(z)))


def _information_root(result: Result, scales: Floats) -> tuple[Floats, float]:
    """A matrix whose square is the data's information on the coefficients, and the rows' count."""
    model = result.model
    if model.triangle is not None and not model.groups:
        root, count = model.triangle.factor[:, :-1] / scales[0], model.triangle.count
    else:
        rows = fitted_rows(result)
        each = _row_information(model.family, rows, mean_predictor(result, rows), scales[0])
        root = _net_of_groups(model, rows, np.sqrt(rows.frequency * each), scales)
        count = rows.frequency.sum()
    smooths = [block for block in model.blocks if block.default and block.scale is not None]
    penalties = [np.eye(len(model.names))[b.columns] / scales[b.scale] for b in smooths]
    return np.vstack([root, *penalties]), count


def _row_information(family: Family, rows: Rows, eta: Floats, scale: float) -> Floats:
    """Fisher's information on each row's eta."""
    if family.location_scale:

        def log_error(z: Floats) -> Floats:
            return family.log_likelihood(z[None], 0 * z, np.ones(len(z)), np.ones(1))[0]

        return location_information(log_error) * rows.size / scale**2
    # The curvature is linear in the response, so its mean is its value at the mean response.
    expected, step = family.mean(eta) * rows.size**family.has_trials, 1e-3
    around = eta + step * np.array([[-1.0], [0.0], [1.0]])
    levels = family.log_likelihood(around, expected, rows.size, np.full(3, scale))
    return np.fmax(-np.diff(levels, 2, axis=0)[0] / step**2, 0)


def _net_of_groups(model: Model, rows: Rows, weight: Floats, scales: Floats) -> Floats:
    """The weighted columns, less what the group effects can take from them."""
    root = rows.matrix * weight[:, None]
    if not model.groups:
        return root
    from scipy import sparse
    from scipy.sparse.linalg import splu

    parts = [
        sparse.csc_array(
            (members.value * weight * scales[group.scale], (np.arange(len(root)), members.level)),
            shape=(len(root), len(group.levels)),
        )
        for group, members in zip(model.groups, rows.groups, strict=True)
    ]
    effects = sparse.hstack(parts, "csc")
    precision = sparse.csc_array(effects.T @ effects + sparse.eye_array(effects.shape[1]))
    taken = splu(precision, "MMD_AT_PLUS_A").solve(effects.T @ root)
    return np.vstack([root - effects @ taken, taken])
