"""Sampled averages against enumeration and, with beliefs, against quadrature."""

import tracemalloc

import numpy as np
import pytest
from scipy import special

import priorwise as pw
from priorwise.inference.diagnostics import quick_check
from priorwise.inference.subsets.sampler import ModelChains
from tests.averaging.oracles import by_quadrature
from tests.averaging.problems import assert_within_error, sampled, soil_table, table


@pytest.mark.parametrize(
    ("shape", "prior"),
    [
        ({"rows": 40, "columns": 10, "slopes": [0.6, 0, 0.4]}, pw.ZellnerSiow()),
        ({"rows": 200, "columns": 8, "slopes": [0, 0, 3], "correlation": 0.9995}, pw.GPrior()),
        ({"rows": 8, "columns": 12, "slopes": [2]}, pw.HyperG()),
    ],
)
def test_the_sampler_matches_enumeration(shape, prior):
    formula, data = table(**shape)
    exact, drawn = pw.average(formula, data, prior=prior), sampled(formula, data, prior=prior)
    assert_within_error(drawn, exact.inclusion)
    np.testing.assert_allclose(drawn.prior_inclusion, exact.prior_inclusion)
    gap = (drawn.summary() - exact.summary()).abs().div(exact.summary()["sd"], axis=0)
    assert gap["mean"].max() < 0.08
    law = exact.result.coefficients
    for level in (0.025, 0.5, 0.975):
        value, error = drawn.result.coefficients.ppf(level), np.sqrt(level * (1 - level) / 2000)
        assert (law.cdf(value - 1e-12) < level + 4 * error).all()
        assert (law.cdf(value) > level - 4 * error).all()
    with pytest.raises(AssertionError):
        assert_within_error(
            drawn, pw.average(formula, data, prior=prior, model_prior=0.1).inclusion
        )


@pytest.mark.parametrize(
    "beliefs",
    [
        (pw.LPTN(0.5, 0.1), pw.Normal(0, 1)),
        (pw.LPTN(-1, 0.1), pw.Student(0.3, 0.2, per_sigma=True)),
    ],
    ids=repr,
)
def test_beliefs_match_quadrature(beliefs):
    formula, data = table(25, 3, [0.9, 0, 0.2], correlation=0.8, noise=1.3)
    priors = dict(zip(["x0", "x1"], beliefs, strict=True))
    found = pw.average(
        formula, data, prior=pw.GPrior(), model_prior="uniform", priors=priors, seed=1
    )
    inclusion, mean = by_quadrature(data, beliefs)
    assert_within_error(found, inclusion)
    summary = found.summary()
    assert summary.loc["x0", "mean"] == pytest.approx(mean, abs=0.08 * summary.loc["x0", "sd"])
    assert found.predict(data)["mean"].mean() == pytest.approx(data["y"].mean())
    assert repr(beliefs[0]) in repr(found)


def test_beliefs_on_a_whole_factor_match_the_exact_evidence():
    soils = soil_table()
    priors = {"soil": pw.Normal(0.5, 0.5, per_sigma=True)}
    found = pw.average("y ~ soil + x0", soils, include="x0", priors=priors, seed=1)
    fits = (
        pw.fit("y ~ soil + x0", soils, priors={**priors, "*": pw.ZellnerSiow()}),
        pw.fit("y ~ x0", soils, priors=pw.ZellnerSiow()),
    )
    wanted = special.softmax([fit.result.posterior.exact.log_evidence for fit in fits])[0]
    assert 0.02 < wanted < 0.98
    assert_within_error(found, [wanted, 1])


def test_a_hundred_terms_are_sampled_and_not_enumerated():
    formula, data = table(150, 100, [1, 0, 0, -1, 0, 0, 0.8])
    found = pw.average(formula, data, draws=400, seed=1)
    assert found.converged
    assert list(found.inclusion.index[found.inclusion > 0.5]) == ["x0", "x3", "x6"]
    assert max(map(len, repr(found).splitlines())) <= 100
    assert found.inclusion.equals(pw.average(formula, data, draws=400, seed=1).inclusion)


def test_a_sampler_that_has_not_converged_says_so():
    # x0 + x1 and x2 + x3 explain y equally well, and every model between them is far less likely.
    formula, data = table(30, 6, [1, 1], correlation=0, noise=0.01)
    data["x3"] = data["x0"] + data["x1"] - data["x2"] + 0.001 * data["x3"]
    assert 0.1 < pw.average(formula, data, model_prior=1e-6).inclusion["x0"] < 0.9
    with pytest.warns(pw.PriorwiseWarning, match="did not converge.*x0"):
        found = sampled(formula, data, model_prior=1e-6, draws=100)
    assert not found.converged
    assert "NOT CONVERGED" in repr(found)


def test_independent_draws_of_coefficients_that_are_mostly_zero_pass_the_check():
    generator, chains = np.random.default_rng(0), ModelChains.__new__(ModelChains)
    chains.edges, chains.traced = np.array([1, 6]), [f"x{at}" for at in range(100)]
    out = np.zeros((4, 2000, 106))
    present = generator.random((4, 2000, 100)) < 0.21
    out[..., 6:] = present * generator.exponential(size=present.shape)
    names, traces = chains.monitored(out)
    assert len(names) > 30
    assert quick_check(traces)[0].max() < 1.01


def test_the_sampler_holds_under_two_bytes_for_each_draw_of_each_term():
    formula, data = table(60, 300, [2, -2], correlation=0)
    sampled(formula, data, draws=100, model_prior=0.001)
    tracemalloc.start()
    try:
        found = sampled(formula, data, draws=5000, model_prior=0.001)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.models(1).terms[1] == ("x0", "x1")
    assert peak < 2 * 4 * 5000 * 300
