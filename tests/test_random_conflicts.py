"""Small random problems, with conflicts of every size, against quadrature.

A few of the 600 run by default. `pytest -m slow tests/test_random_conflicts.py` runs the rest.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from tests.oracles import assert_matches, quadrature

QUICK, ALL = 12, 600
FAMILIES = ["gaussian"] * 14 + ["student", "lptn", "laplace", "binomial", "binomial", "poisson"]


def random_beliefs(generator, estimate, error, per_sigma_allowed):
    """One source, rivals, or camps; from a thousandth of an error wide to three errors."""
    beliefs = []
    for _ in range(generator.choice([1, 1, 1, 2, 2, 3])):
        distance = generator.choice([1, 3, 5, 8, 30]) * generator.uniform(-1.2, 1.2)
        width = 10 ** generator.uniform(-3, 0.5)
        kind = generator.choice([pw.LPTN, pw.LPTN, pw.CTN, pw.Student])
        per_sigma = bool(per_sigma_allowed and generator.random() < 0.25)
        for _ in range(generator.choice([1, 1, 1, 2, 3])):
            scale = error * width * generator.uniform(0.5, 2)
            loc = estimate + distance * error + 0.5 * scale * generator.standard_normal()
            beliefs.append(kind(loc, scale, per_sigma=per_sigma))
    return beliefs


def random_problem(seed):
    """The data, the coefficients' names, the priors, and further arguments of a fit."""
    generator = np.random.default_rng([7, seed])
    family = FAMILIES[seed % len(FAMILIES)]
    has_sigma = family not in ("binomial", "poisson")
    rows = int(generator.choice([10, 30, 100, 400] if family == "gaussian" else [25, 50]))
    names = ["a", "b"][: generator.choice([1, 2, 2] if family == "gaussian" else [1, 1, 2])]
    correlation = generator.choice([0, 0.5, -0.9, 0.99])
    x = generator.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], rows)
    x, truth = x[:, : len(names)], generator.normal(0, 0.4, len(names))
    eta, noise = x @ truth, 1.0 if has_sigma else 2.2 if family == "binomial" else 0.9
    if has_sigma:
        y = eta + generator.standard_normal(rows)
        y[:2] += 6 * (family != "gaussian")
    elif family == "binomial":
        y = generator.binomial(1, special.expit(eta))
    else:
        y = generator.poisson(np.exp(eta))
    covariance = noise**2 * np.linalg.inv(x.T @ x)
    keys = {"a": [1]} if len(names) == 1 else {"a": [1, 0], "b": [0, 1], "a + b": [1, 1]}
    priors = {}
    for key, weights in keys.items():
        if key == "a" or generator.random() < (0.3 if "+" in key else 0.8):
            error = np.sqrt(weights @ covariance @ weights)
            priors[key] = random_beliefs(generator, truth @ weights, error, has_sigma)
    if generator.random() < 0.1:
        priors["a"].append(
            pw.Normal(truth[0] + 6 * covariance[0, 0] ** 0.5, covariance[0, 0] ** 0.5)
        )
    priors = {name: pw.Flat() for name in names} | priors
    options = {"family": family}
    if has_sigma and generator.random() < 0.25:
        options["sigma"] = 1.0
    return pd.DataFrame(x, columns=names).assign(y=y), names, priors, options


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s >= QUICK)) for s in range(ALL)]
)
def test_a_random_problem_converges_to_its_quadrature(seed):
    data, names, priors, options = random_problem(seed)
    fit = pw.fit("y ~ 0 + " + " + ".join(names), data, priors=priors, draws=2500, seed=1, **options)
    assert fit.converged
    assert_matches(fit.draws, quadrature(data, names, priors, points=100, **options), 0.1)
