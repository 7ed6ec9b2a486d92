"""Mixtures and Beta laws are weighed exactly, by every method."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.inference.plan import using
from tests.oracles import LIMIT, assert_matches, log_rows, misses, quadrature

_GENERATOR = np.random.default_rng(4)
LINE = pd.DataFrame({"x": _GENERATOR.normal(0.5, 1, 20), "g": np.arange(20) % 5})
LINE["y"] = 1 + 0.5 * LINE["x"] + _GENERATOR.normal(size=20)
SLOPE = np.polyfit(LINE["x"], LINE["y"], 1)[0]
ARMS = pd.DataFrame(
    {"x": [0, 0, 1, 1], "y": [5, 6, 12, 13], "n": [10, 11, 20, 20], "g": [0, 1] * 2}
)
FLAT = {"Intercept": pw.Flat(), "x": pw.Flat()}


def spikes(*locs, scale=1e-3, weights=None, kind=pw.Normal):
    weights = np.full(len(locs), 1 / len(locs)) if weights is None else weights
    return pw.Mixture(weights, [kind(loc, scale) for loc in locs])


def fitted(formula, data, priors, method=None, draws=1000, **options):
    with using(method):
        fit = pw.fit(formula, data, priors=FLAT | priors, seed=1, draws=draws, **options)
    assert fit.converged
    return fit


GAUSSIAN = {
    "spikes": {"x": spikes(SLOPE - 0.4, SLOPE + 0.45, scale=1e-7)},
    "sigma must follow": {"x": spikes(SLOPE - 9, SLOPE + 3, weights=[1 - 1e-8, 1e-8])},
    "heavy parts": {"x": spikes(SLOPE - 0.5, SLOPE + 0.6, scale=0.01, kind=pw.LPTN)},
    "nested, on a sum": {
        "Intercept - 2*x": pw.Mixture(
            [0.5, 0.5], [pw.Student(-1, 0.05), pw.Normal(1, 0.02).robustify(0.5, pw.Normal(0, 3))]
        )
    },
    "sources": {"x": [spikes(SLOPE - 0.3, SLOPE + 0.3, scale=0.01), pw.LPTN(SLOPE + 0.33, 0.01)]},
    "camps": {"x": [spikes(SLOPE - 0.3, SLOPE + 0.3, scale=0.01)] * 3},
    "per sigma": {
        "x": pw.Normal(0, 0.02, per_sigma=True).robustify(0.3, pw.Normal(0, 1, per_sigma=True))
    },
}


@pytest.mark.parametrize("priors", GAUSSIAN.values(), ids=GAUSSIAN)
def test_normal_errors_with_an_unknown_sigma(priors):
    oracle = quadrature(LINE, ["Intercept", "x"], priors)
    assert_matches(fitted("y ~ x", LINE, priors).draws, oracle, 0.1)


HISTORY = pw.Mixture([0.5, 0.3, 0.2], [pw.Beta(60, 180), pw.Beta(20, 45), pw.Beta(1, 1)])
LOGIT = {
    "history": {"Intercept": HISTORY, "Intercept + x": pw.Beta(0.5, 1)},
    "a corner": {"Intercept": pw.Beta(0.01, 1)},
    "a rare event, contradicted": {"Intercept": pw.Beta(2, 2000)},
    "far apart": {"Intercept": pw.Mixture([0.5, 0.5], [pw.Beta(2e3, 8e3), pw.Beta(83e2, 17e2)])},
}


@pytest.mark.parametrize("priors", LOGIT.values(), ids=LOGIT)
def test_beta_laws_in_a_logit_model(priors):
    oracle = quadrature(ARMS, ["Intercept", "x"], priors, family="binomial", size=ARMS["n"])
    assert_matches(fitted("y ~ x", ARMS, priors, family="binomial", trials="n").draws, oracle, 0.1)


def test_a_wrong_weight_is_caught():
    priors = {"Intercept": HISTORY.replace(weight=0.05)}
    oracle = quadrature(ARMS, ["Intercept", "x"], priors, family="binomial", size=ARMS["n"])
    fit = fitted("y ~ x", ARMS, {"Intercept": HISTORY}, family="binomial", trials="n")
    assert misses(fit.draws, oracle, 0.1)["Intercept"] > LIMIT


def far_counts(locs, shares):
    """Counts, and spikes that get these shares of the posterior, far out in its likelihood."""
    data = pd.DataFrame({"y": [24, 26, 27, 23], "x": [1.0, -1, 1, -1], "g": [0, 0, 1, 1]})
    levels = [log_rows("poisson", data["y"], np.log(25) + loc).sum() for loc in locs]
    weights = special.softmax(np.log(shares) - levels)
    return data, {"Intercept": spikes(*np.log(25) + np.array(locs), weights=weights)}


FAR = {
    "either side": ([-1.5, 1], [0.5, 0.5]),
    "one that the expansion overrates": ([-1.02, -1, 1], [0.5, 0.5, 1e-15]),
}


@pytest.mark.parametrize("method", ["dense", "by_level", "shrinkage"])
@pytest.mark.parametrize(("locs", "shares"), FAR.values(), ids=FAR)
def test_parts_that_no_one_expansion_fits(locs, shares, method):
    data, priors = far_counts(locs, shares)
    oracle = quadrature(data, ["Intercept"], priors, family="poisson")
    formula = "y ~ x + (1 | g)" if method == "by_level" else "y ~ x"
    priors |= {"x": pw.Ridge(1e8)} | ({"sd(g)": 1e-4} if method == "by_level" else {})
    assert_matches(fitted(formula, data, priors, method, family="poisson").draws, oracle, 0.1)


@pytest.mark.parametrize("method", ["marginalised", "by_level", "shrinkage", "collapsed"])
def test_beside_groups_and_shrunk_columns(method):
    """With known scales, the rest of the model gives the key a normal law."""
    data = LINE.assign(z=LINE["x"] + np.sin(np.arange(20)), g=np.arange(20) % 10)
    formula, rest = "y ~ x + z + (1 | g)", {"z": pw.Ridge(2), "sd(g)": 0.5}
    if method == "shrinkage":
        formula, rest = "y ~ x + z", {"z": pw.Ridge(2)}
    if method == "marginalised":  # which needs a learned scale, and too many levels to be columns
        data = pd.concat([data] * 5).assign(g=np.arange(100) // 2)
        rest["sd(g)"] = pw.InverseGamma(1e5, 25e3)
    mean, sd = pw.fit(formula, data, priors=rest, sigma=1).summary().loc["x", ["mean", "sd"]]
    belief = spikes(mean - 2 * sd, mean + 2.2 * sd, kind=pw.Student).robustify(0.1, pw.Normal(0, 3))
    oracle = quadrature(
        {"y": [mean - sd, mean + sd]}, ["Intercept"], {"Intercept": belief}, sigma=sd * 2**0.5
    )
    draws = fitted(formula, data, rest | {"x": belief}, method, sigma=1).draws
    assert_matches({"Intercept": draws["x"]}, oracle, 0.1)


def test_a_bound_that_cuts_off_the_likeliest_part():
    locs = SLOPE + np.array([0, 0.9, 0.95])
    fit = fitted("y ~ x", LINE, {"x": spikes(*locs)}, bounds={"x": (SLOPE + 0.5, None)}, sigma=1)
    oracle = quadrature(LINE, ["Intercept", "x"], {"x": spikes(*locs[1:])}, sigma=1.0)
    assert_matches(fit.draws, oracle, 0.1)
