"""Posteriors with curves by brute force: a grid over the curves, with nothing of the sampler's."""

import itertools

import numpy as np
from scipy import signal, special, stats

from tests.oracles import Marginal, log_rows, log_standard

HALF = 4.4, 0.7  # the LogNormal prior on every half
WIDE = 60.0  # the sd of every coefficient's Normal prior


def response(x, decay, half):
    """(grid, rows) of saturate(adstock(x)), for x (series, weeks)."""
    decays, which = np.unique(decay, return_inverse=True)
    stock = np.array([signal.lfilter([1 - d], [1, -d], x).ravel() for d in decays])[which]
    return stock / (stock + np.reshape(half, (-1, 1)))


def lift(x, low, high, decay, half):
    """The weight of at(x=high) - at(x=low)."""
    ends = [response(0 * x[:1] + level, decay, half).mean(axis=1) for level in (low, high)]
    return ends[1] - ends[0]


def axis(name, low, high, points):
    """A parameter's values on an even grid of its logarithm or logit, and its log prior masses."""
    even = np.linspace(low, high, points)
    if name.startswith("half"):
        return np.exp(even), stats.norm.logpdf(even, *HALF) + np.log(even[1] - even[0])
    share = special.expit(even)  # uniform, and so is ar on (-1, 1)
    masses = np.log(share * (1 - share) * (even[1] - even[0]))
    return 2 * share - 1 if name == "ar" else share, masses


class Grid:
    """Every combination of the named parameters."""

    def __init__(self, points):
        self.axes = {name: axis(name, *span) for name, span in points.items()}
        values, priors = zip(*self.axes.values(), strict=True)
        self.at = dict(zip(points, map(np.ravel, np.meshgrid(*values, indexing="ij")), strict=True))
        self.log_prior = sum(np.meshgrid(*priors, indexing="ij")).ravel()

    def marginals(self, log_mass):
        mass = special.softmax(log_mass + self.log_prior)
        found = {
            name: Marginal(values, np.bincount(np.searchsorted(values, self.at[name]), mass))
            for name, (values, _) in self.axes.items()
        }
        assert max(each.mass[[0, -1]].max() for each in found.values()) < 5e-4, "widen the grid"
        return found


def normal_errors(grid, y, columns, covariance, tests=(), sds=None, positive=None):
    """The marginals, the last coefficient's mean, each pattern's share, and the log evidence.

    `tests` are (the last column's weight, a RobustMixture). `covariance` takes `ar`. The last
    coefficient may be kept `positive`.
    """
    size = len(grid.log_prior)
    table = np.stack([np.broadcast_to(x, (size, len(y))) for x in (*columns, y)], axis=2)
    ars, level = grid.at.get("ar", np.zeros(size)), np.zeros(size)
    for ar in np.unique(ars):
        root = np.linalg.cholesky(covariance(ar))
        table[ars == ar] = np.linalg.inv(root) @ table[ars == ar]
        level[ars == ar] = -np.log(np.sqrt(2 * np.pi) * np.diag(root)).sum()
    sds = np.array(sds or [WIDE] * len(columns))
    gram, masses, means = table.mT @ table + np.diag([*sds**-2.0, 0]), [], []
    for pattern in itertools.product([True, False], repeat=len(tests)):
        own, mass = gram.copy(), level - np.log(sds).sum()
        for kept, (weight, belief) in zip(pattern, tests, strict=True):
            scale = belief.scale if kept else belief.wide_scale
            row = np.column_stack([weight, np.full(size, belief.loc)]) / scale
            own[:, -2:, -2:] += row[:, :, None] * row[:, None]
            mass += np.log((belief.weight if kept else 1 - belief.weight) / scale)
        lower = np.linalg.cholesky(own)
        pivots, z = np.linalg.diagonal(lower), lower[:, -1, -2]
        mass -= np.log(pivots[:, :-1]).sum(axis=1) + pivots[:, -1] ** 2 / 2
        if positive:
            mass += special.log_ndtr(z) + np.log(2)
            z = z + np.exp(stats.norm.logpdf(z) - special.log_ndtr(z))
        masses.append(mass)
        means.append(z / pivots[:, -2])
    joint = np.array(masses) + grid.log_prior
    shares = special.softmax(joint)
    found = grid.marginals(special.logsumexp(masses, axis=0))
    return found, np.sum(shares * means), shares.sum(axis=1), special.logsumexp(joint)


def emax(family, dose, y, size, low, high, belief, levels):
    """For a + b saturate(dose), with an LPTN belief on at(dose=high) - at(dose=low).

    The grid in b is one of that difference, and is finest at the belief. `levels` bound a.
    """
    grid = Grid({"half(dose)": (1, 7.5, 45)})
    steps = np.linspace(-1, 1, 161) * np.arcsinh(2.5 / belief.scale)
    gaps, levels = belief.loc + belief.scale * np.sinh(steps), np.linspace(*levels, 60)[:, None]
    log_gap = log_standard("lptn", np.sinh(steps), belief) + np.log(np.cosh(steps))
    masses = []
    for half in grid.at["half(dose)"]:
        weight = high / (high + half) - low / (low + half)
        eta = levels[..., None] + np.outer(gaps / weight, dose / (dose + half))
        rows = log_rows(family, y, eta, size=size).sum(axis=2)
        priors = stats.norm.logpdf(levels, 0, 2) + stats.norm.logpdf(gaps / weight, 0, 4)
        masses.append(special.logsumexp(rows + priors + log_gap) - np.log(weight))
    return grid.marginals(np.array(masses))
