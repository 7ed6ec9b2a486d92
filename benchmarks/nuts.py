"""The main peer: nutpie on PyMC, with each model written as an expert would write it.

Coefficients are whitened by the Cholesky factor of X'X, a Gaussian likelihood is reduced to
sufficient statistics, constant matrices are multiplied out, and priors are vectorised.
"""

import time
from collections import defaultdict

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg, special

from benchmarks.target import Law, Run, Target

WARM_UP = 1000


def _log_shape(z, kind: str, arguments: dict):
    """log g(z), up to a constant."""
    if kind in ("Normal", "Gaussian"):
        return -0.5 * z**2
    if kind == "Laplace":
        return -pt.abs(z)
    if kind == "Student":
        return -(arguments["df"] + 1) / 2 * pt.log1p(z**2 / arguments["df"])
    kink = special.ndtri((1 + arguments["rho"]) / 2)
    core = -0.5 * pt.minimum(z**2, kink**2)
    if kind == "CTN":
        return core
    density = np.exp(-(kink**2) / 2) / np.sqrt(2 * np.pi)
    theta = 1 + 2 * density * kink * np.log(kink) / (1 - arguments["rho"])
    log_z = pt.log(pt.maximum(pt.abs(z), kink))
    return core - log_z - theta * pt.log(log_z)


def scale_of(name: str, law: Law | float):
    if np.isscalar(law):
        return pt.constant(float(law))
    log_scale = pm.Flat(f"log_{name}")
    scale, given = pt.exp(log_scale), law.arguments
    if law.kind == "InverseGamma":
        pm.Potential(f"{name}_prior", -2 * given["shape"] * log_scale - given["scale"] / scale**2)
    elif law.kind != "Jeffreys":
        kind = {"HalfNormal": "Normal", "HalfCauchy": "Student", "HalfStudent": "Student"}[law.kind]
        density = _log_shape(scale / given["scale"], kind, {"df": 1} | given)
        pm.Potential(f"{name}_prior", log_scale + density)
    return scale


class Coefficients:
    """β = centre + transform @ values, where the values are whitened, or else non-centred."""

    def __init__(self, target: Target, sigma, centred: bool) -> None:
        width = target.matrix.shape[1]
        ridge = np.zeros(width)
        for penalty in target.penalties:
            ridge[penalty.columns] = 1
        white = np.flatnonzero(centred | (ridge == 0))
        x = target.matrix[:, white]
        self.root = linalg.cholesky(x.T @ x + np.diag(ridge[white]))
        self.centre, self.transform = np.zeros(width), np.zeros((width, width))
        self.transform[white, : len(white)] = linalg.inv(self.root)
        if target.family.kind not in ("Binomial", "Poisson"):
            net = target.response - target.offset
            self.centre[white] = linalg.cho_solve((self.root, False), x.T @ net)
        self.values = self.white = pm.Flat("white", shape=len(white))
        used = len(white)
        for number, penalty in enumerate(target.penalties):
            count, shape = len(penalty.columns), penalty.shape.removesuffix("Shape")
            scale = scale_of(f"scale{number}", penalty.scale) * (sigma if penalty.per_sigma else 1)
            if centred:
                z = self.times(np.eye(width)[penalty.columns] * penalty.root[:, None]) / scale
                density = _log_shape(z, shape, {}).sum() - count * pt.log(scale)
                pm.Potential(f"penalty{number}", density)
                continue
            part = scale * pm.Normal(f"standard{number}", shape=count)
            if shape == "Horseshoe":
                part *= pm.HalfCauchy(f"local{number}", 1, shape=count)
            self.transform[penalty.columns, used + np.arange(count)] = 1 / penalty.root
            self.values, used = pt.concatenate([self.values, part]), used + count

    def times(self, matrix: np.ndarray, shift: np.ndarray | float = 0.0):
        """matrix @ β + shift."""
        return pt.dot(matrix @ self.transform, self.values) + (matrix @ self.centre + shift)


class _Ordinal(Coefficients):
    """Whitened slopes; then the cutpoints at the column means, as the first and log gaps."""

    def __init__(self, target: Target) -> None:
        (count, width), mean = target.matrix.shape, target.matrix.mean(axis=0)
        shares = np.bincount(target.response.astype(int)).cumsum()[:-1] / count
        start, x = special.logit(shares), target.matrix - mean
        self.centre, self.transform = np.zeros(len(target.names)), np.eye(len(target.names))
        self.transform[:width, :width] = linalg.inv(linalg.cholesky(x.T @ x))
        self.transform[width:, :width] = mean @ self.transform[:width, :width]
        self.white, steps = pm.Flat("white", shape=width), pm.Flat("steps", shape=len(start))
        self.gaps = np.diff(start) * pt.exp(steps[1:])
        self.cuts = pt.cumsum(pt.concatenate([start[0] + steps[:1], self.gaps]))
        self.values = pt.concatenate([self.white, self.cuts])
        pm.Potential("jacobian", steps[1:].sum())

    def log_likelihood(self, target: Target):
        """Level by level, with one exponential and one logarithm for a row."""
        x = target.matrix - target.matrix.mean(axis=0)
        x, last = x @ self.transform[: x.shape[1], : x.shape[1]], int(target.response.max())
        counts = np.bincount(target.response.astype(int))
        total = pt.sum(counts[1:-1] * pt.log1mexp(-self.gaps))
        for level in range(last + 1):
            odds = pt.exp(pt.dot(x[target.response == level], self.white))
            upper = 1 + odds * pt.exp(-self.cuts[level]) if level < last else 1
            lower = 1 + pt.exp(self.cuts[level - 1]) / odds if level else 1
            total -= pt.log(upper * lower).sum()
        return total


def _log_likelihood(target: Target, beta: Coefficients, sigma):
    x, y, kind = target.matrix, target.response, target.family.kind
    if kind == "Ordinal":
        return beta.log_likelihood(target)
    if kind == "Gaussian":
        net = y - target.offset
        if target.penalties:
            factor = np.linalg.qr(np.column_stack([x, net]), "r")
            squares = pt.sum(beta.times(factor[:, :-1], -factor[:, -1]) ** 2)
        else:
            squares = np.sum((net - x @ beta.centre) ** 2) + pt.sum(beta.white**2)
        return -len(y) * pt.log(sigma) - squares / (2 * sigma**2)
    eta = beta.times(x, target.offset)
    if kind == "Binomial":
        return -pt.softplus((1 - 2 * y) * eta).sum()
    if kind == "Poisson":
        return pt.sum(y * eta - pt.exp(eta))
    return _log_shape((y - eta) / sigma, *target.family).sum() - len(y) * pt.log(sigma)


def log_beliefs(target: Target, beta: Coefficients, sigma):
    alike, total = defaultdict(list), pt.constant(0.0)
    for weights, (kind, given) in target.beliefs:
        form = (kind, *(given.get(key) for key in ("df", "rho", "per_sigma", "correct_trace")))
        alike[form].append(np.append(weights, -given["loc"]) / given["scale"])
    for (kind, df, rho, per_sigma, correct_trace), rows in alike.items():
        z = beta.times(np.array(rows)[:, :-1], np.array(rows)[:, -1])
        total += _log_shape(z / sigma if per_sigma else z, kind, {"df": df, "rho": rho}).sum()
        if per_sigma and not correct_trace:
            total -= len(rows) * pt.log(sigma)
    return total


def _finished(sampler) -> bool:
    try:
        return sampler.is_finished
    except TimeoutError:  # how nutpie 0.16 says no
        return False


def run(model, draws: int, seed: int):
    """Four chains on one core. The clock leaves out compiling and converting the draws."""
    compiled = nutpie.compile_pymc_model(model)
    settings = {"draws": draws, "tune": WARM_UP, "chains": 4, "cores": 1, "seed": seed}
    start = time.perf_counter()
    sampler = nutpie.sample(
        compiled, **settings, progress_bar=False, save_warmup=False, blocking=False
    )
    while not _finished(sampler):
        time.sleep(0.002)
    seconds = time.perf_counter() - start
    return sampler.wait().posterior, seconds


def sample(target: Target, draws: int, seed: int, centred: bool = True) -> Run:
    if target.family.kind == "Weibull":
        from benchmarks import nuts_weibull

        return nuts_weibull.sample(target, draws, seed)
    if target.further:
        from benchmarks import nuts_zeros

        return nuts_zeros.sample(target, draws, seed)
    if target.channels:
        from benchmarks import nuts_curves

        return nuts_curves.sample(target, draws, seed)
    if target.series:
        from benchmarks import nuts_errors

        return nuts_errors.sample(target, draws, seed)
    with pm.Model() as model:
        sigma = scale_of("sigma", target.sigma)
        ordinal = target.family.kind == "Ordinal"
        beta = _Ordinal(target) if ordinal else Coefficients(target, sigma, centred)
        pm.Potential("likelihood", _log_likelihood(target, beta, sigma))
        pm.Potential("beliefs", log_beliefs(target, beta, sigma))
        if derived := ordinal or not centred:
            pm.Deterministic("values", beta.values)
    posterior, seconds = run(model, draws, seed)
    values = beta.centre + posterior["values" if derived else "white"].to_numpy() @ beta.transform.T
    found = {name: values[..., column] for column, name in enumerate(target.names)}
    if not np.isscalar(target.sigma):
        found["sigma"] = np.exp(posterior["log_sigma"].to_numpy())
    return Run(found, seconds)
