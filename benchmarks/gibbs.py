"""Blocked Gibbs baselines in plain NumPy: all coefficients in one Gaussian draw, then the scales.

The columns are centred with unit variance, β_j ~ N(0, sigma² v_j), and the global scale is
half-Cauchy. The intercept is flat and p(sigma) ∝ 1/sigma.
"""

import time
from collections.abc import Callable, Generator

import numpy as np
from scipy import linalg

from benchmarks.target import Run, Target

WARM_UP = 1000

Variances = Generator[np.ndarray, np.ndarray, None]  # yields v, and is sent β/sigma


def horseshoe(count: int, median: float, generator: np.random.Generator) -> Variances:
    """Makalic and Schmidt's (2016) sampler, in which every conditional is inverse gamma."""
    local, overall = np.ones(count), 1.0
    while True:
        half_square = (yield local * overall) ** 2 / 2
        auxiliary = generator.standard_exponential(count) / (1 + 1 / local)
        local = (auxiliary + half_square / overall) / generator.standard_exponential(count)
        auxiliary = generator.standard_exponential() / (median**-2 + 1 / overall)
        overall = (auxiliary + np.sum(half_square / local)) / generator.gamma((count + 1) / 2)


def lasso(count: int, median: float, generator: np.random.Generator) -> Variances:
    """Park and Casella's (2008) sampler. The scale is drawn with the variances integrated out."""
    variance, scale = np.ones(count), 1.0
    while True:
        size = np.abs((yield variance))
        proposed = size.sum() / generator.gamma(count - 1)
        if generator.random() < (median**2 + scale**2) / (median**2 + proposed**2):
            scale = proposed
        variance = 1 / generator.wald(1 / (scale * size), scale**-2)


def _draw(x, y, gram, variance, generator: np.random.Generator) -> tuple[np.ndarray, float]:
    """β/sigma and sigma, drawn together given the prior variances."""
    rows, count = x.shape
    if count > rows:  # Bhattacharya, Chakraborty and Mallick (2016)
        scaled = x * np.sqrt(variance)
        root = linalg.cho_factor(scaled @ scaled.T + np.eye(rows), check_finite=False)
        squares = y @ linalg.cho_solve(root, y, check_finite=False)
        sigma = np.sqrt(squares / generator.chisquare(rows - 1))
        prior = np.sqrt(variance) * generator.standard_normal(count)
        gap = y / sigma - x @ prior - generator.standard_normal(rows)
        return prior + variance * (linalg.cho_solve(root, gap, check_finite=False) @ x), sigma
    root = linalg.lapack.dpotrf(gram[:-1, :-1] + np.diag(1 / variance))[0]
    half = linalg.blas.dtrsv(root, gram[-1, :-1], trans=1)
    sigma = np.sqrt((gram[-1, -1] - half @ half) / generator.chisquare(rows - 1))
    return linalg.blas.dtrsv(root, half / sigma + generator.standard_normal(count)), sigma


def sample(prior: Callable[..., Variances], target: Target, draws: int, seed: int) -> Run:
    """Four chains, one after another."""
    x, level = np.ascontiguousarray(target.matrix[:, 1:]), target.response.mean()
    y, generator = target.response - level, np.random.default_rng(seed)
    both = np.column_stack([x, y])
    gram, kept = both.T @ both, np.empty((4, draws, x.shape[1] + 2))
    start = time.perf_counter()
    for chain in kept:
        variances = prior(x.shape[1], target.penalties[0].scale.arguments["scale"], generator)
        variance = next(variances)
        for step in range(-WARM_UP, draws):
            standard, sigma = _draw(x, y, gram, variance, generator)
            variance = variances.send(standard)
            if step >= 0:
                chain[step, 1:-1], chain[step, -1] = sigma * standard, sigma
    kept[..., 0] = generator.normal(level, kept[..., -1] / np.sqrt(len(y)))
    seconds = time.perf_counter() - start
    return Run(dict(zip((*target.names, "sigma"), np.moveaxis(kept, 2, 0), strict=True)), seconds)
