"""The covariance that cluster= gives, against dense algebra and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import priorwise as pw
from priorwise.model.predictors import linear_predictor

pytestmark = pytest.mark.filterwarnings("error")


def panel(clusters=12, rows=10, seed=0, uneven=False):
    generator = np.random.default_rng(seed)
    g = np.repeat(np.arange(clusters), rows + uneven * generator.integers(-7, 20, clusters))
    x, z, noise = generator.normal(size=(3, len(g))) + generator.normal(size=(3, clusters))[:, g]
    data = pd.DataFrame({"g": g, "x": x, "z": z, "t": g % 2, "y": 0.5 * x + noise})
    mean = np.exp(0.3 * data.y)
    return data.assign(
        w=generator.integers(1, 4, len(g)),
        count=generator.poisson(2 * mean),
        hits=generator.binomial(5, special.expit(data.y / 2)),
        amount=generator.gamma(3, mean),
        n=5,
    )


def fit(formula, data, **options):
    return pw.fit(formula, data, **{"cluster": "g", "draws": 500, "seed": 1} | options)


def law_of(fitted):
    """The approximation's centre and covariance."""
    equations = fitted.result.model.approximation.equations
    inverse = np.linalg.inv(equations[:, :-1])
    return inverse @ equations[:, -1], inverse @ inverse.T


def satterthwaite(x, y, g):
    """Each coefficient's CR2 interval, from Bell and McCaffrey's n × n matrices."""
    inverse = np.linalg.pinv(x)
    residual_maker, halves = np.eye(len(y)) - x @ inverse, []
    for row in inverse:
        columns = []
        for own in (g == label for label in np.unique(g)):
            sizes, turn = np.linalg.eigh(residual_maker[np.ix_(own, own)])
            root = turn * np.where(sizes > 1e-9, sizes, np.inf) ** -0.5 @ turn.T
            columns.append(residual_maker[:, own] @ root @ row[own])
        sizes = linalg.svdvals(columns) ** 2
        df = sizes.sum() ** 2 / (sizes @ sizes)
        halves.append(stats.t.ppf(0.975, df) * np.linalg.norm(np.array(columns) @ y))
    return inverse @ y, np.array(halves)


@pytest.mark.parametrize(("terms", "slopes"), [("x + t", 2), ("x + z + C(g)", 2)])
@pytest.mark.parametrize("weights", [None, "var_weights", "freq_weights"])
def test_intervals_are_those_of_bell_and_mccaffrey(terms, slopes, weights):
    data = panel(8, uneven=True)
    fitted = fit(f"y ~ {terms}", data, **{weights: "w"} if weights else {})
    rows, root = fitted.result.model.rows, np.sqrt(data.w.to_numpy() ** (weights == "var_weights"))
    copies = np.repeat(np.arange(len(data)), data.w ** (weights == "freq_weights"))
    x, y = (rows.matrix * root[:, None])[copies], (rows.response * root)[copies]
    centre, half = (each[1 : 1 + slopes] for each in satterthwaite(x, y, data.g.to_numpy()[copies]))
    found = fitted.summary().iloc[1 : 1 + slopes]
    np.testing.assert_allclose(found["median"], centre, rtol=1e-6)
    np.testing.assert_allclose(found["97.5%"] - centre, half, rtol=1e-5)


@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "probit", "poisson", "gamma", "negative_binomial"]
)
def test_many_clusters_give_the_covariance_of_statsmodels(family):
    sm = pytest.importorskip("statsmodels.api")
    data, kinds, links = panel(300, 5), sm.families, sm.families.links
    x, hits = sm.add_constant(data[["x", "t"]]), np.c_[data.hits, 5 - data.hits]
    left, ours, theirs = {
        "gaussian": ("y", {}, sm.OLS(data.y, x)),
        "binomial": ("hits", {"trials": "n"}, sm.GLM(hits, x, kinds.Binomial())),
        "probit": (
            "hits",
            {"trials": "n", "family": pw.families.Binomial("probit")},
            sm.GLM(hits, x, kinds.Binomial(links.Probit())),
        ),
        "poisson": ("count", {}, sm.Poisson(data["count"], x)),
        "gamma": ("amount", {}, sm.GLM(data.amount, x, kinds.Gamma(links.Log()))),
        "negative_binomial": ("count", {}, sm.NegativeBinomial(data["count"], x)),
    }[family]
    more = {} if family == "gaussian" else {"method": "newton", "disp": 0}
    known = theirs.fit(cov_type="cluster", cov_kwds={"groups": data.g}, **more)
    centre, covariance = law_of(fit(f"{left} ~ x + t", data, **{"family": family} | ours))
    se = np.asarray(known.bse)[:3]
    np.testing.assert_allclose((centre - np.asarray(known.params)[:3]) / se, 0, atol=0.03)
    np.testing.assert_allclose(
        (covariance - np.asarray(known.cov_params())[:3, :3]) / np.outer(se, se), 0, atol=0.06
    )


def by_differences(fitted, g):
    """Standard errors from the rows' log likelihood alone, by the coefficients and scale."""
    model, centre = fitted.result.model, law_of(fitted)[0]
    rows, learned = model.rows, model.hyperparameters[0].learned
    at = np.append(centre, np.log(model.approximation.sigma))
    steps = 0.002 * np.eye(len(at))[: len(centre) + learned]

    def totals(point):
        eta = linear_predictor(model, rows, point[None, :-1])
        density = model.family.log_likelihood(eta, rows.response, rows.size, np.exp(point[-1:]))
        return np.bincount(g, density[0])

    def scores(point):
        return np.array([totals(point + step) - totals(point - step) for step in steps]) / 0.004

    curvature = np.array([(scores(at - step) - scores(at + step)).sum(1) for step in steps]) / 0.004
    influence = np.linalg.solve(curvature, scores(at))
    np.testing.assert_allclose(influence.sum(1) / np.linalg.norm(influence, axis=1), 0, atol=0.5)
    return np.linalg.norm(influence, axis=1)[: len(centre)]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + t; sigma ~ z", "gaussian"),
        ("y ~ x + t", "student"),
        ("I(count * (z > -1)) ~ x + t; zero ~ t", "zero_inflated_poisson"),
        ("count ~ x + t; zero ~ x", "hurdle_negative_binomial"),
        ("Surv(100 * amount, w > 1) ~ x + t", "weibull"),
        ("Surv(amount, w > 1) ~ x + t", "lognormal"),
        ("hits ~ x + t", "ordinal"),
        ("w ~ x + t", "categorical"),
    ],
)
def test_other_families_get_the_sandwich_of_their_log_likelihood(formula, family):
    data = panel(300, 5)
    fitted = fit(formula, data, family=family)
    ratio = np.sqrt(np.diag(law_of(fitted)[1])) / by_differences(fitted, data.g)
    np.testing.assert_allclose(ratio, 1.02, atol=0.06)


def test_cox_slopes_have_the_robust_errors_of_the_partial_likelihood():
    """Those of Lin and Wei (1989), from the score residuals."""
    data = panel(300, 5).sort_values("amount", ignore_index=True)
    found = fit("Surv(amount, w > 1) ~ x + t", data, family="cox").summary().loc[["x", "t"]]
    x, event = data[["x", "t"]].to_numpy(), (data[["w"]] > 1).to_numpy()
    risk = np.exp(x @ found[["mean"]].to_numpy())
    total, weighted = (np.cumsum(each[::-1], axis=0)[::-1] for each in (risk, risk * x))
    mean, step = weighted / total, event / total
    scores = event * (x - mean) - risk * (x * np.cumsum(step, 0) - np.cumsum(step * mean, 0))
    information = (risk * np.cumsum(step, 0) * x).T @ x - (event * mean).T @ mean
    influence = np.linalg.solve(information, pd.DataFrame(scores).groupby(data.g).sum().T)
    np.testing.assert_allclose(found["sd"], np.linalg.norm(influence, axis=1), rtol=0.08)
    np.testing.assert_allclose(influence.sum(axis=1) / found["sd"], 0, atol=0.2)


def test_the_prior_on_cox_baselines_moves_no_slope_through_chance_correlations():
    formula, shifts = "Surv(amount, w > 2) ~ x + z + t + strata(visit)", []
    for seed in range(4):
        data = panel(40, 8, seed).assign(visit=np.arange(320) % 4)
        robust, plain = (
            fit(formula, data, family="cox", cluster=g).summary().loc[["x", "z", "t"]]
            for g in ("g", None)
        )
        shifts += list((robust["mean"] - plain["mean"]) / robust["sd"])
    assert np.sqrt(np.mean(np.square(shifts))) < 0.12


def test_a_learned_df_keeps_its_prior_where_the_errors_are_normal():
    data, options = panel(200, 5), {"family": "student", "priors": {"df": pw.Gamma(2, 0.1)}}
    found, known = (
        np.log(fit("y ~ x", data, cluster=g, **options).draws["df"]) for g in ("g", None)
    )
    assert found.mean() == pytest.approx(known.mean(), abs=known.std())
    assert found.std() > 0.8 * known.std()


def test_cutpoints_stay_in_order_and_a_shape_positive():
    data = panel(6, 30).assign(level=lambda data: np.digitize(data.y, [0, 1]) * 2)
    data.loc[0, "level"] = 1
    draws = fit("level ~ x", data, family="ordinal").draws
    assert (draws["cut[0]"] < draws["cut[1]"]).all()
    assert (fit("Surv(amount, w > 1) ~ x", panel(5, 2), family="weibull").draws["shape"] > 0).all()
    with pytest.raises(pw.PriorwiseError, match="has no rows"):
        fit("level ~ x", data, family=pw.families.Ordinal(levels=[0, 1, 2, 3, 4]))


def test_laplace_errors_get_the_sandwich_of_median_regression():
    data = panel(400, 5)
    x, centre = np.c_[np.ones(2000), data.x], np.array([0, 0.5])
    scores = (
        pd.DataFrame(x * np.sign(data.y - x @ centre).to_numpy()[:, None]).groupby(data.g).sum()
    )
    influence = np.linalg.solve(2 * stats.norm.pdf(0, scale=2**0.5) * x.T @ x, scores.T)
    found = np.sqrt(np.diag(law_of(fit("y ~ x", data, family="laplace"))[1]))
    np.testing.assert_allclose(found, np.linalg.norm(influence, axis=1), rtol=0.15)


def test_no_origin_unit_order_or_label_changes_a_width():
    data = panel(7, uneven=True)
    other = data.assign(x=1e9 + 1e3 * data.x, g=data.g.map("site {}".format)).sample(
        frac=1, random_state=1
    )
    for left, family in (("y", "gaussian"), ("count", "poisson")):
        one, two = (
            fit(f"{left} ~ x + t", each, family=family).summary()["sd"] for each in (data, other)
        )
        np.testing.assert_allclose([one["x"], one["t"]], [1e3 * two["x"], two["t"]], rtol=0.01)


def test_trials_are_their_patients():
    data = panel()
    patients = data.loc[data.index.repeat(5)]
    patients = patients.assign(hit=np.tile(np.arange(5), len(data)) < patients.hits)
    one = law_of(fit("hits ~ x + t", data, family="binomial", trials="n"))
    other = law_of(fit("hit ~ x + t", patients, family="binomial"))
    np.testing.assert_allclose(np.vstack(one), np.vstack(other), rtol=1e-3)


def test_directions_that_clusters_cannot_estimate_keep_the_models_width():
    data = panel(6, 30).assign(period=np.arange(180) % 10)
    for formula, kept in (("y ~ 0 + C(g)", 6), ("y ~ x + C(period)", 6), ("y ~ I(g == 0)", 1)):
        fitted, plain = fit(formula, data), fit(formula, data, cluster=None)
        root = plain.result.model.triangle.factor[:-1, :-1] / plain.summary()["median"]["sigma"]
        sizes = np.linalg.eigvalsh(root @ law_of(fitted)[1] @ root.T)
        assert fitted.to_dict()["approximation"]["unestimated"] == kept
        assert np.sum(sizes > 0.98) >= kept
        assert "the model's width is kept" in " ".join(repr(fitted).split())
    assert "unestimated" not in repr(fit("y ~ x", data))


def test_collinear_columns_leave_their_sum_its_width():
    data = panel().assign(twin=lambda data: data.x)
    with pytest.raises(pw.NoPosteriorError, match="collinear"):
        fit("y ~ x + twin", data)
    alone, both = fit("y ~ x", data), fit("y ~ x + twin", data, priors={"twin": pw.Normal(0, 3)})
    assert both.probability("x + twin > 0.3") == pytest.approx(
        alone.probability("x > 0.3"), abs=0.01
    )
    assert both.summary()["sd"]["twin"] == pytest.approx(3, rel=0.01)
    assert both.conflicts()["verdict"].item() == "untestable"


@pytest.mark.parametrize(
    ("left", "options"),
    [("count", {"family": "poisson"}), ("hits", {"family": "binomial", "trials": "n"})],
)
def test_separated_rows_limit_their_coefficient_on_one_side(left, options):
    data = panel(30)
    data.loc[data.t == 1, left] = 0
    fitted, rest = (
        fit(f"{left} ~ x + t", data, **options),
        fit(f"{left} ~ x", data[data.t == 0], **options),
    )
    plain = fit(f"{left} ~ x + t", data, cluster=None, **options).summary().loc["t"]
    found, known = fitted.summary(), rest.summary().loc["x"]
    assert plain["97.5%"] < found["97.5%"]["t"] < -1
    assert found["sd"]["t"] == pytest.approx(plain["sd"], rel=0.25)
    assert found["mean"]["x"] == pytest.approx(known["mean"], abs=0.2 * known["sd"])
    assert found["sd"]["x"] == pytest.approx(known["sd"], rel=0.15)
    assert "one side only" in " ".join(repr(fitted).split())
    far = fit(f"{left} ~ x + t", data, priors={"t": pw.LPTN(-20, 1)}, **options)
    assert far.summary()["median"]["t"] == pytest.approx(-20, abs=0.2)


def test_wholly_separated_rows_keep_their_likelihood():
    data = panel().assign(hit=lambda data: data.x > 0)
    fitted, plain = (fit("hit ~ x", data, family="binomial", cluster=each) for each in ("g", None))
    assert fitted.draws["x"].mean() == pytest.approx(plain.draws["x"].mean(), rel=0.1)
    assert "separation" in repr(fitted)


@pytest.mark.parametrize(
    ("terms", "priors"),
    [
        ("s(x)", None),
        ("x + z + w", {"*": pw.Horseshoe()}),
        ("x + z + w", {"*": pw.Ridge("empirical_bayes")}),
        ("x + z", {"*": pw.GPrior(100)}),
    ],
)
@pytest.mark.parametrize(("left", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_smooths_and_shrinkage_leave_a_treatment_its_width(terms, priors, left, family):
    if family == "poisson" and "GPrior" in repr(priors):
        priors = {"*": pw.Lasso()}
    data, priors = panel(30, 20), priors and priors | {"t": pw.Flat()}
    known = fit(f"{left} ~ t + x + z", data, family=family).summary()["sd"]["t"]
    fitted = fit(f"{left} ~ t + {terms}", data, family=family, priors=priors)
    assert fitted.converged
    assert fitted.summary()["sd"]["t"] == pytest.approx(known, rel=0.15)


def test_more_shrunk_columns_than_rows():
    data = panel(10, 6)
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 70))).add_prefix("v")
    data = data.assign(y=data.y + 3 * np.cos(data.g))[["y", "g", "t"]].join(wide)
    known = fit("y ~ t", data).summary()["sd"]["t"]
    fitted = fit("y ~ .", data, priors={"t": pw.Flat(), "*": pw.Ridge(100)})
    assert "g" not in fitted.draws
    assert fitted.summary()["sd"]["t"] == pytest.approx(known, rel=0.3)


def test_a_normal_belief_meets_the_robust_width():
    data = panel(200, 5)
    (centre, covariance), belief = law_of(fit("y ~ x + t", data)), pw.Normal(0.3, 0.1)
    found = fit("y ~ x + t", data, priors={"t": belief})
    share = 0.1**2 / (0.1**2 + covariance[2, 2])
    assert found.summary()["mean"]["t"] == pytest.approx(0.3 + share * (centre[2] - 0.3), abs=0.003)
    assert found.conflicts()["without_sd"].item() == pytest.approx(
        covariance[2, 2] ** 0.5, rel=0.01
    )
    sigma = found.summary()["median"]["sigma"]
    measured = fit("y ~ x + t", data, priors={"t": pw.Normal(0.3, 0.1 / sigma, per_sigma=True)})
    np.testing.assert_allclose(measured.summary()["mean"], found.summary()["mean"], rtol=0.002)


def test_a_cluster_of_high_leverage_gets_no_more_than_its_jackknife_allows():
    """One patient outlives the others by far, so the observed information rests on that one."""
    generator, g = np.random.default_rng(1), np.repeat(np.arange(40), 2)
    data = pd.DataFrame({"g": g, "t": 1 * (g < 10), "time": generator.exponential(size=80)})
    data.loc[g == 0, "time"] = 20

    def slope(rows):
        return np.diff(np.log(rows.groupby("t")["time"].mean()))

    jackknife = np.linalg.norm([slope(data[g != left]) - slope(data) for left in range(40)])
    covariance = law_of(fit("time ~ t", data, family="exponential"))[1]
    assert 0.9 < covariance[1, 1] ** 0.5 / jackknife < 1.5


@pytest.mark.parametrize(("left", "family"), [("y", "gaussian"), ("amount", "gamma")])
def test_a_formula_for_the_scale_keeps_its_level_beside_many_coefficients(left, family):
    data = panel(30, 2).join(
        pd.DataFrame(np.random.default_rng(1).normal(size=(60, 15))).add_prefix("v")
    )
    scale = "sigma" if family == "gaussian" else "dispersion"
    formula = f"{left} ~ {' + '.join(data.filter(like='v'))}; {scale} ~ t"
    found, known = (
        fit(formula, data, family=family, cluster=g).summary().loc[scale] for g in ("g", None)
    )
    assert found["median"] == pytest.approx(known["median"], abs=0.3 * known["sd"])


@pytest.mark.parametrize(("share", "one_sided"), [(0.05, True), (0.5, False)])
def test_extra_zeros_that_may_be_absent_keep_their_long_tail(share, one_sided):
    generator, data = np.random.default_rng(3), panel(30, 10)
    data["count"] = generator.poisson(1 if one_sided else 3, 300) * (generator.random(300) > share)
    robust, plain = (
        fit("count ~ x", data, family="zero_inflated_poisson", cluster=g) for g in ("g", None)
    )
    assert ("one side only" in " ".join(repr(robust).split())) == one_sided
    found, known = (each.summary().loc[["x", "zero~Intercept"]] for each in (robust, plain))
    np.testing.assert_allclose(found["sd"], known["sd"], rtol=0.3)
    np.testing.assert_allclose((found["median"] - known["median"]) / known["sd"], 0, atol=0.35)


def test_levels_of_few_rows_cost_the_slopes_no_draws_and_no_width():
    data = panel(15, 10)
    fitted = fit("level ~ x + t", data.assign(level=np.round(4 * data.y)), family="ordinal")
    cuts = np.stack([fitted.draws[name] for name in fitted.draws if name.startswith("cut[")])
    assert len(cuts) > 20
    assert (np.diff(cuts, axis=0) > 0).all()
    assert len(np.unique(fitted.draws["x"])) == fitted.draws["x"].size
    sds = np.sqrt(np.diag(law_of(fitted)[1])[:2] * 14 / 12)
    np.testing.assert_allclose(fitted.summary()["sd"][["x", "t"]], sds, rtol=0.08)
