"""A posterior as a prior, and what a prior is worth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import priorwise as pw


def table(rows=80, seed=3, shift=5.0):
    generator = np.random.default_rng(seed)
    a, b, noise = generator.normal(size=(3, rows))
    columns = {"a": a + shift, "b": a + 0.3 * b, "y": 0.5 * a + noise, "g": np.arange(rows) % 8}
    soil = np.array(["clay", "fine sand", "loam-rich"])[np.arange(rows) % 3]
    return pd.DataFrame(columns | {"soil": soil, "count": generator.poisson(np.exp(0.5 * a))})


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0.0, 5.0, 2000.0]), st.integers(12, 60))
def test_two_steps_match_one_fit_to_all_the_rows(seed, shift, cut):
    data, formula = table(seed=seed, shift=shift), "y ~ a * b + soil"
    priors = pw.fit(formula, data[:cut], sigma=1.3, seed=1).as_prior(tails="normal")
    second = pw.fit(formula, data[cut:], priors=priors, sigma=1.3).summary()
    whole = pw.fit(formula, data, sigma=1.3).summary()
    assert ((second["mean"] - whole["mean"]) / whole["sd"]).abs().max() < 1e-6
    np.testing.assert_allclose(second["sd"], whole["sd"], rtol=1e-6)


def test_a_discount_is_a_weight_on_the_earlier_rows():
    data = table().assign(w=np.where(np.arange(80) < 40, 0.25, 1))
    priors = pw.fit("y ~ a + b", data[:40], sigma=1).as_prior(tails=pw.Normal, discount=0.75)
    second = pw.fit("y ~ a + b", data[40:], priors=priors, sigma=1).summary()
    whole = pw.fit("y ~ a + b", data, freq_weights="w", sigma=1).summary()
    np.testing.assert_allclose(second[["mean", "sd"]], whole[["mean", "sd"]], rtol=1e-6)


def test_the_beliefs_are_robust_readable_and_replace_the_defaults():
    data = table(800)
    priors = pw.fit("count ~ a + b", data[:400], family="poisson", seed=1).as_prior(label="2024")
    assert [key.split()[0] for key in priors] == ["a", "b", "Intercept"]
    assert max(map(len, priors)) < 40
    assert all(isinstance(belief, pw.LPTN) and belief.label == "2024" for belief in priors.values())
    second = pw.fit("count ~ a + b", data[400:], family="poisson", priors=priors, seed=1)
    assert not any(site.default for site in second.result.model.sites)
    whole = pw.fit("count ~ a + b", data, family="poisson", seed=1).summary()
    assert ((second.summary()["mean"] - whole["mean"]) / whole["sd"]).abs().max() < 0.4


def test_a_drift_in_the_level_leaves_the_slopes_beliefs_standing():
    data = table(200)
    priors = pw.fit("y ~ a", data[:100], seed=1).as_prior()
    later = pw.fit("y ~ a", data[100:].assign(y=data["y"] + 3), priors=priors, seed=1)
    assert list(later.conflicts()["verdict"]) == ["agrees", "set aside"]


def test_chosen_keys_carry_their_marginal_posterior():
    fit = pw.fit("y ~ a + b + soil + s(g)", table(), seed=1)
    (belief,) = fit.as_prior("a - b", tails=pw.Student(0, 1, df=7)).values()
    gap = fit.draws["a"] - fit.draws["b"]
    assert (belief.loc, belief.scale, belief.df) == pytest.approx((gap.mean(), gap.std(ddof=1), 7))
    assert len(fit.as_prior(["soil", "a"])) == 3


@pytest.mark.parametrize(
    ("formula", "carried"),
    [
        ("y ~ scale(a) + b", ["b"]),
        ("y ~ center(a) * b", ["center(a)", "center(a):b"]),
        ("y ~ I(a - mean(a)) + b", ["b"]),
        ("y ~ a + b + s(g)", ["a", "b"]),
    ],
)
def test_what_the_next_fit_would_mean_otherwise_is_not_carried(formula, carried):
    with pytest.warns(pw.PriorwiseWarning, match="leaves out Intercept"):
        priors = pw.fit(formula, table(), seed=1).as_prior()
    assert [key.split()[0] for key in priors] == carried


def test_constants_that_are_written_out_are_carried():
    formula = "y ~ scale(a, center=5, scale=2) + poly(b, 2, raw=True)"
    assert len(pw.fit(formula, table(), seed=1).as_prior()) == 4


def test_a_new_group_adds_the_variation_between_groups():
    data = table().assign(y=lambda frame: frame["y"] + np.sin(frame["g"]))
    fit = pw.fit("y ~ b + (1 | g) + (0 + b | g)", data, seed=1)
    for name, spread in (("Intercept", "sd(g)"), ("b", "sd(b | g)")):
        wanted = np.sqrt(fit.draws[name].var(ddof=1) + np.mean(fit.draws[spread] ** 2))
        assert fit.as_prior(name, new_group=True)[name].scale == pytest.approx(wanted)
        assert fit.as_prior(name)[name].scale < 0.9 * wanted
    assert fit.as_prior(new_group="g") == fit.as_prior(new_group=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": "c"}, "Nothing in the model"),
        ({"keys": []}, "1 to 300"),
        ({"keys": ["a", "b", "a - b"]}, "follow from the others"),
        ({"tails": "fat"}, "'lptn'"),
        ({"discount": 1}, "share of the information"),
        ({"new_group": True}, "no group effects"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.fit("y ~ a + b", table(), seed=1).as_prior(**options)


def lptn_information(shape):
    """E[-(log g)''] piece by piece: the core, the tails, and the jump of the slope at the kinks."""
    tau, theta = shape.kink, shape.theta
    z = np.geomspace(tau, 1e8, 200_000)
    bend = (1 + theta / np.log(z) + theta / np.log(z) ** 2) / z**2
    jump = (1 + theta / np.log(tau)) / tau - tau
    tails = np.trapezoid(bend * np.exp(shape.log_density(z)), z)
    return shape.rho - 2 * tails + 2 * jump * np.exp(shape.log_density(np.array(tau)))


@pytest.mark.parametrize(
    ("belief", "rows"),
    [
        (pw.Normal(0, 0.5), 16),
        (pw.Normal(0, 0.5, per_sigma=True), 4),
        (pw.Student(0, 0.5, df=4), 16 * 5 / 7),
        (pw.LPTN(0, 0.5), 16 * lptn_information(pw.LPTN(0, 1).shape)),
    ],
    ids=repr,
)
def test_a_belief_about_a_mean_in_rows(belief, rows):
    fit = pw.fit("y ~ 1", table(), priors={"Intercept": belief}, sigma=2, draws=100, seed=1)
    assert fit.prior_sample_size("Intercept") == pytest.approx(rows, rel=1e-5)


def test_heavy_tailed_errors_make_a_row_worth_less():
    priors = {"Intercept": pw.Normal(0, 0.5)}
    fit = pw.fit("y ~ 1", table(), family="student", priors=priors, sigma=2, seed=1)
    assert fit.prior_sample_size("Intercept") == pytest.approx(16 * 7 / 5, rel=1e-4)


@pytest.mark.parametrize("name", ["poisson", "probit", "gamma"])
def test_a_rows_information_is_that_of_statsmodels(name):
    data = table(1000).assign(y=lambda frame: np.exp(0.5 * frame["y"]))
    family, theirs, y = {
        "poisson": ("poisson", sm.families.Poisson(), data["count"]),
        "probit": (
            pw.families.Binomial("probit"),
            sm.families.Binomial(sm.families.links.Probit()),
            1.0 * (data["y"] > 1),
        ),
        "gamma": ("gamma", sm.families.Gamma(sm.families.links.Log()), data["y"]),
    }[name]
    fit = pw.fit(
        "y ~ a + b", data.assign(y=y), family=family, priors={"a": pw.Normal(0, 2)}, seed=1
    )
    scale = np.median(fit.result.posterior.hyperparameters[..., 0]) ** 2
    error = sm.GLM(y, sm.add_constant(data[["a", "b"]]), theirs).fit(scale=scale).bse["a"]
    assert fit.prior_sample_size("a") == pytest.approx(1000 * error**2 / 4, rel=0.02)


def test_rows_in_groups_are_worth_less():
    priors = {"Intercept": pw.Normal(0, 0.5), "sd(g)": 0.7}
    fit = pw.fit("y ~ 1 + (1 | g)", table(), priors=priors, sigma=2, seed=1)
    assert fit.prior_sample_size("Intercept") == pytest.approx((4 + 10 * 0.49) / 0.25)


def test_what_cannot_be_counted_in_rows_is_refused():
    with pytest.raises(pw.PriorwiseError, match=r"improper.*LPTN"):
        pw.fit("y ~ a", table(), priors=pw.CTN(0, 1), seed=1).prior_sample_size("a")
    twins = table().assign(b=lambda frame: frame["a"])
    with pytest.raises(pw.PriorwiseError, match="collinear"):
        pw.fit("y ~ a + b", twins, priors=pw.Normal(0, 1)).prior_sample_size("a")
