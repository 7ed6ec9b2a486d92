"""Modes in more dimensions than a grid can hold, where orthogonal columns allow an oracle."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, signal, special

import priorwise as pw
from priorwise.inference.driver import sample
from priorwise.inference.mcmc.dense.choice import dense_chains
from priorwise.inference.modes.search import find_modes
from priorwise.inference.target.problem import pose
from priorwise.numerics.streams import generators_for
from priorwise.numerics.tables import tabulate
from tests.oracles import LIMIT, Marginal, assert_matches, log_standard, misses, quadrature

STEP = 0.002
GRID = STEP * np.arange(-1500, 1501)


def orthogonal(estimates, rows=32):
    """Rows whose least squares are these, with X'X = rows × I and residuals of about one."""
    columns = linalg.hadamard(rows).astype(float)
    x = columns[:, 1 : len(estimates) + 1]
    names = [f"x{j}" for j in range(len(estimates))]
    y = x @ estimates + columns[:, 0] * np.sqrt(1 - len(estimates) / rows)
    return pd.DataFrame(x, columns=names).assign(y=y), names


def density(beliefs, grid):
    kinds = [(type(b).__name__.lower(), (grid - b.loc) / b.scale, b) for b in beliefs]
    return np.exp(sum(log_standard(*kind) for kind in kinds))


def oracle(estimates, priors, total=(), rows=32):
    """The first coefficient and sigma. Given sigma the rest are independent, so sums convolve."""
    sigmas, mass = np.geomspace(0.5, 5, 120), []
    own = [density(beliefs, GRID) for beliefs in priors]
    for sigma in sigmas:
        parts = [
            g * np.exp(-0.5 * rows * ((GRID - e) / sigma) ** 2)
            for g, e in zip(own, estimates, strict=True)
        ]
        others = np.prod([part.sum() for part in parts[1:]])
        if total:
            rest = parts[1]
            for part in parts[2:]:
                rest = signal.fftconvolve(rest, part)
            reach = len(parts) * (len(GRID) // 2)
            others = signal.correlate(
                density(total, STEP * np.arange(-reach, reach + 1)), rest, "valid"
            )
        mass.append(
            parts[0] * others * sigma**-rows * np.exp(-0.5 * (rows - len(parts)) / sigma**2)
        )
    mass = np.array(mass) / np.sum(mass)
    return {"x0": Marginal(GRID, mass.sum(axis=0)), "sigma": Marginal(sigmas, mass.sum(axis=1))}


def fit(estimates, priors, total=()):
    data, names = orthogonal(np.array(estimates))
    keyed = dict(zip(names, priors, strict=True)) | ({" + ".join(names): total} if total else {})
    return pw.fit("y ~ 0 + " + " + ".join(names), data, priors=keyed, draws=4000, seed=1)


@pytest.mark.parametrize("sources", [1, 2, 3])
def test_parts_against_their_sum(sources):
    estimates = [0.2, 0.15, 0.1, 0.25, 0.15]
    parts = [[pw.LPTN(0, scale)] for scale in (0.01, 0.02, 0.01, 0.03, 0.015)]
    total = [pw.LPTN(1.2, 0.01 * (1 + source)) for source in range(sources)]
    draws = fit(estimates, parts, total).draws
    assert_matches(draws, oracle(estimates, parts, total))
    wrong = oracle(estimates, [[pw.LPTN(0, 0.015)], *parts[1:]], total)
    assert max(misses(draws, wrong).values()) > LIMIT


@pytest.mark.parametrize("estimate", [0.75, 0.85, 0.95])
def test_a_camp_that_stands_or_falls_with_sigma(estimate):
    """Either all twelve beliefs hold and sigma is large, or none does."""
    estimates = np.full(12, estimate / 2)
    priors = [[pw.CTN(0, 0.02 + 0.002 * j, rho=0.9)] for j in range(12)]
    assert_matches(fit(estimates, priors).draws, oracle(estimates, priors))


def test_rival_camps_on_each_of_ten_coefficients():
    estimates = np.linspace(0.01, -0.02, 10)
    priors = [
        [pw.LPTN(loc, 0.01 + 0.001 * j) for loc in (-0.5, -0.51, 0.5, 0.51)] for j in range(10)
    ]
    assert_matches(fit(estimates, priors).draws, oracle(estimates, priors))


@pytest.mark.parametrize("corrected", [True, False])
def test_a_poor_mixture_is_corrected(corrected):
    data, names = orthogonal(np.array([0.2]))
    priors = {"x0": pw.CTN(0, 0.01)}
    problem = pose(pw.fit("y ~ 0 + x0", data, priors=priors, seed=1).result.model)
    components, shape = problem.target.components, priors["x0"].shape
    components["height"][-1] *= 4  # the plateau
    components["log_height"] = np.log(components["height"])

    def log_w(z):
        exponents = components["log_height"] - 0.5 * np.outer(z**2, components["precision"])
        return corrected * (shape.log_density(z) - special.logsumexp(exponents, axis=1))

    problem.remainders[:] = len(problem.target.tables)
    tables = np.append(problem.target.tables, tabulate(log_w, shape.kink))
    problem = replace(problem, target=problem.target._replace(tables=tables))
    generators = generators_for(np.random.SeedSequence(1), 4)
    drawn = sample(
        dense_chains(find_modes(problem, generators[0]), [0] * 4, generators, 4000, True), 4000, []
    )[0]
    draws = {"x0": drawn.coefficients, "sigma": np.exp(drawn.log_scales)}
    assert (max(misses(draws, quadrature(data, names, priors)).values()) < LIMIT) == corrected


def test_short_runs_reach_a_thin_tail():
    data, names = orthogonal(np.array([0.03]))
    priors = {"x0": [pw.LPTN(0, 0.08), pw.LPTN(0.9, 0.1)]}
    known = quadrature(data, names, priors)["x0"]
    fits = [pw.fit("y ~ 0 + x0", data, priors=priors, seed=seed) for seed in range(40)]
    shares = np.array([np.mean(found.draws["x0"] > 0.3) for found in fits])
    error = shares.std() / np.sqrt(len(shares))
    assert abs(shares.mean() - known.mass @ (known.values > 0.3)) < LIMIT * error
