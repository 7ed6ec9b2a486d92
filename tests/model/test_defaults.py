"""The default priors against their definition, and across ways of writing one model."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import priorwise as pw
from benchmarks import two_arms
from priorwise.data.prepare import prepare
from priorwise.families import Categorical, resolve
from priorwise.model.build import build_model
from priorwise.model.defaults import NARROWED
from priorwise.model.defaults.coefficients import LEVEL, WIDTH
from priorwise.model.defaults.few_events import NARROWEST
from priorwise.model.defaults.rare import DEVIATION
from priorwise.model.existence import check_existence
from priorwise.model.sources import with_own_default

BELIEF, COUNT = pw.Normal(0, 1), 36
_random = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "y": _random.poisson(3, COUNT),
        "a": _random.normal(1, 2, COUNT),
        "year": _random.integers(2010, 2025, COUNT).astype(float),
        "arm": _random.choice(["active", "low", "placebo"], COUNT),
    }
).assign(b=lambda frame: frame.a + _random.normal(3, 1, COUNT))


def build(formula, priors=None, data=DATA, family="poisson", sigma=None, **reading):
    family = resolve(family)
    prepared = prepare(formula, data, binary=family.binary, reduce=family.gaussian, **reading)
    return build_model(prepared, family, priors=priors, sigma=sigma)


def default_root(model):
    sites = [site for site in model.sites if site.default]
    rows = [site.weights / site.belief.scale for site in sites]
    centres = [site.belief.loc / site.belief.scale for site in sites]
    return np.reshape(rows, (-1, len(model.names))), np.array(centres)


def on_rows(model):
    """The default's log density, as a quadratic in the linear predictor of the rows."""
    root, centres = default_root(model)
    length = np.linalg.norm(model.rows.matrix, axis=0)
    root = root / length @ np.linalg.pinv(model.rows.matrix / length, 1e-14)
    return np.column_stack([root.T @ root, root.T @ centres])


def assert_same(one, other, share=1e-6):
    assert_allclose(one, other, atol=share * np.abs(other).max())


def covariance(model):
    inverse = np.linalg.inv(default_root(model)[0])
    return inverse @ inverse.T


def test_the_default_is_a_g_prior_with_the_level_at_the_means():
    model = build("y ~ a * b")
    columns = model.rows.matrix[:, 1:]
    assert_allclose(covariance(model)[1:, 1:], WIDTH**2 * np.linalg.inv(np.cov(columns.T, ddof=0)))
    assert_allclose(model.sites[0].weights[1:], columns.mean(axis=0))
    assert model.sites[0].belief.loc == pytest.approx(np.log(DATA.y.mean()))
    assert model.sites[0].belief.scale == LEVEL


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("arm * I(year - 2017)", "arm * year"),
        ("arm * a", "C(arm, Treatment('placebo')) * a"),
        ("arm * a", "C(arm, Sum) * a"),
        ("arm * year", "0 + arm + arm:year"),
        ("arm + a", "0 + a + arm"),
        ("a + b", "I(a + b) + I(1e9 * (a - b))"),
        ("a", "0 + a + I(1 - a)"),
        ("0 + a + b", "0 + I(a + b) + b"),
        ("poly(year, 3)", "year + I(year**2) + I(year**3)"),
        ("poly(year, 2)", "I(year * 3e7) + I((year * 3e7)**2)"),
    ],
)
def test_columns_with_one_span_get_one_prior(one, other):
    check_existence(model := build(f"y ~ {other}"))
    assert_same(on_rows(model), on_rows(build(f"y ~ {one}")), 1e-5)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(-3000, 3000), st.floats(-8, 8))
def test_a_belief_on_a_slope_keeps_the_rest_free_of_origin_and_units(origin, log_unit):
    moved = DATA.assign(a=(DATA.a + origin) * 10**log_unit, b=DATA.b - origin)
    one, other = (build("y ~ a + b * arm", {"a": BELIEF}, data) for data in (moved, DATA))
    assert_same(on_rows(one), on_rows(other))


@pytest.mark.parametrize("prior", [BELIEF, pw.Flat(), pw.CTN(0, 1), pw.Ridge()], ids=repr)
@pytest.mark.parametrize("key", ["a", "a:b", ("b", "a")])
def test_the_other_slopes_and_the_level_keep_their_joint_marginal(key, prior):
    whole, model = build("y ~ a * b"), build("y ~ a * b", {key: prior})
    others = [at for at, name in enumerate(whole.names) if at and name not in np.ravel(key)]
    quantities = np.vstack([whole.sites[0].weights, np.eye(4)[others]])
    expected = quantities.T @ np.linalg.solve(
        quantities @ covariance(whole) @ quantities.T, quantities
    )
    root = default_root(model)[0]
    assert_same(root.T @ root, expected)


@pytest.mark.parametrize("prior", [BELIEF, pw.Flat()], ids=repr)
def test_a_contrast_removes_its_own_share_of_the_precision(prior):
    whole, key = covariance(build("y ~ a * b")), np.array([0, 1, -2, 0])
    root = default_root(build("y ~ a * b", {"a - 2*b": prior}))[0]
    assert_same(root.T @ root, np.linalg.inv(whole) - np.outer(key, key) / (key @ whole @ key))


@pytest.mark.parametrize(
    ("formula", "key"),
    [
        ("y ~ arm + a", "Intercept + arm[T.placebo]"),
        ("y ~ 0 + arm + a", "arm[placebo]"),
        ("y ~ 0 + arm + a", "arm[placebo] + 3*a"),
    ],
)
def test_a_belief_on_one_arm_takes_the_level_however_it_is_written(formula, key):
    plain = build("y ~ C(arm, Treatment('placebo')) + a", {"Intercept": BELIEF})
    assert_same(on_rows(build(formula, {key: BELIEF})), on_rows(plain))


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        (["a - b"], 2),
        (["a - b", "2*a - 2*b"], 2),
        (["a - b", "a + b"], 1),
        (["a - b", "a"], 1),
        (["Intercept + a", "Intercept + 2*a"], 1),
        (["Intercept + 2005*a + b", "a + 1e-9*b", "2*b"], 0),
    ],
)
def test_each_independent_key_takes_one_direction(keys, left):
    model = build("y ~ a + b", dict.fromkeys(keys, BELIEF))
    assert sum(site.default for site in model.sites) == left
    assert np.linalg.matrix_rank([site.weights for site in model.sites]) == 3


@pytest.mark.parametrize("events", [[0, 7, 2, 9], [0, 0, 0, 0]])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_totals_get_the_prior_of_their_patients(family, events):
    totals = pd.DataFrame({"t": [0, 1, 0, 1], "x": [1, 1, 5, 7], "n": [6, 24, 3, 50], "y": events})
    patients = totals.loc[totals.index.repeat(totals.n)]
    patients = patients.assign(y=(patients.groupby(level=0).cumcount() < patients.y).astype(int))
    tallied = patients.value_counts(["t", "x", "y"]).reset_index()
    formula = "y ~ t * x + (0 + x | t)"
    models = [
        build(formula, None, totals, family, trials="n")
        if family == "binomial"
        else build(f"{formula} + offset(log(n))", None, totals),
        build(formula, None, tallied, family, freq_weights="count"),
    ]
    expected = build(formula, None, patients, family)
    for model in models:
        assert_allclose(covariance(model), covariance(expected), rtol=1e-8)
        assert model.sites[0].belief.loc == pytest.approx(expected.sites[0].belief.loc)
        assert model.hyperparameters[1].prior.scale == pytest.approx(
            expected.hyperparameters[1].prior.scale
        )


@pytest.mark.parametrize("extra", ["I(a - 2*b)", "I(0*a + 3)", "I(0*a)"])
@pytest.mark.parametrize("start", ["", "0 + arm +"])
def test_a_redundant_column_leaves_the_prior_on_the_rows_as_it_was(start, extra):
    one, other = build(f"y ~ {start} a + b + {extra}"), build(f"y ~ {start} a + b")
    check_existence(one)
    assert_same(*(m.rows.matrix @ covariance(m) @ m.rows.matrix.T for m in (one, other)))


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ 0 + ."])
def test_more_columns_than_rows_have_a_posterior(formula):
    data = pd.DataFrame(np.random.default_rng(2).normal(size=(10, 15))).add_prefix("x")
    fit = pw.fit(formula, data.assign(y=data.x0 > 0), family="binomial", seed=1)
    assert fit.to_dict()["converged"]


def narrowest(share):
    """The sd of the contrast of an arm that has this share of the rows, and no event."""
    return (NARROWEST**-2 - DEVIATION**-2 + share * (1 - share) / WIDTH**2) ** -0.5


def test_separation_matches_quadrature_under_the_stated_default():
    data = {"t": [0, 1], "r": [0, 7], "n": [6, 24]}
    fit = pw.fit("r ~ t", data, family="binomial", trials="n", seed=1).summary().loc["t"]
    treated, t = np.meshgrid(np.linspace(-5, 3, 200), np.linspace(-10, 80, 900))
    log_weight = 7 * treated - 24 * np.logaddexp(0, treated) - 6 * np.logaddexp(0, treated - t)
    log_weight -= 0.5 * ((treated - 0.2 * t - special.logit(7 / 30)) / LEVEL) ** 2
    log_weight -= 0.5 * (t / narrowest(0.2)) ** 2
    exact = np.sum(special.softmax(log_weight) * t)
    assert fit["mean"] == pytest.approx(exact, abs=4 * fit["sd"] / np.sqrt(fit["ess_bulk"]))


def test_a_small_arm_with_few_events_keeps_its_false_positive_rate():
    default, jeffreys, wide = (
        two_arms.worst_rates((4, 30), prior)
        for prior in (two_arms.normal, two_arms.jeffreys, partial(two_arms.normal, width=WIDTH))
    )
    assert np.all(np.less_equal(default, jeffreys))
    assert wide[0] > 0.25
    assert two_arms.largest_shift((5, 20, 500)) < 0.25


# Arm `active` has no event, and each arm has the same mean of x, and as many of each sex.
SPARSE = pd.DataFrame(
    {
        "arm": ["active"] * 8 + ["low"] * 16 + ["placebo"] * 56,
        "x": np.repeat(_random.normal(size=40), 2) * np.resize([1, -1], 80),
        "sex": np.resize([0, 0, 1, 1], 80),
        "y": (np.arange(80) % 5 == 0) * (np.arange(80) > 7) * 1,
    }
).assign(t=lambda frame: (frame.arm == "active") * 1)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("formula", ["t", "t + x", "t * x + sex"])
def test_an_arm_with_no_event_is_as_narrow_beside_covariates(formula, family):
    model = build(f"y ~ {formula}", None, SPARSE, family)
    sd = dict(zip(model.names, np.sqrt(np.diag(covariance(model))), strict=True))
    assert sd["t"] == pytest.approx(narrowest(0.1))
    if formula == "t + x":
        assert sd["x"] == pytest.approx(WIDTH / SPARSE.x.std(ddof=0))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("arm * x + sex", "0 + C(arm, Sum) + C(sex) + arm:I(x + 2000)"),
        ("arm * sex + x", "0 + arm:C(sex) + x"),
        ("arm + x", "t + I(arm == 'low') + x"),
        ("arm + sex + x", "poly(dose, 2) + sex + I(x + 3 * t)"),
    ],
)
def test_the_limit_on_few_events_has_no_coding(one, other):
    data = SPARSE[1:].assign(dose=SPARSE.arm.map({"active": 9, "low": 1, "placebo": 0}))
    one, other = (build(f"y ~ {formula}", None, data) for formula in (one, other))
    assert one.sites[-1].key.endswith(NARROWED)
    assert_same(on_rows(one), on_rows(other))


@pytest.mark.parametrize(
    ("formula", "events"), [("arm", [5, 5, 20]), ("arm", [0, 100, 100]), ("x", [0, 0, 6])]
)
def test_five_events_in_each_arm_or_many_expected_or_a_trend_keep_the_width(formula, events):
    data = {"arm": list("abc"), "x": [0, 1, 3], "n": [200] * 3, "y": events}
    model = build(f"y ~ {formula}", None, data, "binomial", trials="n")
    centred = model.rows.matrix - model.rows.matrix.mean(axis=0)
    variances = np.linalg.eigvalsh(centred @ covariance(model) @ centred.T / 3)
    assert variances[variances > 1e-9] == pytest.approx(WIDTH**2)


@pytest.mark.parametrize("family", ["weibull", "cox", "lognormal"])
def test_an_arm_of_times_with_no_event_is_no_sure_effect(family):
    data = SPARSE.assign(time=np.where(SPARSE.y, np.linspace(0.01, 1, 80), 1))
    fit = pw.fit("Surv(time, y) ~ t + x", data, family=family, seed=1)
    assert 0.05 < fit.probability("t < 0") < 0.95  # the log-rank test has one-sided p = 0.10
    assert any("few events" in each["prior"] for each in fit.to_dict()["priors"])


def test_a_late_event_or_many_strata_leave_an_arm_of_times_as_narrow():
    row = np.arange(480)
    data = {"g": row // 4, "x": np.sin(row), "t": (row % 60 == 0) * 1, "s": row % 7 < 3}
    data |= {"time": 2 + np.cos(row), "y": (row % 4 == 1) * 1}
    fit = pw.fit("Surv(time, y) ~ x + t + s + strata(g)", data, family="cox", seed=1)
    assert fit.draws["t"].std() < NARROWEST


def test_a_log_time_ratio_is_limited_in_the_spread_of_the_times():
    data = SPARSE.assign(time=np.where(SPARSE.y, np.linspace(0.01, 1, 80), 1))
    fits = (
        pw.fit("Surv(time, y) ~ t", data.assign(time=data.time**power), family="lognormal", seed=1)
        for power in (1, 4)
    )
    one, other = (fit.draws["t"].mean() for fit in fits)
    assert other == pytest.approx(4 * one, rel=0.2)


@pytest.mark.parametrize("controls", [80, 2000])
def test_an_arm_with_no_event_is_no_sure_effect_beside_any_other(controls):
    table = {
        "t": [1, 0, 0, 0],
        "y": [0, 0, 1, 2],
        "n": [8, *np.multiply(controls, [0.8, 0.1, 0.1])],
    }
    for family, formula in (("binomial", "I(y > 0) ~ t"), ("ordinal", "y ~ t")):
        fit = pw.fit(formula, table, family=family, freq_weights="n", seed=1)
        assert 0.85 < fit.probability("t < 0") < 0.96  # the mid-p value is 0.8^8 / 2 = 0.08


def test_one_site_among_forty_with_no_event_is_no_sure_effect():
    sites = {"site": [f"s{k:02}" for k in range(40)], "n": [20] * 39 + [8], "y": [2] * 39 + [0]}
    fit = pw.fit("y ~ site", sites, family="binomial", trials="n", seed=1)
    *others, last = (fit.draws[f"site[T.{site}]"] for site in sites["site"][1:])
    assert 0.6 < np.mean(last < sum(others) / 39) < 0.9  # the mid-p value is 0.9^8 / 2 = 0.22


# Arm `active` lacks only the category `rash`.
CATEGORIES = SPARSE.assign(kind=np.where(SPARSE.y, "rash", np.resize(["cough", "none"], 80)))


def of_categories(formula, data=CATEGORIES, levels=(), **options):
    family = Categorical(levels=levels)
    return pw.fit(formula, data, family=family, seed=1, **options).result.model


def prior_sd(model, weights):
    own = np.array([weights.get(name, 0) for name in model.names])
    return np.linalg.norm(own @ np.linalg.pinv(default_root(model)[0]))


@pytest.mark.parametrize("priors", [None, {"x": pw.Normal(0, 1)}, {"rash~x": pw.Flat()}])
def test_a_category_that_an_arm_lacks_is_limited_and_the_others_are_not(priors):
    model = of_categories("kind ~ t + x", CATEGORIES.assign(n=2), priors=priors, freq_weights="n")
    assert prior_sd(model, {"rash~t": 1, "none~t": -0.5}) == pytest.approx(NARROWEST, rel=0.01)
    assert prior_sd(model, {"none~t": 1}) == pytest.approx(WIDTH / SPARSE.t.std(ddof=0))


def test_the_limit_on_a_category_has_no_first_level():
    one, other = (
        of_categories("kind ~ arm + x", levels=levels)
        for levels in (["cough", "none", "rash"], ["rash", "cough", "none"])
    )
    assert one.sites[-1].key.endswith(NARROWED)
    for column in ("arm[T.low]", "arm[T.placebo]"):
        expected = prior_sd(other, {f"cough~{column}": 1})
        assert prior_sd(one, {f"rash~{column}": 1}) == pytest.approx(expected)


def test_two_categories_and_a_hurdle_get_the_limit_of_yes_and_no():
    two, yes_or_no = of_categories("y ~ t + x"), build("y ~ t + x", None, SPARSE, "binomial")
    assert_allclose(covariance(two)[1:, 1:], covariance(yes_or_no)[1:, 1:], atol=1e-9)
    counts = SPARSE.assign(y=(1 - SPARSE.y) * np.resize([1, 2, 4], 80))
    fit = pw.fit("y ~ 1; zero ~ t + x", counts, family="hurdle_poisson", seed=1)
    assert 0.85 < np.mean(fit.draws["zero~t"] < 0) < 0.96  # the mid-p value is 0.09
    assert any("few events" in each["prior"] for each in fit.to_dict()["priors"])


def test_two_events_where_none_was_expected_show_their_large_effect():
    table = {"t": [1, 0], "y": [2, 100], "years": [2, 10_000]}
    fit = pw.fit("y ~ t + offset(log(years))", table, family="poisson", seed=1)
    flat = special.digamma(2) - special.digamma(100) + np.log(5000)
    assert fit.draws["t"].mean() == pytest.approx(flat, abs=0.2)


def rare_levels(count):
    """Level `a` has one row, and `d` has three."""
    random = np.random.default_rng(4)
    data = pd.DataFrame({"x": random.normal(size=count), "g": random.choice(["b", "c"], count)})
    data["y"] = random.logistic(data.x) > 0
    data.loc[count - 4 :, ["g", "y"]] = [["a", False], *[["d", True]] * 3]
    return data


@pytest.mark.parametrize("formula", ["x + g", "0 + g + I(x + 1e4)", "x * C(g, Sum)"])
def test_a_rare_level_lies_near_the_others_however_long_the_table(formula):
    model = build(f"y ~ {formula}", None, rare_levels(25_000), "binomial")
    gaps = model.rows.matrix[-4:] - model.rows.matrix.mean(axis=0)
    assert_allclose(np.sqrt(np.diag(gaps @ covariance(model) @ gaps.T))[0], DEVIATION, rtol=0.01)
    assert np.diag(gaps @ covariance(model) @ gaps.T).max() < (2 * DEVIATION) ** 2


def test_the_limit_on_rare_levels_has_no_reference_and_spares_an_outlier():
    data = rare_levels(300)
    one, other = (build(f"y ~ {f}", None, data, "binomial") for f in ("x + g", "0 + g + I(x + 9)"))
    assert_same(on_rows(one), on_rows(other))
    data.loc[0, "x"] = 1000
    slope = build("y ~ x", None, data, "binomial").sites[-1]
    assert slope.belief.scale == pytest.approx(WIDTH / data.x.std(ddof=0))


def test_thousands_of_shrunk_columns_cost_no_square_matrix():
    data = pd.DataFrame(np.random.default_rng(3).normal(size=(20, 3000))).add_prefix("x")
    prepared = prepare("y ~ .", data.assign(y=np.arange(20)))
    priors = {"*": pw.Horseshoe(), "x0": BELIEF}
    rest = tuple(data.columns[2:])
    tracemalloc.start()
    models = [
        build_model(prepared, resolve("poisson"), priors=p) for p in (priors, {rest: "Ridge()"})
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # a square would take 72 MB
    assert [len(default_root(model)[0]) for model in models] == [1, 3]
    with pytest.raises(pw.PriorwiseError, match="no shrinkage prior"):
        build_model(prepared, resolve("poisson"))


@pytest.mark.parametrize("key", ["year", "I(year ** 2)"])
def test_one_coefficients_default_can_be_split_off_to_be_varied(key):
    model = build("y ~ year + I(year**2) + a")
    split, place = with_own_default(model, key), model.names.index(key)
    assert_same(on_rows(split), on_rows(model))
    assert split.sites[-1].key == key
    assert split.sites[-1].belief.scale ** 2 == pytest.approx(covariance(model)[place, place])


def spread(data, **options):
    return (
        build("y ~ 1 + (1 | study)", None, data, "gaussian", **options)
        .hyperparameters[1]
        .prior.scale
    )


def test_the_default_spread_follows_the_rows_errors_in_any_layout_and_units():
    means = pd.DataFrame({"study": ["A", "B"], "y": [-51.0, -49.0], "n": [74, 166]})
    expected = 2.5 * np.sqrt(1 + np.mean(88**2 / means.n))
    patients = means.loc[means.index.repeat(means.n)]
    patients = patients.assign(y=patients.y + np.resize([88, -88], len(patients)))
    found = [
        spread(means, sigma=88, var_weights="n"),
        spread(means.assign(n=means.n / 88**2), sigma=1, var_weights="n"),
        spread(means.assign(y=means.y * 1e3 + 5e6), sigma=88e3, var_weights="n") / 1e3,
        spread(patients, sigma=88),
        spread(means, sigma=pw.InverseGamma(100, 100 * 88**2), var_weights="n"),
    ]
    assert found == pytest.approx([expected] * 5, rel=0.01)


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_studies_that_agree_exactly_leave_room_for_a_different_one(family):
    data = {"study": list("ABC"), "y": [0.001] * 3, "w": [1 / 0.2**2] * 3}
    fit = pw.fit("y ~ (1 | study)", data, family=family, sigma=1, var_weights="w", seed=1)
    assert fit.predict({"study": ["D"]})["mean_sd"].iloc[0] > 0.25


def test_a_trial_with_no_patients_yet_has_the_default_as_its_posterior():
    data = {"t": [0, 1], "r": [0, 0], "n": [0, 0]}
    fit = pw.fit("r ~ t", data, family="binomial", trials="n", seed=1)
    assert fit.summary().loc["t", "sd"] == pytest.approx(2 * WIDTH, rel=0.1)


@pytest.mark.parametrize("formula", ["y ~ arm + a", "y ~ 0 + arm + a"])
@pytest.mark.parametrize("priors", [None, {"a": BELIEF}])
def test_the_joint_default_is_listed_on_one_line(formula, priors):
    listed = pw.fit(formula, DATA, family="poisson", priors=priors, seed=1).to_dict()["priors"]
    assert len(listed) == 2 + bool(priors)
    assert listed[-1]["prior"].endswith("any combination of their columns (default)")
    assert listed[-1]["key"].endswith("placebo]" if priors else "placebo], a")


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zero_inflated_poisson"])
def test_a_normal_belief_whose_means_would_overflow_is_refused(family):
    formula = "y ~ year + a" + "; zero ~ 1" * family.startswith("zero")
    for key in ("a", "at()"):
        with pytest.raises(pw.PriorwiseError, match="coefficients are logarithms"):
            build(formula, {key: pw.Normal(-1e4, 1)}, family=family)
    for belief in (pw.LPTN(1e4, 1), pw.Normal(1e4, 1e3)):
        build(formula, {"a": belief}, family=family)
    build(formula, {"Intercept": pw.Normal(1e4, 1)}, family=family)  # in the year 0
    build("y ~ a + I(2 * a)", {"a": pw.Normal(1e4, 1)})
