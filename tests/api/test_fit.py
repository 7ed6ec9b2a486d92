"""`fit`'s options, and the promises of the `Fit` that it returns."""

import pickle
from dataclasses import FrozenInstanceError, replace
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from threadpoolctl import threadpool_info, threadpool_limits

import priorwise as pw
from priorwise.inference.posterior import Convergence
from priorwise.numerics.threads import one_thread

FORMULA = "poverty ~ graduates + urban"


@pytest.fixture(scope="module")
def data():
    return pw.example("poverty")


@pytest.mark.parametrize(
    ("prob", "ends"), [(0.95, ["2.5%", "97.5%"]), (0.997, ["0.15%", "99.85%"])]
)
def test_the_default_summary_is_least_squares_with_exact_levels(data, prob, ends):
    summary, known = pw.fit(FORMULA, data).summary(prob), smf.ols(FORMULA, data).fit()
    assert list(summary.index) == ["Intercept", "graduates", "urban", "sigma"]
    np.testing.assert_allclose(summary["mean"][:3], known.params, rtol=1e-10)
    np.testing.assert_allclose(summary[ends][:3], known.conf_int(1 - prob), rtol=1e-9)
    assert (summary.mcse_mean == 0).all()


def test_a_sampled_summary_describes_its_draws(data):
    fit = pw.fit(FORMULA, data, priors=pw.LPTN(0, 1), draws=300, chains=3, seed=1)
    draws, row = fit.draws["urban"], fit.summary().loc["urban"]
    assert draws.shape == (3, 300)
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.5, 0.025, 0.975])]
    np.testing.assert_allclose(row[:5], expected)
    assert row.mcse_mean > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wieghts": "urban"}, "freq_weights= for repeated rows"),
        ({"prior": {}}, "Did you mean 'priors'"),
        ({"trials": "urban"}, "no meaning for the gaussian"),
        ({"event": "yes"}, "no meaning for the gaussian"),
        ({"family": "binomial", "var_weights": "urban"}, "no meaning for the binomial"),
        ({"draws": 0}, "draws must be a whole number"),
        ({"chains": 2.5}, "chains must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"draws": 10**9}, "fewer draws"),
    ],
)
def test_unknown_and_inapplicable_options_are_refused(data, options, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.fit(FORMULA, data, **options)


def test_a_picked_seed_is_recorded_and_repeats_the_fit(data):
    first = pw.fit(FORMULA, data)
    again = pw.fit(FORMULA, data, seed=first.seed)
    np.testing.assert_array_equal(first.draws["sigma"], again.draws["sigma"])
    assert first.seed != pw.fit(FORMULA, data).seed


def test_nothing_that_the_caller_holds_can_change_a_fit(data):
    frame, priors = data.copy(), {"urban": [pw.LPTN(0.1, 0.02)]}
    fit = pw.fit(FORMULA, frame, priors=priors, seed=1)
    expected = pw.fit(FORMULA, data, priors=priors, seed=1).to_dict()
    frame.loc[:, "poverty"] = 0.0
    priors["urban"].clear()
    for table in (fit.summary(), fit.conflicts()):
        table.iloc[:, 3] = 0.0
    with pytest.raises(ValueError, match="read-only"):
        fit.draws["urban"][0, 0] = 1
    with pytest.raises(FrozenInstanceError):
        fit.result = None
    assert fit.to_dict() == expected
    assert fit.result.arguments["priors"]["urban"]


@pytest.mark.parametrize("priors", [None, pw.LPTN(0, 1)])
def test_a_fit_survives_pickling(data, priors):
    fit = pw.fit("poverty ~ scale(graduates) + log(urban)", data, priors=priors, seed=1)
    text, copy = str(fit), pickle.loads(pickle.dumps(fit))
    assert str(copy) == text
    pd.testing.assert_frame_equal(copy.predict(data), fit.predict(data))


def test_draws_are_found_whatever_the_spacing_and_a_wrong_name_gets_a_hint(data):
    draws = pw.fit("poverty ~ log(urban) + sigma", data.assign(sigma=data.graduates)).draws
    assert list(draws) == ["Intercept", "log(urban)", "sigma", "sigma_"]
    assert (draws["sigma"] < 0).all()
    np.testing.assert_array_equal(draws["log( urban )"], draws["log(urban)"])
    assert "nothing" not in draws
    with pytest.raises(pw.PriorwiseError, match="Did you mean 'Intercept'"):
        draws["Intrecept"]


def test_a_fit_that_did_not_converge_says_so_everywhere(data, monkeypatch):
    module = import_module("priorwise.api.fit")
    solve, failed = module.solve, Convergence(False, 1.4, 12.0, ("urban",), 64)
    monkeypatch.setattr(module, "solve", lambda *given: replace(solve(*given), convergence=failed))
    with pytest.warns(pw.PriorwiseWarning, match="did not converge for urban"):
        fit = pw.fit(FORMULA, data)
    assert not fit.converged
    assert "Warning: The sampler did not converge for urban" in str(fit)
    assert "did not converge for urban" in fit._repr_html_()
    assert fit.to_dict()["not_converged"] == ["urban"]


def test_the_thread_limit_is_lifted_afterwards():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = threads()
        with one_thread():
            with one_thread():
                pass
            assert threads() == {1}
        assert threads() == before


def test_an_example_carries_its_source_and_a_wrong_name_lists_the_rest(data):
    assert "Census" in data.attrs["source"]
    with pytest.raises(pw.PriorwiseError, match="poverty, election"):
        pw.example("../errors")
