"""The sampler's posteriors with curves, against quadrature, by every route."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special

import priorwise as pw
from priorwise.inference.modes.search import find_modes
from priorwise.inference.plan import using
from priorwise.inference.target.problem import pose
from tests.curves.oracle import HALF, WIDE, Grid, emax, lift, normal_errors, response
from tests.oracles import LIMIT, assert_matches, misses

SIGMA, SPREAD, WEEKS = 3.0, 4.0, 60
CURVE = "saturate(adstock(tv, week | region))"
PRIORS = {"Intercept": pw.Normal(0, WIDE), "*": pw.Normal(0, WIDE), "half(tv)": pw.LogNormal(*HALF)}
FINE = {"decay(tv)": (-1, 2, 50), "half(tv)": (1.5, 7.5, 50)}
slow = pytest.mark.slow


@cache
def market(regions=1, effect=40.0, ar=0.0):
    """Spend (2, regions, weeks), and a table in which only tv matters much."""
    generator, weeks = np.random.default_rng(regions), WEEKS // regions
    spend = generator.gamma(2, 50, (2, regions, weeks)) * (generator.random((2, 1, weeks)) < 0.8)
    noise = np.linalg.cholesky(errors(regions)(ar)) @ generator.standard_normal(WEEKS)
    y = 10 + effect * response(spend[0], 0.6, 90)[0] + noise
    table = pd.DataFrame({"tv": spend[0].ravel(), "radio": spend[1].ravel(), "y": y})
    table["week"], table["region"] = (
        np.tile(range(weeks), regions),
        np.repeat(range(regions), weeks),
    )
    return spend, table.assign(z=generator.standard_normal(WEEKS))


def errors(regions):
    """The rows' covariance at any ar. Several regions have effects."""
    steps = linalg.toeplitz(np.arange(WEEKS // regions))
    return lambda ar: np.kron(np.eye(regions), SIGMA**2 * ar**steps + SPREAD**2 * (regions > 1))


def tight(loc, scale=0.01):
    return pw.RobustMixture(loc, scale, weight=0.7, wide_scale=5)


def fit(terms, table, priors=(), method=None, **options):
    with using(method):
        priors, formula = PRIORS | dict(priors), f"y ~ {terms}"
        found = pw.fit(formula, table, priors=priors, sigma=SIGMA, draws=3000, seed=1, **options)
    assert found.converged
    return found


def solved(points, tests, regions=1, before=(), positive=False, sds=None, **truth):
    """The oracle for an intercept, the columns `before`, and the curve; and the tests' priors."""
    (spend, table), grid = market(regions, **truth), Grid(points)
    shape = spend[0], grid.at["decay(tv)"], grid.at["half(tv)"]
    weighed = [(lift(shape[0], *ends, *shape[1:]), belief) for ends, belief in tests.items()]
    columns = [1.0, *(table[name].to_numpy() for name in before), response(*shape)]
    given = table.y.to_numpy(), columns, errors(regions), weighed, sds, positive
    priors = {f"at(tv={high}) - at(tv={low})": belief for (low, high), belief in tests.items()}
    return table, priors, *normal_errors(grid, *given)


def assert_agrees(found, oracle, mean, name=CURVE):
    assert_matches(found.draws, oracle, 0.1)
    drawn = np.ravel(found.draws[name])
    assert abs(drawn.mean() - mean) < LIMIT * drawn.std() / np.sqrt(0.1 * len(drawn))


def test_a_stale_test_is_kept_by_another_curve_or_dropped():
    table, priors, oracle, mean, shares, _ = solved(FINE, {(100, 150): tight(6.5)})
    assert 0.15 < shares[0] < 0.85
    found = fit(CURVE, table, priors)
    assert_agrees(found, oracle, mean)
    # Half the odds of keeping it is a wrong target.
    wrong = solved(FINE, {(100, 150): replace(tight(6.5), weight=0.5)})[2]
    assert max(misses(found.draws, wrong, 0.1).values()) > LIMIT


@slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (tight(4.2, 0.1), tight(14.5, 0.1)),
        (tight(5.5, 0.004), tight(10.0, 0.004)),
    ],
)
def test_two_tests_on_one_channel(first, second):
    """Together they fix the curve's shape, so tight ones leave a ridge of a thousandth of half."""
    points = FINE | {"half(tv)": (2.5, 7.5, 3000 if first.scale < 0.1 else 300)}
    table, priors, oracle, mean, *_ = solved(points, {(100, 150): first, (0, 50): second})
    assert_agrees(fit(CURVE, table, priors), oracle, mean)


def test_the_search_follows_a_thin_ridge_and_a_thinner_one_is_refused():
    def priors(scale):
        return {
            "at(tv=150) - at(tv=100)": tight(5.5, scale),
            "at(tv=50) - at(tv=0)": tight(10, scale),
        }

    model = fit(CURVE, market()[1], priors(0.3)).result.model
    thin = [s if s.curved is None else replace(s, belief=priors(0.002)[s.key]) for s in model.sites]
    modes = find_modes(pose(replace(model, sites=tuple(thin))), np.random.default_rng(0))
    assert modes.mass[~modes.side.any(axis=1)].max() > -2  # both kept, which has most of the mass
    with pytest.raises(pw.PriorwiseError, match="too finely"):
        fit(CURVE, market()[1], priors(1e-5))


def test_data_that_show_only_a_line():
    table = market()[1]
    found = pw.fit("y ~ saturate(tv)", table.assign(y=table.tv + 2 * table.z), seed=1)
    assert found.result.posterior.convergence.steps_per_draw == 1
    assert np.quantile(found.draws["half(tv)"], 0.05) > 3 * table.tv.max()


@slow
def test_two_channels():
    (spend, table), belief = market(), tight(6.0)
    grid = Grid(FINE | {"half(radio)": (1, 7, 40)})
    shape = grid.at["decay(tv)"], grid.at["half(tv)"]
    radio = response(spend[1], 0 * shape[0], grid.at["half(radio)"])
    y = table.y.to_numpy() + 25 * response(spend[1], 0, 40)[0]
    columns, tests = (
        [1.0, radio, response(spend[0], *shape)],
        [(lift(spend[0], 100, 150, *shape), belief)],
    )
    oracle, mean, *_ = normal_errors(grid, y, columns, errors(1), tests)
    priors = {"at(tv=150) - at(tv=100)": belief, "half(radio)": PRIORS["half(tv)"]}
    assert_agrees(fit(f"saturate(radio) + {CURVE}", table.assign(y=y), priors), oracle, mean)


@pytest.mark.parametrize("regions", [pytest.param(1, marks=slow), 3])
def test_beside_autoregression(regions):
    points = {"decay(tv)": (-0.7, 2.3, 36), "half(tv)": (2.2, 7.5, 26), "ar": (-1.2, 3.5, 22)}
    table, priors, oracle, mean, *_ = solved(points, {(100, 150): tight(6.0)}, regions, ar=0.5)
    terms = f"{CURVE} + ar(week | region)" + " + (1 | region)" * (regions > 1)
    priors |= {"sd(region)": SPREAD} if regions > 1 else {}
    assert_agrees(fit(terms, table.sample(frac=1, random_state=0), priors), oracle, mean)


@pytest.mark.parametrize("method", ["dense", pytest.param("by_level", marks=slow)])
def test_beside_groups(method):
    table, priors, oracle, mean, *_ = solved(FINE, {(100, 150): tight(6.0)}, 4)
    found = fit(f"{CURVE} + (1 | region)", table, priors | {"sd(region)": SPREAD}, method)
    assert_agrees(found, oracle, mean)


@slow
@pytest.mark.parametrize("method", ["dense", "shrinkage"])
def test_beside_shrunk_columns(method):
    sds = [1e5, SIGMA / 2, SIGMA / 2, WIDE]
    table, priors, oracle, mean, *_ = solved(
        FINE, {(100, 150): tight(6.0)}, before=["z", "radio"], sds=sds
    )
    priors |= {
        "*": pw.Ridge(4, standardize=False),
        CURVE: pw.Normal(0, WIDE),
        "Intercept": pw.Flat(),
    }
    assert_agrees(fit(f"z + radio + {CURVE}", table, priors, method), oracle, mean)


def test_a_channel_with_no_effect_and_a_bound():
    table, _, oracle, mean, *_ = solved(
        FINE | {"decay(tv)": (-9, 11, 70)}, {}, positive=True, effect=0.0
    )
    assert_agrees(fit(CURVE, table, bounds={CURVE: (0, None)}), oracle, mean)


@pytest.mark.parametrize("family", ["binomial", pytest.param("poisson", marks=slow)])
def test_emax(family):
    generator, dose = np.random.default_rng(2), np.array([0, 10, 25, 50, 100, 200.0])
    eta, size = -0.5 + 2 * dose / (dose + 40), 60 if family == "binomial" else 1
    y = generator.binomial(size, special.expit(eta)) if size > 1 else generator.poisson(np.exp(eta))
    belief, table = pw.LPTN(0.8, 0.005), pd.DataFrame({"dose": dose, "y": y, "n": size})
    priors = {"Intercept": pw.Normal(0, 2), "*": pw.Normal(0, 4), "half(dose)": PRIORS["half(tv)"]}
    priors["at(dose=200) - at(dose=100)"] = belief
    options = {"family": family, "draws": 3000, "seed": 1} | ({"trials": "n"} if size > 1 else {})
    found = pw.fit("y ~ saturate(dose)", table, priors=priors, **options)
    assert found.converged
    oracle = emax(family, dose, y, size, 100, 200, belief, (-2.5, 1) if size > 1 else (-7, 2))
    assert_matches(found.draws, oracle, 0.1)


def test_the_evidence_integrates_over_the_curve():
    table, *_, exact = solved(FINE, {})
    found = fit(CURVE, table).log_evidence()
    assert abs(found.value - exact) < 4 * found.mcse + 0.002


@slow
def test_beside_a_variance_for_each_visit():
    """A dose at each visit, with some visits missed."""
    generator = np.random.default_rng(3)
    table = pd.DataFrame({"id": np.repeat(range(60), 3), "visit": np.tile(range(3), 60)})
    table["tv"] = generator.gamma(1, 100, 180)
    noise = generator.standard_normal(180) + generator.standard_normal(60).repeat(3)
    table = table.assign(y=10 * table.tv / (table.tv + 80) + noise).drop([4, 8, 11, 30])
    formula = "y ~ saturate(tv) + unstructured(visit | id)"
    found = pw.fit(formula, table, priors=PRIORS, draws=3000, seed=1)
    draws = {name: np.ravel(values) for name, values in found.draws.items()}
    # Given any value of half, the draws near it must be those of the fit that knows it.
    for half in np.quantile(draws["half(tv)"], [0.2, 0.8]):
        known = pw.fit(formula, table, priors=PRIORS | {"half(tv)": half}, draws=3000, seed=1)
        near = np.argsort(np.abs(draws["half(tv)"] - half))[:1000]
        for name in ("Intercept", "saturate(tv)", "sigma"):
            other = np.ravel(known.draws[name])
            assert abs(draws[name][near].mean() - other.mean()) < LIMIT * other.std() / np.sqrt(500)
