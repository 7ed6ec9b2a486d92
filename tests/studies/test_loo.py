"""Leave-one-out and comparisons, against refits, ArviZ and published figures."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference.pareto import leave_one_out, smooth
from priorwise.studies import loo as module
from tests.oracles import log_rows, quadrature


def table(rows=25):
    generator = np.random.default_rng(4)
    a, b, noise = generator.normal(size=(3, rows))
    columns = {"a": a, "b": b, "y": 1 + 0.8 * a + noise, "w": generator.integers(1, 4, rows)}
    return pd.DataFrame(columns | {"count": generator.poisson(np.exp(0.5 * a))})


def test_smoothing_is_that_of_arviz():
    base = pytest.importorskip("arviz_stats.base")
    ratios = (
        np.random.default_rng(1).normal(size=(6, 4000)) ** 2 * np.linspace(0.05, 0.6, 6)[:, None]
    )
    weights, shape = smooth(ratios)
    log_weights, wanted = base.array_stats.psislw(-ratios, axis=-1)
    np.testing.assert_allclose(shape, wanted, atol=1e-6)
    np.testing.assert_allclose(np.log(weights), log_weights, atol=1e-6)


@pytest.mark.parametrize("power", [1.0, 0.4])
def test_a_rows_score_is_its_mean_density_under_the_smoothed_weights(power):
    logs = -0.3 * np.random.default_rng(2).normal(size=(5, 1000)) ** 2
    weights, shape = smooth(-power * logs)
    plain = special.logsumexp(logs, axis=1) - np.log(1000)
    wanted = [special.logsumexp(logs, axis=1, b=weights), plain, shape]
    np.testing.assert_allclose(leave_one_out(logs, np.full(5, power)), wanted, rtol=1e-9)
    assert np.isfinite(leave_one_out(1000 * logs, np.full(5, power))[:2]).all()


def test_least_squares_is_exact_with_variance_weights_and_an_offset():
    data = table()
    x, y, w = np.column_stack([np.ones(25), data["a"]]), data["y"] - data["b"], data["w"]
    wanted = []
    for row in range(25):
        keep = np.arange(25) != row
        inverse = np.linalg.inv(x[keep].T * w[keep].to_numpy() @ x[keep])
        beta = inverse @ x[keep].T @ (w * y)[keep]
        variance = w[keep] @ (y - x @ beta)[keep] ** 2 / 22
        scale = np.sqrt(variance * (1 / w[row] + x[row] @ inverse @ x[row]))
        wanted.append(stats.t.logpdf(y[row], 22, x[row] @ beta, scale))
    found = pw.fit("y ~ a + offset(b)", data, var_weights="w").loo()
    np.testing.assert_allclose(found.pointwise["elpd"], wanted, rtol=1e-9)
    assert found.se == pytest.approx(5 * np.std(wanted, ddof=1))


@pytest.mark.parametrize("sigma", [1.2, pw.InverseGamma(2, 1)], ids=repr)
def test_a_conjugate_row_is_a_ratio_of_evidences(sigma):
    data = table().assign(w=np.linspace(0.3, 3, 25))
    belief = pw.Normal(0, 1, per_sigma=True)
    options = {"priors": {"a": belief}, "sigma": sigma, "freq_weights": "w"}
    fit = pw.fit("y ~ a", data, **options)
    less = data.assign(w=data["w"] - (data.index == 20))
    wanted = fit.log_evidence().value - pw.fit("y ~ a", less, **options).log_evidence().value
    assert fit.loo().pointwise["elpd"][20] == pytest.approx(wanted)


@pytest.mark.parametrize("family", ["poisson", "lptn"])
def test_sampled_rows_match_quadrature_without_each(family):
    data, priors = table(15), {"a": pw.LPTN(0.5, 1)}
    data["y"] = data["count"] if family == "poisson" else data["y"] - 1
    known = {} if family == "poisson" else {"sigma": 1.0}
    law, wanted = pw.families.resolve(family), []
    for row in data.itertuples():
        rest = quadrature(data.drop(row.Index), ["a"], priors, family=law, points=60, **known)["a"]
        wanted.append(np.log(np.exp(log_rows(law, row.y, rest.values * row.a)) @ rest.mass))
    found = pw.fit("y ~ 0 + a", data, family=family, priors=priors, seed=1, **known).loo()
    assert found.elpd == pytest.approx(sum(wanted), abs=0.15)
    assert found.elpd + found.p_loo > sum(wanted) + 0.25  # what a fit to all the rows would claim


@pytest.mark.parametrize(
    ("formula", "family", "error"), [("y ~ a", "gaussian", 1e-8), ("count ~ a", "poisson", 0.25)]
)
def test_a_frequency_of_three_is_three_copies(formula, family, error):
    data = table()
    weighted = pw.fit(formula, data, family=family, freq_weights="w", seed=1).loo()
    copies = pw.fit(formula, data.loc[data.index.repeat(data["w"])], family=family, seed=1).loo()
    for name in ("elpd", "se", "p_loo"):
        assert getattr(weighted, name) == pytest.approx(getattr(copies, name), abs=error)


def test_screening_many_rows_changes_next_to_nothing(monkeypatch):
    data = table(1500)
    data.loc[7, "a"] = 5
    result = pw.fit("count ~ a + b", data, family="poisson", seed=1).result
    full = module.loo(result, 0, 1)
    monkeypatch.setattr(module, "_MANY", 0)
    screened = module.loo(result, 0, 1)
    assert screened.pointwise["pareto_k"].isna().mean() > 0.9
    assert screened.pointwise.loc[7, "pareto_k"] == pytest.approx(full.pointwise.loc[7, "pareto_k"])
    assert screened.elpd == pytest.approx(full.elpd, abs=0.5)


def test_a_row_that_dominates_is_refitted_or_named():
    data = table()
    data.loc[3, ["a", "y"]] = 30, 17
    exact = pw.fit("y ~ a", data).loo()
    fit = pw.fit("y ~ a", data, priors={"a": pw.LPTN(0, 100)}, seed=1)
    with pytest.warns(pw.PriorwiseWarning, match="positions 3 "):
        assert fit.loo(refit=0).unreliable == (3,)
    mended = fit.loo()
    assert (mended.refitted, mended.unreliable) == ((3,), ())
    assert mended.pointwise["elpd"][3] == pytest.approx(exact.pointwise["elpd"][3], abs=0.3)


def test_a_refit_with_a_closed_form_is_exact():
    data, prior = table(), pw.Ridge(pw.Gamma(1, 1), standardize=False)
    data.loc[3, ["a", "y"]] = 30, 5
    found = pw.fit("y ~ a", data, priors=prior, seed=1).loo()
    whole, rest = (pw.fit("y ~ a", d, priors=prior).log_evidence() for d in (data, data.drop(3)))
    assert found.refitted == (3,)
    assert found.pointwise["elpd"][3] == pytest.approx(whole.value - rest.value)


def test_a_row_that_no_other_can_predict_is_named():
    fit = pw.fit("y ~ a + only", table().assign(only=np.arange(25) == 6), seed=1)
    with pytest.warns(pw.PriorwiseWarning, match="proper priors"):
        assert fit.loo().unreliable == (6,)


def test_loo_needs_rows_and_a_prior_free_of_them():
    result = pw.fit("count ~ a", table(), family="poisson", seed=1).result
    bare = pw.Fit(replace(result, model=replace(result.model, rows=None)))
    for ask in (bare.loo, bare.log_evidence, lambda: bare.sensitivity("a")):
        with pytest.raises(pw.PriorwiseError, match="rows"):
            ask()
    with pytest.raises(pw.PriorwiseError, match="GPrior"):
        pw.fit("y ~ a", table(), priors=pw.UnitInformation()).loo()


def test_wells(reference):
    data = pd.read_csv(reference / "published/wells.csv")
    published = json.loads((reference / "published/wells.json").read_text())["published"]
    for name, terms in (("dist_only", "dist100"), ("dist_arsenic", "dist100 + arsenic")):
        priors = pw.Student(0, 2.5, df=7)
        found = pw.fit(f"switched ~ {terms}", data, family="binomial", priors=priors, seed=1).loo()
        wanted = [published[name][label] for label in ("elpd_loo", "se", "p_loo")]
        np.testing.assert_allclose([found.elpd, found.se, found.p_loo], wanted, atol=0.3)


def test_roaches(reference):
    data = pd.read_csv(reference / "published/roaches.csv")
    published = json.loads((reference / "published/roaches.json").read_text())["published"]
    formula = "y ~ roach100 + treatment + senior + offset(log(exposure2))"
    fits = {f: pw.fit(formula, data, family=f, seed=1) for f in ("poisson", "negative_binomial")}
    with pytest.warns(pw.PriorwiseWarning, match="Leave-one-out is unreliable"):
        found = pw.compare(fits, refit=0)  # as published
    wanted = published["loo_vignette"]["negbin"]
    np.testing.assert_allclose(
        found[["elpd", "se"]].iloc[0], [wanted["elpd_loo"], wanted["se"]], atol=1
    )
    gap = published["rstanarm_vignette"]["elpd_poisson_minus_negbin"]
    difference = found.loc["poisson", ["elpd_diff", "diff_se"]]
    np.testing.assert_allclose(difference.astype(float), [gap["diff"], gap["se"]], rtol=0.03)


def test_a_comparison_ranks_weighs_and_gives_bayes_factors():
    data = table(60)
    formulas = {"none": "y ~ b", "true": "y ~ a", "more": "y ~ a + b"}
    fits = {name: pw.fit(text, data, priors=pw.GPrior()) for name, text in formulas.items()}
    found = pw.compare(fits)
    assert found.index[-1] == "none"
    gaps = fits["none"].loo().pointwise["elpd"] - fits[found.index[0]].loo().pointwise["elpd"]
    assert found.loc["none", "elpd_diff"] == pytest.approx(gaps.sum())
    assert found.loc["none", "diff_se"] == pytest.approx(np.sqrt(60) * gaps.std())
    np.testing.assert_allclose(found[["pseudo_bma_weight", "stacking_weight"]].sum(), 1)
    assert found["pseudo_bma_weight"].iloc[1] > 0.1  # a near tie stays one
    density = np.exp([fits[name].loo().pointwise["elpd"] for name in found.index])
    assert (density / (found["stacking_weight"].to_numpy() @ density)).mean(axis=1).max() < 1 + 1e-6

    def against_null(column):  # Liang et al. (2008), with g = n
        return 29 * np.log(61) - 29.5 * np.log1p(60 * (1 - data["y"].corr(data[column]) ** 2))

    factors = found["log_bayes_factor"]
    assert factors["none"] - factors["true"] == pytest.approx(against_null("b") - against_null("a"))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "is flat"),
        ({"priors": pw.CTN(0, 1)}, "improper"),
        ({"priors": pw.GPrior(), "sigma": pw.HalfNormal(2)}, "arbitrary"),
        ({"priors": {"*": pw.GPrior(), "Intercept": pw.Normal(0, 5)}}, "arbitrary"),
    ],
)
def test_no_bayes_factor_is_given_where_it_would_be_arbitrary(options, reason):
    fits = {"null": pw.fit("y ~ 1", table()), "slope": pw.fit("y ~ a", table(), seed=1, **options)}
    found = pw.compare(fits)
    assert found["log_bayes_factor"].isna().all()
    assert reason in "".join(found["note"])


@pytest.mark.filterwarnings("ignore::priorwise.PriorwiseWarning")
def test_fits_to_different_data_are_refused():
    data = table().assign(
        p=lambda frame: frame["a"].mask(frame.index == 1),
        q=lambda frame: frame["a"].mask(frame.index == 2),
        count=lambda frame: frame["count"] + 1,
    )
    first = pw.fit("count ~ p", data)
    for other, message in (
        (pw.fit("count ~ q", data), "different rows"),
        (pw.fit("log(count) ~ p", data), "different responses"),
        (pw.fit("count ~ p", data, freq_weights="w"), "different freq_weights"),
        (pw.fit("count ~ p", data, family="poisson", seed=1), "probabilities of counts"),
        ("text", "two or more fits"),
    ):
        with pytest.raises(pw.PriorwiseError, match=message):
            pw.compare({"one": first, "other": other})


def test_eight_gamma_rows_score_as_eight_fits_to_the_other_seven_do():
    """Every Pareto k is under 0.7 here, yet smoothing alone is 0.9 too high."""
    generator = np.random.default_rng(11)
    x, z = generator.normal(size=(2, 8))
    data = pd.DataFrame({"x": x, "z": z, "y": generator.gamma(4, np.exp(0.5 * x) / 4)})
    exact = 0
    for row in data.itertuples():
        rest = pw.fit("y ~ x + z", data.drop(row.Index), family="gamma", seed=2).result.posterior
        mean = np.exp(rest.coefficients @ [1, row.x, row.z])
        shape = rest.hyperparameters[..., 0] ** -2
        exact += np.log(stats.gamma.pdf(row.y, shape, scale=mean / shape).mean())
    found = pw.fit("y ~ x + z", data, family="gamma", seed=1).loo()
    assert found.elpd == pytest.approx(exact, abs=0.25)
    assert not found.unreliable
