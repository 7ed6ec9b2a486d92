"""Binomial and Poisson averages against enumeration with quadrature, and on awkward data."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.cli import main
from priorwise.families import Binomial
from priorwise.inference import thresholds
from priorwise.inference.subsets.glm import evidence
from tests.averaging.glm_oracle import by_quadrature
from tests.averaging.problems import assert_within_error, sampled, table

PRIORS = {"zellner-siow": pw.ZellnerSiow(), "hyper-g": pw.HyperG(), "fixed": pw.GPrior()}
OTHER = {"zellner-siow": "hyper-g", "hyper-g": "zellner-siow"}
CELLS = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
slow = pytest.mark.slow


def small(link, rows=14):
    generator = np.random.default_rng(2)
    x = generator.normal(size=(rows, 2)) @ [[1, 0.5], [0, 1]]
    offset = generator.normal(0, 0.4, rows)
    if link == "log":
        return x, generator.poisson(np.exp(0.5 * x[:, 0] + offset - 0.5)), offset
    return x, 1 * (generator.logistic(0.7 * x[:, 0] + offset) > 0.3), offset


def both(x, y, link, kind, average=pw.average, **options):
    """An average, and the oracle's."""
    data = pd.DataFrame(x, columns=["a", "b"])
    data = data.assign(y=y, n=options.get("trials", 1), shift=options.get("offset", 0.0))
    found = average(
        "y ~ a + b + offset(shift)",
        data,
        family="poisson" if link == "log" else Binomial(link),
        trials="n" if "trials" in options else None,
        prior=PRIORS[kind],
        priors={"ab"[at]: belief for at, belief in options.get("beliefs", {}).items()} or None,
        model_prior="uniform",
    )
    return found, by_quadrature(x, y, link, kind, **options), data


def assert_agree(found, exact, data, effective=4000):
    assert_within_error(found, exact["inclusion"])
    slopes, error = found.summary().iloc[1:], 4.5 / np.sqrt(effective)
    np.testing.assert_array_less(abs(slopes["mean"] - exact["mean"]), error * exact["sd"])
    np.testing.assert_allclose(slopes["sd"], exact["sd"], rtol=2 * error)
    first = found.predict(data[:1]).iloc[0]
    assert first["mean"] == pytest.approx(exact["first_row"], abs=error * first["mean_sd"])


def factor_errors(found, exact):
    """Of each model's log Bayes factor, over what its Monte Carlo error allows."""
    models = found.models()
    wanted = [exact["factors"][tuple(map("ab".index, terms))] for terms in models["terms"]]
    return abs(models["log_bayes_factor"] - wanted) / (4.5 * models["log_bayes_factor_mcse"] + 2e-3)


@pytest.mark.parametrize(
    ("link", "kind"),
    [("logit", "zellner-siow"), ("log", "hyper-g"), ("probit", "fixed"), ("cloglog", "fixed")],
)
def test_a_small_sample_matches_quadrature(link, kind):
    x, y, offset = small(link)
    found, exact, data = both(x, y, link, kind, offset=offset, points=33, reach=4)
    assert "enumerated" in repr(found)
    assert_agree(found, exact, data)
    assert factor_errors(found, exact).max() < 1


def test_rare_events_match_quadrature_and_laplace_alone_does_not(monkeypatch):
    rare = CELLS, np.array([4, 2, 0, 1]), "logit", "zellner-siow"
    options = {"trials": np.array([5000, 5000, 4000, 4000]), "points": 33, "reach": 4}
    kept = []
    monkeypatch.setattr(evidence.Laplace, "log_evidence", _recorded(kept))
    found, exact, data = both(*rare, **options)
    assert_agree(found, exact, data)
    assert factor_errors(found, exact).max() < 1
    with pytest.raises(AssertionError):
        assert_within_error(found, kept[0])


def _recorded(kept, original=evidence.Laplace.log_evidence):
    def log_evidence(laplace):
        kept.append(special.softmax(logs := original(laplace)) @ laplace.members)
        return logs

    return log_evidence


@slow
@pytest.mark.parametrize(("link", "kind"), [("logit", "zellner-siow"), ("log", "hyper-g")])
def test_the_sampler_matches_quadrature(link, kind):
    x, y, offset = small(link)
    found, exact, data = both(x, y, link, kind, sampled, offset=offset)
    assert_agree(found, exact, data, 1500)
    assert factor_errors(found, exact).max() < 1
    with pytest.raises(AssertionError):
        assert_within_error(
            found, by_quadrature(x, y, link, OTHER[kind], offset=offset)["inclusion"]
        )


@slow
@pytest.mark.parametrize("belief", [pw.Normal(1, 0.5), pw.LPTN(-1, 0.3)], ids=repr)
def test_beliefs_match_quadrature(belief):
    x, y, _ = small("log", 30)
    found = both(x, y, "log", "zellner-siow", sampled, beliefs={0: belief}, points=81, reach=3.5)
    assert_agree(*found, 1000)


@slow
@pytest.mark.parametrize(
    ("x", "y", "link", "options"),
    [
        (small("logit")[0], 1 * (small("logit")[0][:, 0] > 0), "logit", {}),
        (
            CELLS,
            np.array([3, 2, 0, 0]),
            "logit",
            {"trials": np.array([500, 500, 400, 400]), "origin": 0},
        ),
        (CELLS, np.array([0, 0, 3, 2]), "log", {"origin": 2}),
    ],
    ids=["complete", "a level with no events", "the reference level"],
)
def test_separation_matches_quadrature_and_is_named(x, y, link, options):
    found = both(x, y, link, "zellner-siow", sampled, points=101, reach=8, **options)
    assert_agree(*found, 500)
    assert "(separation)" in found[0].to_dict()["warnings"][0]


@slow
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_sampler_matches_enumeration_with_factors_hierarchy_and_forced_terms(family):
    data = patients(400)
    data["y"] = data["y"] if family == "binomial" else data["count"]
    options = {"family": family, "include": "sex", "model_prior": "uniform"}
    formula = "y ~ site * dose + sex * dose + age + I(2 * age)"
    exact, drawn = pw.average(formula, data, **options), sampled(formula, data, **options)
    assert_within_error(drawn, exact.inclusion)
    gap = (drawn.summary() - exact.summary())["mean"].abs() / exact.summary()["sd"]
    assert gap.max() < 0.12
    assert exact.inclusion["sex"] == drawn.inclusion["sex"] == 1


@slow
def test_more_models_than_are_corrected_match_the_sampler():
    formula, data = table(80, 14, [0.8, 0, 0.5])
    data["y"] = 1 * (data["y"] > 2.3)
    options = {"family": "binomial", "model_prior": "uniform", "prior": pw.HyperG()}
    exact = pw.average(formula, data, **options)
    assert "all 16,384 models" in repr(exact)
    assert exact.models(None)["probability"].sum() < 0.99
    assert_within_error(sampled(formula, data, **options), exact.inclusion)


@slow
def test_fifty_terms_are_sampled():
    formula, data = table(500, 50, [1, 0, 0, -1, 0, 0, 0.8])
    found = pw.average(formula, data.assign(y=data["y"] > 2), family="binomial", seed=1)
    assert found.converged
    assert list(found.inclusion.index[found.inclusion > 0.5]) == ["x0", "x3", "x6"]


def patients(rows=300):
    generator = np.random.default_rng(4)
    data = pd.DataFrame(
        {"site": generator.choice(list("abc"), rows), "age": generator.normal(size=rows)}
    )
    data["sex"], data["dose"] = generator.integers(2, size=rows), generator.integers(3, size=rows)
    eta, data["days"] = (
        0.3 * data["dose"] + 0.4 * (data["site"] == "b"),
        generator.gamma(3, size=rows),
    )
    data["y"] = 1 * (generator.logistic(eta) > 0.5)
    return data.assign(count=generator.poisson(data["days"] * np.exp(0.4 * eta - 1)))


@pytest.mark.parametrize("prior", [pw.ZellnerSiow(), pw.HyperG()], ids=repr)
def test_totals_and_frequencies_give_the_answer_of_the_patients(prior):
    rows, keys, terms = patients(), ["site", "sex", "dose"], "site + sex + dose"
    totals = rows.assign(n=1).groupby(keys, as_index=False).sum()
    counted = rows.groupby([*keys, "y"], as_index=False).size()
    rate = f"count ~ {terms} + offset(log(days))"

    def summary(formula, data, family="binomial", **options):
        return pw.average(formula, data, family=family, prior=prior, **options).summary()

    wanted = summary(f"y ~ {terms}", rows)
    np.testing.assert_allclose(summary(f"y ~ {terms}", totals, trials="n"), wanted, atol=1e-6)
    np.testing.assert_allclose(
        summary(f"y ~ {terms}", counted, freq_weights="size"), wanted, atol=1e-6
    )
    wanted = summary(rate, rows, "poisson")
    np.testing.assert_allclose(summary(rate, totals, "poisson"), wanted, atol=1e-6)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (1e7, 1), (-3, 1e12)])
def test_units_and_origins_do_not_matter(origin, unit):
    data, formula = patients(), "count ~ age + dose + offset(log(days))"
    moved = data.assign(dose=origin + unit * data["dose"], days=unit * data["days"])
    first, second = (pw.average(formula, rows, family="poisson") for rows in (data, moved))
    assert_within_error(second, first.inclusion)
    np.testing.assert_allclose(
        second.predict(moved[:5])["mean"], first.predict(data[:5])["mean"], 0.01
    )


def test_predictions_follow_the_exposure_with_or_without_an_intercept():
    data = patients()
    for formula in ("count ~ dose + offset(log(days))", "count ~ 0 + dose + offset(log(days))"):
        found = pw.average(formula, data, family="poisson", include="dose")
        new = pd.DataFrame({"dose": [0, 2, np.nan], "days": [10, 100, 1]})
        predicted = found.predict(new)
        # Many events leave the posterior at the likelihood's peak, whose scores are zero.
        residual = data["count"] - found.predict(data, intervals=False)["mean"]
        assert abs(residual @ data["dose"]) < 0.01 * data["count"] @ data["dose"]
        assert predicted["mean"].isna().tolist() == [False, False, True]
        assert predicted["new_2.5%"][1] < predicted["mean_2.5%"][1] < predicted["mean"][1]
        pd.testing.assert_frame_equal(found.predict(new[1:2]), predicted[1:2])


def test_overdispersion_is_named_and_its_remedy_restores_the_noise_terms():
    data, formula = patients(), "count ~ site + sex + age + offset(log(days))"
    assert not pw.average(formula, data, family="poisson").to_dict()["warnings"]
    data["count"] = np.random.default_rng(1).negative_binomial(1, 1 / (1 + 20 * data["days"]))
    found = pw.average(formula, data, family="poisson")
    assert found.inclusion.max() > 0.99
    assert "Overdispersion" in repr(found)
    weight = float(found.to_dict()["warnings"][0].split("freq_weights of ")[1].split()[0])
    mended = pw.average(formula, data.assign(w=weight), family="poisson", freq_weights="w")
    assert mended.inclusion.max() < 0.5
    assert not mended.to_dict()["warnings"]


def test_zeros_and_ones_are_gaussian_unless_a_family_is_given_and_labels_ask_for_one():
    data = patients(40)
    assert pw.average("y ~ age", data).result.family == pw.fit("y ~ age", data).result.model.family
    with pytest.raises(pw.PriorwiseError, match='family="binomial"'):
        pw.average("y ~ age", data.assign(y=np.where(data["y"], "yes", "no")))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(0 * y) ~ age", {}, "no events"),
        ("I(0 * y + 1) ~ age", {}, "no failures"),
        ("count ~ age", {}, "trials="),
        ("age ~ dose", {"family": "poisson"}, "counts"),
        ("count ~ age", {"family": "poisson", "var_weights": "days"}, "var_weights"),
        ("count ~ age", {"family": "poisson", "trials": "dose"}, "trials has no meaning"),
        ("count ~ age", {"family": "negative_binomial"}, "Horseshoe"),
        ("y ~ age", {"priors": {"age": pw.Normal(0, 1, per_sigma=True)}}, "no sigma"),
        ("I(age > 0) ~ age", {"priors": {"age": pw.LPTN(0, 1)}}, "separation.*Normal"),
    ],
)
def test_bad_input_names_the_cause(formula, options, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.average(formula, patients(40), **{"family": "binomial", **options})


def test_the_command_saves_an_average_that_loads_predicts_and_plots(tmp_path, capsys):
    data, saved = patients(100), tmp_path / "average.pw"
    data.assign(y=np.where(data["y"], "ill", "well")).to_csv(tmp_path / "data.csv", index=False)
    command = ["average", str(tmp_path / "data.csv"), "y ~ site + dose", "--family", "binomial"]
    assert (
        main([*command, "--link", "probit", "--event", "ill", "--save", str(saved), "--json"]) == 0
    )
    wanted, loaded = pw.average("y ~ site + dose", data, family=Binomial("probit")), pw.load(saved)
    assert json.loads(capsys.readouterr().out)["inclusion"] == pytest.approx(
        wanted.inclusion.to_dict()
    )
    pd.testing.assert_frame_equal(loaded.predict(data), wanted.predict(data))
    pd.testing.assert_frame_equal(loaded.models(), wanted.models())
    assert "probit" in repr(loaded)
    assert loaded.plot("coefficients").axes


@slow
def test_a_factor_of_many_levels_enters_and_leaves_the_sampled_models():
    generator = np.random.default_rng(0)
    data = pd.DataFrame({"region": np.repeat([f"r{at}" for at in range(16)], 10)})
    data["x"], effects = generator.normal(size=160), np.repeat(generator.normal(0, 0.4, 16), 10)
    data["y"] = generator.poisson(np.exp(0.3 * data["x"] + effects + 0.3))
    options = {"family": "poisson", "include": "x"}
    factors = pw.average("y ~ region + x", data, **options).models().sort_values("size")
    even = float(special.expit(-np.diff(factors["log_bayes_factor"])[0]))
    assert_within_error(sampled("y ~ region + x", data, model_prior=even, **options), [0.5, 1])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_chains_are_the_same_on_any_number_of_cores(family, monkeypatch):
    monkeypatch.setattr(thresholds, "THREAD_WORK", 0)
    options = {"family": family, "priors": {"age": pw.Normal(0, 1)}, "draws": 500, "seed": 1}
    found = [pw.average("count ~ site + age", patients(100), **options, jobs=n) for n in (1, 3)]
    pd.testing.assert_frame_equal(*(each.summary() for each in found), check_exact=True)
