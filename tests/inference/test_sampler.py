"""Posteriors with spikes and separate modes, against brute-force quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise import CTN, LPTN, Normal, Student
from priorwise.inference.mcmc.dense.unimodal_chains import UnimodalChains
from tests.oracles import LIMIT, assert_matches, misses, quadrature

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")


def table(rows=100, correlation=0.0, unit=1.0):
    """Least squares gives zero for a and b. The mean squares of a, b/unit and y are one."""
    noise = np.random.default_rng(0).normal(size=(rows, 3))
    a, other, y = np.linalg.qr(noise)[0].T * np.sqrt(rows)
    b = correlation * a + np.sqrt(1 - correlation**2) * other
    return pd.DataFrame({"a": a, "b": unit * b, "y": y})


def draws_of(data, names, priors, **options):
    terms = ["1" if "Intercept" in names else "0", *(n for n in names if n != "Intercept")]
    formula = "y ~ " + " + ".join(terms)
    return pw.fit(formula, data, priors=priors, draws=10_000, seed=1, **options).draws


def check(data, names, priors, points=200, **options):
    oracle = quadrature(data, names, priors, points=points, **options)
    assert_matches(draws_of(data, names, priors, **options), oracle)
    return oracle


def one_coefficient(per_sigma):
    """The data say 0 ± 0.1."""
    form = {"per_sigma": per_sigma}
    return {
        "spike lptn": LPTN(0.35, 0.005, **form),
        "spike ctn": CTN(0.1, 0.002, **form),
        "spike student": Student(0.55, 0.01, **form),
        "needle": LPTN(0.43, 1e-6, **form),
        "far lptn": LPTN(1e4, 0.1, **form),
        "far student": Student(50, 0.1, **form),
        "mixture": pw.RobustMixture(0.3, 0.02, **form),
        "rivals": [LPTN(-0.1, 0.01, **form), LPTN(0.12, 0.01, **form)],
        "unequal rivals": [LPTN(-0.15, 1e-4, **form), LPTN(0.1, 0.02, **form)],
        "mixed rivals": [LPTN(-0.1, 0.01, **form), Student(0.1, 0.03), CTN(0.1, 0.01)],
        "camps": [LPTN(at, 0.002, **form) for at in (-0.1, -0.101, -0.099, 0.1, 0.101, 0.099)],
        "unequal camps": [
            *(LPTN(-0.1, scale, **form) for scale in (0.0005, 0.002, 0.01)),
            *(LPTN(0.11, scale, **form) for scale in (0.001, 0.002, 0.004)),
        ],
    }


SIGMAS = {"known": (1.0, False), "unknown": (None, False), "per sigma": (None, True)}


@pytest.mark.parametrize("scale", SIGMAS)
@pytest.mark.parametrize("case", one_coefficient(False))
def test_beliefs_on_one_coefficient(case, scale):
    sigma, per_sigma = SIGMAS[scale]
    check(table(), ["a"], {"a": one_coefficient(per_sigma)[case]}, sigma=sigma)


def two_coefficients(unit):
    """The columns' correlation and the priors, when b's column is `unit` times a's in size."""
    tight = 0.01 if unit == 1 else 0.002
    total = f"a + {unit}*b"
    return {
        "twins lptn": (0.99, {"a": LPTN(0.7, 0.01), "b": LPTN(0.7 / unit, tight / unit)}),
        "twins ctn": (0.95, {"a": CTN(0.3, 0.02), "b": CTN(0.3 / unit, tight / unit)}),
        "parts and sum": (
            0.0,
            {
                "a": LPTN(0.1, 0.003),
                "b": LPTN(0.1 / unit, 0.3 * tight / unit),
                total: LPTN(-0.1, 0.003),
            },
        ),
        "camps": (
            0.0,
            {
                "a": [LPTN(0.1, 0.003), LPTN(0.102, 0.003)],
                "b": [LPTN(0.1 / unit, 0.3 * tight / unit)] * 2,
                total: [LPTN(-0.1, 0.003), LPTN(-0.102, 0.003)],
            },
        ),
    }


@pytest.mark.parametrize(("sigma", "unit"), [(1.0, 1), (None, 1), (None, 1000)])
@pytest.mark.parametrize("case", two_coefficients(1))
def test_beliefs_that_cannot_all_be_right(case, sigma, unit):
    correlation, priors = two_coefficients(unit)[case]
    oracle = check(table(50, correlation, unit), ["a", "b"], priors, points=240, sigma=sigma)
    kept = oracle["a"].mass @ (np.abs(oracle["a"].values - np.ravel(priors["a"])[0].loc) < 0.04)
    assert 0.05 < kept < 0.95  # so the case does have rival modes


@pytest.mark.parametrize("sigma", [None, pw.InverseGamma(2, 1), pw.HalfCauchy(1), pw.HalfNormal(3)])
@pytest.mark.parametrize("per_sigma", [False, True])
def test_sigma_carries_the_modes_of_a_tiny_sample(sigma, per_sigma):
    check(table(5), ["a"], {"a": LPTN(5, 0.2, per_sigma=per_sigma)}, sigma=sigma)


@pytest.mark.parametrize("family", ["student", "laplace", "lptn"])
@pytest.mark.parametrize("priors", [{}, {"a": LPTN(0.6, 0.02)}], ids=["flat", "belief"])
def test_leverage_points_are_outliers_or_the_truth(family, priors):
    generator = np.random.default_rng(3)
    a = np.append(np.linspace(-1, 1, 14), [7, 7.5])
    data = pd.DataFrame({"a": a, "y": np.where(a < 2, 0.9 * a, 0) + generator.normal(0, 0.4, 16)})
    check(data, ["Intercept", "a"], priors, points=110, family=family)


def responses(family, rows=20):
    generator = np.random.default_rng(5)
    a = generator.normal(size=rows)
    mean = np.exp(0.5 + 0.6 * a)
    y = {
        "binomial": generator.binomial(1, special.expit(0.3 + a)),
        "poisson": generator.poisson(mean),
        "negative_binomial": generator.negative_binomial(1.5, 1.5 / (1.5 + mean)),
        "gamma": generator.gamma(3, mean / 3),
    }
    return pd.DataFrame({"a": a, "y": y[family]})


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("belief", [Student(0, 2.5), LPTN(-0.4, 0.02), CTN(0.6, 0.01)], ids=repr)
def test_a_small_binomial_sample(link, belief):
    priors = {"Intercept": Normal(0, 2.5), "a": belief}
    family = pw.families.Binomial(link)
    check(responses("binomial"), ["Intercept", "a"], priors, points=140, family=family)


def test_separated_rows_take_the_priors_tail():
    data = pd.DataFrame({"a": [-2, -1, -0.5, 0.5, 1, 2], "y": [0, 0, 0, 1, 1, 1]})
    priors = {"Intercept": Normal(0, 2.5), "a": Student(0, 2.5, df=7)}
    check(data, ["Intercept", "a"], priors, family="binomial")


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_counts_and_amounts_with_a_belief_in_conflict(family):
    data, names = responses(family), ["Intercept", "a"]
    priors = {"Intercept": Normal(0, 2.5), "a": LPTN(0, 0.02)}
    dispersion = None if family == "poisson" else pw.HalfStudent(1, 4)
    oracle = quadrature(data, names, priors, family=family, sigma=dispersion, points=100)
    assert_matches(draws_of(data, names, priors, family=family), oracle)


@pytest.mark.parametrize(
    "wrong", [LPTN(0.37, 0.005), LPTN(0.35, 0.005, rho=0.98), CTN(0.35, 0.005)]
)
def test_a_wrong_target_fails(wrong):
    draws = draws_of(table(), ["a"], {"a": LPTN(0.35, 0.005)})
    assert misses(draws, quadrature(table(), ["a"], {"a": wrong}))["a"] > LIMIT


def test_equal_rows_are_sampled_as_one_with_their_frequency():
    counts = pd.DataFrame({"y": [-1.0, 0, 1, 3] * 2, "x": [0] * 4 + [1] * 4})
    counts["n"] = [300, 900, 400, 100, 200, 300, 800, 300]
    rows = counts.loc[counts.index.repeat(counts.n)]
    options = {"family": "laplace", "draws": 200, "seed": 1}
    one = pw.fit("y ~ x", counts, freq_weights="n", **options)
    other = pw.fit("y ~ x", rows, **options)
    for name, draws in one.draws.items():
        assert abs(other.draws[name].mean() - draws.mean()) < 0.5 * draws.std()


def test_the_oracle_reproduces_least_squares():
    oracle = quadrature(table(12, 0.9), ["a", "b"])
    error = np.sqrt(1 / (10 * (1 - 0.9**2)))
    for name in "ab":
        known = stats.t.cdf(oracle[name].values / error, 10)
        assert oracle[name].below == pytest.approx(known, abs=1e-4)
    known = stats.chi2.sf(12 / oracle["sigma"].values ** 2, 10)
    assert oracle["sigma"].below == pytest.approx(known, abs=1e-3)


def test_tied_rows_on_the_kink_of_laplace_errors_need_few_steps(monkeypatch):
    """Their sds are a fiftieth of those that the expansion gives."""
    steps, adapt = [], UnimodalChains.adapt
    monkeypatch.setattr(UnimodalChains, "adapt", lambda a, b: steps.append(a.steps) or adapt(a, b))
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    y = np.round(0.6 * noise)
    draws = pw.fit("y ~ 0 + x", {"x": x, "y": y}, family="laplace", sigma=0.4, seed=1).draws["x"]
    grid = np.linspace(-0.004, 0.004, 801)
    weights = special.softmax(-np.abs(y - grid[:, None] * x).sum(axis=1) / 0.4)
    assert np.abs(draws).mean() == pytest.approx(weights @ np.abs(grid), rel=LIMIT / 1000**0.5)
    assert 0 < max(steps) < 12
