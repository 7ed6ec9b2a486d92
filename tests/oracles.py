"""Posteriors by brute force, for one or two coefficients and a scale.

    oracle = quadrature(data, ["Intercept", "x"], {"x": pw.LPTN(0, 0.1)}, family="student")
    assert_matches(fit.draws, oracle)

Nothing here runs priorwise's code. Priors and families are read for their class's name and their
arguments; the densities come from scipy.stats and from Gagnon's formulas.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations
from types import SimpleNamespace

import numpy as np
from scipy import optimize, special, stats

LEVELS = (0.025, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.975)
LIMIT = 4.5  # standard errors
WITH_SIGMA = ("gaussian", "student", "laplace", "lptn")
_MOST_POINTS = 1000


@dataclass(frozen=True)
class Marginal:
    """One parameter's posterior, as masses on a grid that is a smooth map of an even one."""

    values: np.ndarray
    mass: np.ndarray

    @property
    def mean(self):
        return self.mass @ self.values

    @property
    def sd(self):
        return np.sqrt(self.mass @ (self.values - self.mean) ** 2)

    @property
    def below(self):
        """The distribution function at each value, by the corrected trapezoid rule."""
        return np.cumsum(self.mass) - self.mass / 2 - np.gradient(self.mass) / 12

    @property
    def resolved(self):
        """Whether no node is heavy, and one lies near each of the outermost levels."""
        gaps = np.abs(self.below[:, None] - [LEVELS[0], LEVELS[-1]]).min(axis=0)
        return self.mass.max() < 0.3 and gaps.max() < 0.02


@cache
def _log_peak(df):
    return stats.t.logpdf(0, df)


@cache
def _kink_and_power(rho):
    tau = stats.norm.ppf((1 + rho) / 2)
    return tau, 1 + 2 * stats.norm.pdf(tau) * tau * np.log(tau) / (1 - rho)


def log_standard(kind, z, options):
    """log g(z) for a belief or an error law."""
    if kind in ("normal", "gaussian"):
        return _log_peak(np.inf) - z * z / 2
    if kind == "student":
        df = getattr(options, "df", 4)
        return _log_peak(df) - (df + 1) / 2 * np.log1p(z * z / df)
    if kind == "laplace":
        return -np.abs(z) - np.log(2)
    tau, theta = _kink_and_power(getattr(options, "rho", 0.95))
    core = -0.5 * np.minimum(z * z, tau * tau) - 0.5 * np.log(2 * np.pi)
    if kind == "ctn":
        return core
    assert kind == "lptn", kind
    far = np.log(np.maximum(np.abs(z), tau))
    return core + np.log(tau) - far + theta * np.log(np.log(tau) / far)


def log_rows(family, y, eta, scale=1.0, size=1.0):
    """Each row's log density, for a family's name or object."""
    name = getattr(family, "name", family)
    if name in WITH_SIGMA:
        width = scale / np.sqrt(size)
        return log_standard(name, (y - eta) / width, family) - np.log(width)
    if name == "binomial":
        laws = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
        law = laws[getattr(family, "link_name", "logit")]
        eta = np.clip(eta, -600, 600)
        return np.log(special.comb(size, y)) + y * law.logcdf(eta) + (size - y) * law.logsf(eta)
    mean, shape = np.exp(np.clip(eta, -300, 300)), size / scale**2
    if name == "beta":
        return stats.beta.logpdf(y, shape * mean / (1 + mean), shape / (1 + mean))
    if name == "poisson":
        return stats.poisson.logpmf(y, mean)
    if name == "gamma":
        return stats.gamma.logpdf(y, shape, scale=mean / shape)
    return stats.nbinom.logpmf(y, shape, shape / (shape + mean))


def _log_belief(belief, value, sigma):
    kind = type(belief).__name__.lower()
    if kind == "mixture":
        pairs = zip(belief.weights, belief.beliefs, strict=True)
        return np.logaddexp.reduce(
            [np.log(w) + _log_belief(b, value, sigma) for w, b in pairs if w]
        )
    if kind == "beta":
        kernel = belief.a * value - (belief.a + belief.b) * np.logaddexp(0, value)
        return kernel - special.betaln(belief.a, belief.b)
    width = belief.scale * (sigma if belief.per_sigma else 1)
    if kind == "robustmixture":
        wide = width * (belief.wide_scale / belief.scale if belief.wide_scale else 10)
        narrow, wide = (stats.norm.logpdf(value, belief.loc, s) for s in (width, wide))
        return np.logaddexp(np.log(belief.weight) + narrow, np.log1p(-belief.weight) + wide)
    trace = np.log(sigma) * belief.correct_trace
    return log_standard(kind, (value - belief.loc) / width, belief) - np.log(width) + trace


def _parts(belief):
    inner = getattr(belief, "beliefs", None)
    return [part for each in inner for part in _parts(each)] if inner else [belief]


def log_spread(prior, scale):
    """The log density of the scale's logarithm. None stands for p(scale) ∝ 1/scale."""
    kind = type(prior).__name__
    if kind == "InverseGamma":
        return stats.invgamma.logpdf(scale**2, prior.shape, scale=prior.scale) + 2 * np.log(scale)
    if kind.startswith("Half"):
        df = {"HalfNormal": np.inf, "HalfCauchy": 1}.get(kind) or prior.df
        law = "normal" if df == np.inf else "student"
        return log_standard(law, scale / prior.scale, SimpleNamespace(df=df)) + np.log(scale)
    if kind == "Lomax":
        return np.log(scale) - (prior.shape + 1) * np.log1p(scale / prior.scale)
    assert kind in ("NoneType", "Flat") or not prior.joint
    return np.log(scale) * (kind == "Flat")


def _grid(centres, widths, reach, points):
    """Nodes and weights, even in u(t) = Σ asinh((t - centre)/width). Centres are (..., count)."""
    centres, widths = np.asarray(centres, float)[..., None, :], np.asarray(widths)

    def stretch(t):
        return np.arcsinh((t[..., None] - centres) / widths).sum(axis=-1)

    low, high = centres.min(axis=-1) - reach, centres.max(axis=-1) + reach
    step = (stretch(high) - stretch(low)) / (points - 1)
    even = stretch(low) + step * np.arange(points)
    for _ in range(int(np.log2((high - low).max() / widths.min())) + 14):
        middle = (low + high) / 2
        short = stretch(middle) < even
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return middle, step / (1 / np.hypot(middle[..., None] - centres, widths)).sum(axis=-1)


def _plane(centre, precision, lines, outer, points):
    """Coefficients (outer, inner, 2) and weights, dense near each line w @ β = loc ± width."""
    inner, error = 1 - outer, np.sqrt(np.diag(np.linalg.inv(precision)))
    own = precision[inner] / precision[inner, inner]
    lines = [(own, own @ centre, precision[inner, inner] ** -0.5), *lines]
    crossings = {(centre[outer], error[outer])}
    for pair in combinations(lines, 2):
        weights, locs, widths = map(np.array, zip(*pair, strict=True))
        if abs(np.linalg.det(weights)) > 1e-9:
            row = np.linalg.inv(weights)[outer]
            crossings.add((round(row @ locs, 10), round(np.linalg.norm(row * widths), 10)))
    first, first_weight = _grid(*zip(*crossings, strict=True), 300 * error[outer], points)
    lines = [line for line in lines if line[0][inner]]
    centres = np.transpose([(loc - w[outer] * first) / w[inner] for w, loc, _ in lines])
    widths = [width / abs(w[inner]) for w, _, width in lines]
    second, second_weight = _grid(centres, widths, 300 * error[inner], points)
    pair = np.broadcast_arrays(first[:, None], second)
    return np.stack(pair[:: 1 - 2 * outer], axis=-1), first_weight[:, None] * second_weight


def _rough_fit(x, y, offset, size, family):
    """A centre, a precision and a scale that are good enough to lay grids by."""
    name = getattr(family, "name", family)
    if name in WITH_SIGMA:
        centre = np.linalg.lstsq(x, y - offset)[0]
        scale = np.sqrt(np.mean(size * (y - offset - x @ centre) ** 2))
        return centre, (x.T * size) @ x / scale**2, scale

    def loss(beta):
        return 0.01 * beta @ beta - log_rows(family, y, x @ beta + offset, 0.5, size).sum()

    centre = optimize.minimize(loss, np.zeros(x.shape[1]), method="Powell").x
    return centre, (x.T * size) @ x * {"binomial": 0.2, "poisson": y.mean()}.get(name, 2), 0.5


def quadrature(data, names, priors=None, *, points=200, **options):
    """A `Marginal` for each coefficient, and for "sigma" or "dispersion" if that is unknown.

    `data` has the column y and the columns in `names`, but for "Intercept". A key of `priors` is
    a name or a sum such as "a - 2*b"; its value is a belief or a list of them. Other coefficients
    are flat. `sigma` is a number or a prior, on the dispersion too. `size` holds trials or
    variance weights. The grids start with `points` nodes. Until they are fine enough they get
    more, and gather where they were too coarse.
    """
    foci, further = [], 0
    while points <= _MOST_POINTS:
        found, log_totals = _integrate(data, names, priors, points, foci, further, **options)
        if not further and "sigma" in found and found["sigma"].mass[[0, -1]].max() >= 1e-4:
            further = 2  # far priors can inflate sigma a hundredfold
        elif all(marginal.resolved for marginal in found.values()) and np.ptp(log_totals) < 0.003:
            for label, marginal in found.items():
                assert marginal.mass[[0, -1]].max() < 1e-4, f"the grid of {label} is too short"
            return found
        points = points * 3 // 2
        for weights, marginal in zip(np.eye(len(names)), found.values(), strict=False):
            if not marginal.resolved:
                at = marginal.mass.argmax()
                foci.append((weights, marginal.values[at], np.gradient(marginal.values)[at] / 4))
    raise AssertionError("the finest grid is too coarse")


def _integrate(
    data, names, priors, points, foci, further, family="gaussian", sigma=None, offset=0.0, size=1.0
):
    """The marginals, and the log of the whole integral in each order of integration."""
    name, y = getattr(family, "name", family), np.asarray(data["y"], float)
    x = np.column_stack([np.ones(len(y)) if n == "Intercept" else data[n] for n in names])
    offset, size = np.asarray(offset, float), np.asarray(size, float)
    beliefs = [
        (eval(key, dict(zip(names, np.eye(len(names)), strict=True))), belief)
        for key, sources in (priors or {}).items()
        for belief in (sources if isinstance(sources, list) else [sources])
        if type(belief).__name__ != "Flat"
    ]
    centre, precision, rough = _rough_fit(x, y, offset, size, family)
    if name in ("binomial", "poisson") or np.isscalar(sigma):
        scales, log_prior = np.array([sigma or 1.0]), np.zeros(1)
    else:
        reach, count = (4, points // 3) if name in WITH_SIGMA else (11, points // 2)
        logs, weight = _grid([np.log(rough)], [len(y) ** -0.5], reach + further, count)
        scales, log_prior = np.exp(logs), np.log(weight) + log_spread(sigma, np.exp(logs))

    root = np.linalg.qr(np.column_stack([x, y - offset]) * np.sqrt(size)[..., None], mode="r")

    def log_posterior(beta):
        eta = None if name == "gaussian" else beta @ x.T + offset
        squares = np.sum((root[:, -1] - beta @ root[:, :-1].T) ** 2, axis=-1)
        fixed = sum(_log_belief(b, beta @ w, 1.0) for w, b in beliefs if not b.per_sigma)
        for scale, prior in zip(scales, log_prior, strict=True):
            if name == "gaussian":
                rows = -len(y) * np.log(scale) - squares / (2 * scale**2)
            else:
                rows = log_rows(family, y, eta, scale, size).sum(axis=-1)
            scaled = sum(_log_belief(b, beta @ w, scale) for w, b in beliefs if b.per_sigma)
            yield rows + fixed + scaled + prior

    parts = [(w, part) for w, belief in beliefs for part in _parts(belief)]
    lines = [(w, b.loc, b.scale * (rough if b.per_sigma else 1)) for w, b in parts] + foci
    found, log_totals = {}, []
    for outer, label in enumerate(names):
        if len(names) == 1:
            error = precision[0, 0] ** -0.5
            spots = [(centre[0], error), *((loc / w[0], s / abs(w[0])) for w, loc, s in lines)]
            nodes, weight = _grid(*zip(*spots, strict=True), 300 * error, 10 * points)
            beta, weight = nodes[:, None, None], weight[:, None]
        else:
            beta, weight = _plane(centre, precision, lines, outer, points)
        log_mass = np.array(list(log_posterior(beta)))
        mass = (np.exp(log_mass - log_mass.max()) * weight).sum(axis=-1)
        log_totals.append(log_mass.max() + np.log(mass.sum()))
        mass /= mass.sum()
        found[label] = Marginal(beta[:, 0, outer], mass.sum(axis=0))
    if len(scales) > 1:
        found["sigma" if name in WITH_SIGMA else "dispersion"] = Marginal(scales, mass.sum(axis=1))
    return found, log_totals


def misses(draws, oracle, efficiency=0.2):
    """For each parameter, the worst miss of its mean or its quantiles, in standard errors.

    The errors assume that this share of the draws is effective, so slow mixing counts as a miss.
    """
    worst = {}
    for name, known in oracle.items():
        values, below = np.ravel(draws[name]), known.below
        at = np.abs(below[:, None] - LEVELS).argmin(axis=0)
        share = (values[:, None] <= known.values[at]).mean(axis=0)
        gaps = (share - below[at]) / np.sqrt(below[at] * (1 - below[at]))
        gap = np.abs([*gaps, (values.mean() - known.mean) / known.sd]).max()
        worst[name] = float(np.nan_to_num(gap, nan=np.inf) * np.sqrt(efficiency * len(values)))
    return worst


def assert_matches(draws, oracle, efficiency=0.2):
    """Fail unless `draws[name]` agrees with each of the oracle's marginals."""
    worst = misses(draws, oracle, efficiency)
    assert max(worst.values()) < LIMIT, f"misses in standard errors: {worst}"
