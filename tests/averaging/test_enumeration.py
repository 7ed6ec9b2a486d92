"""Enumerated averages against brute force and published figures."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import priorwise as pw
from priorwise.inference.subsets import enumeration, factors
from tests.averaging.oracles import Brute, one_model
from tests.averaging.problems import table


@pytest.mark.parametrize(
    "prior", [pw.GPrior(), pw.ZellnerSiow(), pw.HyperG(), pw.HyperGN()], ids=repr
)
def test_everything_matches_brute_force(prior):
    formula, data = table(18, 4, [1, 0, -0.6])
    found, brute = pw.average(formula, data, prior=prior, seed=1), Brute(data, prior)
    np.testing.assert_allclose(found.inclusion, brute.inclusion, atol=1e-7)
    for row, got in zip(np.eye(5), found.summary().to_numpy(), strict=True):
        mean, sd, cdf = brute.linear(row)
        np.testing.assert_allclose(got[:2], [mean, sd], rtol=1e-6)
        for level, value in zip((0.5, 0.025, 0.975), got[2:5], strict=True):
            assert cdf(value - 1e-9) - 5e-4 < level < cdf(value + 1e-9) + 5e-4
    row, got = np.append(1, data.iloc[3, :4]), found.predict(data).iloc[3]
    assert got["mean"] == pytest.approx(brute.linear(row)[0], rel=1e-7)
    assert got["mean_sd"] == pytest.approx(brute.linear(row)[1], rel=0.03)
    assert brute.linear(row)[2](got["mean_2.5%"]) == pytest.approx(0.025, abs=0.005)
    assert brute.linear(row, noise=1)[2](got["new_97.5%"]) == pytest.approx(0.975, abs=0.005)


def test_hald_matches_bas(reference):
    published = json.loads((reference / "published/hald.json").read_text())["published"]
    arguments = "Y ~ X1 + X2 + X3 + X4", reference / "published/hald.csv"
    found, wanted = pw.average(*arguments, prior=pw.GPrior()), published["g_prior"]
    assert found.inclusion.to_dict() == pytest.approx(wanted["inclusion"], abs=1e-6)
    means = list(wanted["bma_mean_centred"].values())[1:]
    np.testing.assert_allclose(found.summary()["mean"][1:], means, atol=1e-4)
    for got, model in zip(found.models(5).itertuples(), wanted["top_models"], strict=True):
        assert list(got.terms) == model["terms"]
        assert got.log_bayes_factor == pytest.approx(model["log_bf_vs_null"], abs=1e-5)
    laplace = published["zs_null"]["inclusion"]
    assert pw.average(*arguments).inclusion.to_dict() == pytest.approx(laplace, abs=0.021)


def test_attitude_matches_bayesfactor_and_bms(reference):
    case = json.loads((reference / "published/attitude.json").read_text())
    arguments, published = (
        (case["formula"], reference / "published/attitude.csv"),
        case["published"],
    )
    models = pw.average(*arguments, prior=pw.ZellnerSiow(np.sqrt(2) / 4)).models()
    found = dict(zip(map(" + ".join, models["terms"]), models["log_bayes_factor"], strict=True))
    for terms, factor in published["bayesfactor"]["bf_vs_intercept_only"].items():
        assert np.exp(found[terms]) == pytest.approx(
            factor, rel=2e-4, abs=0.5 if factor > 9 else 5e-4
        )
    for name, model_prior in (("bms_uniform", "uniform"), ("bms_fixed", 1 / 3)):
        wanted = pd.DataFrame(published[name]).T
        summary = pw.average(*arguments, prior=pw.GPrior(), model_prior=model_prior).summary()
        np.testing.assert_allclose(summary.loc[wanted.index, wanted.columns], wanted, atol=1e-6)


@pytest.mark.parametrize("prior", [pw.ZellnerSiow(), pw.HyperG()], ids=repr)
@pytest.mark.parametrize(("rows", "slopes"), [(15, [1]), (50_000, [20, 20]), (50_000, [])])
def test_tabulated_factors_hold_from_no_fit_to_a_nearly_perfect_one(prior, rows, slopes):
    formula, data = table(rows, 12, slopes)
    found = pw.average(formula, data, prior=prior)
    models = found.models(None)
    assert len(models) == 4096
    assert np.isfinite(models["log_probability"]).all()
    assert models["probability"].sum() == pytest.approx(1)
    for model in models.iloc[[0, 1, 50, 2000, -1]].itertuples():
        terms, _ = one_model(data[list(model.terms)].to_numpy(), data["y"].to_numpy(), prior)
        wanted = special.logsumexp(terms)
        assert model.log_bayes_factor == pytest.approx(wanted, abs=2 * factors.TABLE_ERROR)


def test_a_sample_of_the_unlisted_models_stands_for_them(monkeypatch):
    formula, data = table(40, 12, [0.5, 0.3])
    exact = pw.average(formula, data, model_prior="uniform", seed=1).summary()
    monkeypatch.setattr(enumeration, "MOST_LISTED", 512)
    rough = pw.average(formula, data, model_prior="uniform", seed=1).summary()
    assert 0 < (rough - exact).abs().div(exact["sd"], axis=0)[["mean", "sd"]].max().max() < 0.03


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 999), st.floats(-9, 9), st.permutations(range(5)))
def test_units_and_order_change_nothing(seed, power, order):
    formula, data = table(25, 5, [1, 0.4], seed=seed)
    changed = data.assign(x1=(data["x1"] + 1e3) * 10**power, y=data["y"] * 10**-power)[::-1]
    first = pw.average(formula, data).inclusion
    second = pw.average("y ~ " + "+".join(f"x{j}" for j in order), changed).inclusion
    np.testing.assert_allclose(first, second[first.index], atol=1e-8)
