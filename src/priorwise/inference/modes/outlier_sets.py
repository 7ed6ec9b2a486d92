"""Sets of rows that heavy-tailed errors may call outliers together (Box and Tiao 1968).

With few rows to a coefficient, leaving one out moves the fit and shrinks sigma, so that others
become outliers. Many sets may then each be a mode. A beam search adds, removes and exchanges rows
(Hawkins 1994), and weighs each set by Laplace's method at the normal fit to the rest:

    log mass = Σ log g(z) - rows × log sigma + log prior(γ) - ½ log |precision|
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorwise.families.starts import Start
from priorwise.inference.modes.ascent import Peaks
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Booleans, Floats

_ROUNDS, _BEAM = 6, 6  # and the sets whose neighbours are weighed in each
_WORK = 1e7  # multiplications in a round, for which the beam narrows
_OUTLYING = 3.5  # the |z| from which a row counts as left out
_DEPTH = 7.0  # nats below the best set, within which one is a start


class _Fits(NamedTuple):
    """One entry for each set."""

    outliers: Booleans
    mass: Floats  # in logarithms
    eta: Floats
    log_sigma: Floats
    stable: Booleans  # whether just those rows are outlying in the fit


def outlier_starts(problem: Problem, peaks: list[Peaks], most: int) -> list[Start]:
    """The heaviest sets that are not those of the peaks, of which the first is the best."""
    thetas = np.array([peak.theta[0] for peak in peaks])
    eta, log_sigma = problem.predictors(thetas)[:, 0], thetas[:, problem.target.sigma]
    known = np.unique(np.abs(_residuals(problem, eta, log_sigma)) > _OUTLYING, axis=0)
    fits, seen = _fit(problem, peaks[0], known), {each.tobytes() for each in known}
    opened, (count, width) = list[int](), problem.target.columns.T.shape
    beam = int(np.clip(_WORK / (4 * count**2 * width**2), 1, _BEAM))
    for _ in range(_ROUNDS):
        order = np.argsort(-fits.mass)[: np.sum(fits.mass > fits.mass.max() - _DEPTH)]
        parents = order[~np.isin(order, opened)][:beam].tolist()
        found = {new.tobytes(): new for at in parents for new in _neighbours(fits.outliers[at])}
        if not (fresh := [new for label, new in found.items() if label not in seen]):
            break
        opened, seen = opened + parents, seen.union(found)
        both = zip(fits, _fit(problem, peaks[0], np.array(fresh)), strict=True)
        fits = _Fits._make(map(np.concatenate, both))
    wanted = fits.stable & (fits.mass > fits.mass.max() - _DEPTH)
    wanted[: len(known)] = False
    best = np.flatnonzero(wanted)[np.argsort(-fits.mass[wanted])][:most]
    return [Start(fits.eta[at, None], float(fits.log_sigma[at])) for at in best]


def _neighbours(outliers: Booleans) -> Booleans:
    """The sets with one row more, one fewer, or one in exchange for another."""
    single = np.eye(len(outliers), dtype=bool)
    fewer = np.vstack([outliers, outliers & ~single[outliers]])
    return np.vstack([fewer, *(fewer[:, None] | single[~outliers])])


def _residuals(problem: Problem, eta: Floats, log_sigma: Floats) -> Floats:
    rows = problem.model.rows
    assert rows is not None
    return (rows.response - eta) * np.sqrt(rows.size) * np.exp(-log_sigma[:, None])


def _fit(problem: Problem, best: Peaks, outliers: Booleans) -> _Fits:
    """The priors are the best peak's normal components."""
    target, rows, theta = problem.target, problem.model.rows, best.theta[0]
    assert rows is not None
    count, sites = len(rows.size), target.sites
    own = target.components[np.minimum(best.component[0, :-1], sites["last"] - 1)]
    stretch = np.exp(-theta[sites["sigma"]] - theta[sites["owner"]])
    root = np.append(
        np.sqrt(rows.size) / np.exp(theta[target.sigma]), own["precision"] ** 0.5 * stretch
    )
    basis = np.linalg.qr(np.vstack([target.columns.T, problem.site_weights]) * root[:, None])[0]
    values = np.append(
        rows.response - target.offset[0], sites["location"] + own["centre"] / stretch
    )
    kept, weights = rows.frequency * ~outliers, np.ones((len(outliers), len(root)))
    learned = target.sigma < problem.free
    lowest = target.scales["floor"][target.scales["place"] == target.sigma].max(initial=-np.inf)
    shift = np.zeros(len(outliers))  # of log sigma, from the peak's
    for _ in range(1 + learned):
        weights[:, :count] = (kept + 1e-9) * np.exp(-2 * shift[:, None])
        weighted = basis.T * weights[:, None]
        precision = weighted @ basis + 1e-12 * np.eye(basis.shape[1])
        solved = np.linalg.solve(precision, weighted)
        errors = values * root - solved @ (values * root) @ basis.T
        volume = np.linalg.slogdet(precision)[1]
        if learned:
            used = np.einsum("kji,ij->k", solved[..., :count], basis[:count])
            squares = np.sum(kept * errors[:, :count] ** 2, axis=1) + 1e-12
            new = 0.5 * np.log(squares / np.fmax(kept.sum(axis=1) - used, 1))
            new = np.fmax(new, lowest - theta[target.sigma])
            volume, shift = volume - 2 * used * (new - shift), new
    z = np.abs(errors[:, :count]) * np.exp(-shift[:, None])
    far = np.fmax(z, _OUTLYING * outliers)  # or a row that fits could be left out for nothing
    density = problem.model.family.evaluate(far, np.zeros(count), np.ones(count), 0 * shift)[0]
    mass = (density - shift[:, None]) @ rows.frequency
    mass -= 0.5 * (volume + np.sum(errors[:, count:] ** 2, axis=1))
    stable = np.all((z > _OUTLYING) == outliers, axis=1)
    eta = rows.response - errors[:, :count] / root[:count]
    return _Fits(outliers, mass, eta, theta[target.sigma] + shift, stable)
