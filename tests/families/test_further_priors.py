"""Keys, defaults and refusals beside formulas for `zero` and `dispersion`, and a learned df."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.api.formulas import completed
from priorwise.cli import parsing
from priorwise.data.prepare import prepare
from priorwise.model.build import build_model
from priorwise.model.existence import check_existence, prior_driven
from priorwise.model.response import checked

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")

random = np.random.default_rng(0)
DATA = pd.DataFrame({"x": random.normal(size=120), "arm": [*"abc"] * 40, "g": np.arange(120) % 8})
DATA["y"] = random.poisson(3 * random.gamma(4, 1 / 4, 120)) * (random.random(120) > 0.3)
DATA["cost"], DATA["n"] = (DATA.y > 0) * random.gamma(4, 50, 120), 20
IN_C, FLAT, DF = DATA.arm == "c", pw.Flat(), pw.Gamma(2, 0.1)
ZIP, ZINB = "zero_inflated_poisson", "zero_inflated_negative_binomial"
TABLES = {
    "usual": DATA,
    "no zeros": DATA.assign(y=DATA.y + 1),
    "all zeros": DATA.assign(y=0, cost=0),
    "c has none": DATA.assign(y=DATA.y + IN_C),
    "c has only": DATA.assign(y=DATA.y * ~IN_C, cost=DATA.cost * ~IN_C),
    "c has ones": DATA.assign(y=np.where(IN_C, DATA.y > 0, DATA.y)),
    "c is tied": DATA.assign(cost=np.where(IN_C, 100 * (DATA.y > 0), DATA.cost.round())),
}


def built(formula, family, priors=None, data=DATA, trials=None, freq_weights=None, **options):
    law = pw.families.resolve(family)
    prepared = prepare(
        completed(formula, law, priors), data, trials=trials, freq_weights=freq_weights
    )
    model = build_model(checked(prepared, law), law, priors=priors, **options)
    check_existence(model)
    return model


def test_formulas_come_in_any_order_and_zero_needs_none():
    one, other = (
        built(f"y ~ x; {a}; {b}", ZINB)
        for a, b in np.array(["zero ~ x", "dispersion ~ g"])[[[0, 1], [1, 0]]]
    )
    assert one.names == other.names
    assert built("y ~ x; dispersion ~ 1;", ZINB).names[2:] == (
        "dispersion~Intercept",
        "zero~Intercept",
    )
    assert built("`a;b` ~ x", ZIP, data=DATA.rename(columns={"y": "a;b"})).names[2:] == (
        "zero~Intercept",
    )


@pytest.mark.parametrize("family", ["negative_binomial", ZINB, "hurdle_negative_binomial"])
@pytest.mark.parametrize("value", [0.5, pw.HalfNormal(2), "HalfNormal(2)"])
def test_a_dispersion_takes_a_prior_or_a_number_by_name(family, value):
    own = built("y ~ x", family, {" dispersion ": value}).hyperparameters[0]
    assert (own.prior, own.default) == (0.5 if value == 0.5 else pw.HalfNormal(2), False)


def test_df_is_fixed_or_learned_by_name_or_by_option():
    assert built("y ~ x", "student", {"df": 7}).family == pw.families.Student(7)
    by_name = built("y ~ x", "student", parsing.priors(["df=Gamma(2, 0.1)"], None))
    assert by_name.family == built("y ~ x", pw.families.Student(DF)).family
    assert by_name.logarithms == {"df": 2}


def test_a_learned_df_is_printed_under_its_own_name():
    fit = pw.fit("cost ~ x", DATA, family="student", priors={"df": DF}, draws=200, seed=1)
    assert "Model: cost ~ x\n" in repr(fit)
    assert "df~" not in repr(fit)


@pytest.mark.parametrize("column", ["x", "arm"])
def test_a_column_may_have_a_parameters_name(column):
    data, belief = DATA.assign(dispersion=DATA[column], df=DATA[column]), pw.Normal(0, 1)
    model = built("y ~ dispersion", ZINB, {"dispersion": belief, "dispersion_": 0.5}, data)
    assert (model.sites[0].belief, model.hyperparameters[0].prior) == (belief, 0.5)
    assert not built("y ~ df", "student", {"df": belief}, data).logarithms
    assert built("y ~ df", "student", {"df": DF}, data).logarithms


@pytest.mark.parametrize("prior", [DF, pw.HalfCauchy(5), pw.Gamma(400, 100)], ids=repr)
def test_prior_draws_of_df_follow_its_prior(prior):
    priors, options = {"Intercept": pw.Normal(0, 1), "df": prior}, {"sigma": 1, "seed": 1}
    found = pw.prior_predictive("y ~ 1", DATA[:2], family="student", priors=priors, **options)
    law = (
        stats.halfcauchy(0, 5)
        if "Cauchy" in repr(prior)
        else stats.gamma(prior.shape, 0, 1 / prior.rate)
    )
    assert list(found.parameters) == ["Intercept", "df"]
    assert stats.kstest(found.parameters["df"], law.cdf).pvalue > 0.001


@pytest.mark.slow
def test_every_analysis_gets_responses_of_the_true_df():
    """With one degree of freedom, an analysis that takes errors as normal has little power."""
    truth = pd.DataFrame({"Intercept": 1, "sigma": 1, "df": [1, 1e6]})
    options = {"family": "student", "success": "Intercept > 0", "studies": 20, "seed": 1}
    priors = {"thin": {"df": 1e6}, "learned": {"df": DF}}
    found = pw.simulate("y ~ 1", DATA[["x"]][:60], truth=truth, priors=priors, **options)
    assert list(found["success_rate"] > 0.6) == [False, True, True, True]
    with pytest.raises(pw.PriorwiseError, match=r"no column for \W?df\W?\."):
        pw.simulate("y ~ 1", DATA[["x"]], truth=truth.drop(columns="df"), priors=priors, **options)


def default_on_rows(model, number):
    """The default's precision and linear term for the rows' values of one predictor."""
    own, rows = model.predictor_of == number, (model.rows, *model.rows.further)[number]
    sites = [site for site in model.sites if site.weights[own].any()]
    root = np.array([site.weights[own] / site.belief.scale for site in sites])
    root = root @ np.linalg.pinv(rows.matrix)
    return np.column_stack([root.T @ root, root.T @ [s.belief.loc / s.belief.scale for s in sites]])


@pytest.mark.parametrize("family", [ZINB, "hurdle_negative_binomial"])
@pytest.mark.parametrize("right", ["0 + arm + x", "C(arm, contr.sum) + I(9 * x + 1e4)"])
def test_the_defaults_ignore_coding_origins_and_units(family, right):
    one, other = (
        built(f"y ~ {r}; zero ~ {r}; dispersion ~ {r}", family) for r in ("x + arm", right)
    )
    for number in range(3):
        assert default_on_rows(other, number) == pytest.approx(
            default_on_rows(one, number), abs=1e-8
        )


def test_the_defaults_are_the_same_for_a_table_of_counts():
    table = DATA.value_counts(["arm", "g", "y"]).reset_index()
    formula = "y ~ arm; zero ~ arm + g; dispersion ~ arm"
    one, other = built(formula, ZINB), built(formula, ZINB, data=table, freq_weights="count")
    for first, second in zip(one.sites, other.sites, strict=True):
        assert np.abs(first.weights) == pytest.approx(np.abs(second.weights))
        assert first.belief.loc == pytest.approx(second.belief.loc)
        assert first.belief.scale == pytest.approx(second.belief.scale)


@pytest.mark.parametrize("family", ["hurdle_gamma", "hurdle_lognormal"])
def test_the_units_of_an_amount_move_the_intercept_alone(family):
    one, other = (
        pw.fit(
            f"I({unit} * cost) ~ x + (1 | arm)", DATA, family=family, draws=500, seed=1
        ).summary()
        for unit in (1, 1e30)
    )
    other.loc["Intercept", "mean"] -= np.log(1e30)
    errors = np.hypot(one["mcse_mean"], other["mcse_mean"])
    assert ((one["mean"] - other["mean"]).abs() / errors).max() < 4.5


def test_a_lognormal_is_a_gaussian_of_the_logarithm_with_the_mean_of_the_amount():
    data = DATA[DATA.cost > 0].assign(w=lambda rows: 1.0 + rows.g)
    options = {"var_weights": "w", "priors": pw.Normal(0, 1), "seed": 1}
    fit, known = (
        pw.fit("cost ~ x", data, family="lognormal", **options),
        pw.fit("log(cost) ~ x", data, **options),
    )
    found = fit.summary()
    assert ((found["mean"] - known.summary()["mean"]).abs() / found["mcse_mean"]).max() < 4.5
    assert fit.loo().elpd == pytest.approx(known.loo().elpd - np.log(data.cost).sum(), abs=0.5)
    mean = np.exp(fit.draws["Intercept"] + fit.draws["sigma"] ** 2 / (2 * np.array([[[1]], [[4]]])))
    assert list(fit.predict({"x": [0, 0], "w": [1, 4]})["mean"]) == pytest.approx(mean.mean((1, 2)))


NO_POSTERIOR = [
    (ZIP, "y ~ x", "usual", {"zero~Intercept": FLAT}, "levels off as extra zeros become rare"),
    (ZIP, "y ~ x", "usual", {"zero~Intercept": pw.CTN(0, 1)}, r"CTN\(0, 1\) is improper"),
    (ZIP, "y ~ 1; zero ~ x", "usual", {"zero~x": FLAT}, "but for the default.*'zero~x'"),
    (ZIP, "y ~ 1; zero ~ (1 | g)", "usual", {"sd(zero~g)": FLAT}, "too few effects"),
    (ZIP, "y ~ 1", "no zeros", {"zero~Intercept": FLAT}, "all zero, or have no zeros"),
    (ZIP, "y ~ 1", "all zeros", {"Intercept": FLAT}, "all have a count of zero"),
    (ZIP, "y ~ arm", "c has only", {"arm": FLAT}, r"arm\[T.c\]"),
    ("hurdle_poisson", "y ~ 1", "no zeros", {"zero~Intercept": FLAT}, "have no zeros"),
    ("hurdle_poisson", "y ~ 1", "all zeros", {"zero~Intercept": FLAT}, "are all zero"),
    ("hurdle_poisson", "y ~ 1", "all zeros", {"Intercept": FLAT}, "no row whose response is not"),
    ("hurdle_poisson", "y ~ 1; zero ~ arm", "c has none", {"zero~arm": FLAT}, r"zero~arm\[T.c\]"),
    ("hurdle_poisson", "y ~ 1; zero ~ arm", "c has only", {"zero~arm": FLAT}, r"zero~arm\[T.c\]"),
    ("hurdle_poisson", "y ~ arm", "c has ones", {"arm": FLAT}, "all have a count of one"),
    ("hurdle_gamma", "cost ~ arm", "c has only", {"arm": FLAT}, "among the rows whose response"),
    ("hurdle_lognormal", "cost ~ arm", "c has only", None, r"not zero, the column 'arm\[T.c\]'"),
    ("hurdle_gamma", "I(5 * (y > 0)) ~ 1", "usual", None, "fits every row exactly"),
    ("hurdle_gamma", "I(5 * (y > 0)) ~ 1; dispersion ~ x", "usual", None, "every row exactly"),
    (
        "hurdle_gamma",
        "cost ~ arm; dispersion ~ arm",
        "c is tied",
        {"dispersion~arm": FLAT},
        "keeps",
    ),
    ("hurdle_negative_binomial", "y ~ 1", "usual", {"dispersion": FLAT}, "at large values"),
    (
        "negative_binomial",
        "y ~ 1; dispersion ~ 1",
        "usual",
        {"dispersion~Intercept": FLAT},
        "levels",
    ),
]


@pytest.mark.parametrize(("family", "formula", "table", "priors", "message"), NO_POSTERIOR)
def test_a_posterior_that_does_not_exist_is_refused_with_its_cause(
    family, formula, table, priors, message
):
    with pytest.raises(pw.NoPosteriorError, match=message):
        built(formula, family, priors, TABLES[table])
    if priors:
        built(formula, family, None, TABLES[table])


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        (
            "hurdle_poisson",
            "y ~ arm; zero ~ arm",
            {"priors": {("arm", "zero~arm", "zero~Intercept"): FLAT}},
        ),
        (ZIP, "y ~ arm", {"priors": {("Intercept", "arm"): FLAT}}),
        (
            ZIP,
            "y ~ 1",
            {"priors": {"zero~Intercept": FLAT}, "bounds": {"zero~Intercept": (-5, None)}},
        ),
        (ZIP, "y ~ 1; zero ~ x", {"priors": {"zero~Intercept": pw.Normal(0, 1), "zero~x": FLAT}}),
        ("hurdle_gamma", "cost ~ x; dispersion ~ x", {"priors": {"dispersion~Intercept": FLAT}}),
    ],
)
def test_flat_priors_that_the_data_limit_are_taken(family, formula, options):
    assert prior_driven(built(formula, family, **options)) == ()


@pytest.mark.parametrize("family", [ZIP, "hurdle_negative_binomial"])
@pytest.mark.parametrize("table", ["no zeros", "all zeros", "c has none", "c has only"])
def test_under_the_defaults_the_printout_says_what_the_prior_decides(family, table):
    model = built("y ~ arm; zero ~ arm", family, data=TABLES[table])
    assert any("zero~" in sentence for sentence in prior_driven(model))


@pytest.mark.slow
@pytest.mark.parametrize("family", [ZIP, ZINB, "hurdle_poisson", "hurdle_negative_binomial"])
@pytest.mark.parametrize("table", [*TABLES][:-1])
def test_under_the_defaults_such_data_are_fitted(family, table):
    data = TABLES[table]
    fit = pw.fit("y ~ arm; zero ~ arm", data, family=family, seed=1)
    assert "zero~arm[T.c]" in repr(fit)
    ends = fit.predict(data[:3])[["mean_2.5%", "mean_97.5%"]].to_numpy().T
    observed = data.groupby("arm").y.mean().to_numpy()
    assert np.all((ends[0] < observed + 0.01) & (observed < ends[1]))


def test_a_tied_arm_gets_a_floor_under_its_dispersion():
    fit = pw.fit("cost ~ arm; dispersion ~ arm", TABLES["c is tied"], family="hurdle_gamma", seed=1)
    own = np.exp(fit.draws["dispersion~Intercept"] + fit.draws["dispersion~arm[T.c]"]).mean()
    assert own == pytest.approx(fit.result.model.family.base.floor, rel=0.1)


def test_a_belief_on_extra_zeros_is_judged_against_the_default():
    fit = pw.fit("y ~ 1", DATA, family=ZIP, priors={"zero~Intercept": pw.LPTN(2, 0.05)}, seed=1)
    known, found = (
        pw.fit("y ~ 1", DATA, family=ZIP, seed=1).draws["zero~Intercept"],
        fit.conflicts(),
    )
    assert found["verdict"].item() == "set aside"
    assert found["without_mean"].item() == pytest.approx(known.mean(), abs=0.15 * known.std())
    assert fit.conclusion("zero~Intercept < 0")["probability"].min() > 0.99


@dataclass(frozen=True)
class Weibull(pw.families.Family):
    """A family of one's own, whose scale enters its kernel in no simple way."""

    name, scale_name = "weibull", "shape"

    @staticmethod
    def kernel(count, eta, response, size, log_shape, options, density, slope, scale_slope):
        for i in range(count):
            power = math.exp(log_shape) * math.log(response[i])
            hazard = math.exp(eta[i] + power)
            density[i], slope[i] = eta[i] + power - hazard, 1 - hazard
            scale_slope[i] = power * (1 - hazard)

    def normaliser(self, response, size, log_scale):
        return log_scale - np.log(response)

    def mean(self, eta):
        return np.exp(eta)

    def link(self, mean):
        return np.log(mean)

    def start(self, response, size):
        return -np.log(response)

    def sample(self, eta, size, scale, generator):
        return (generator.exponential(size=np.broadcast(eta, scale).shape) / np.exp(eta)) ** (
            1 / scale
        )

    def default_scale_prior(self):
        return pw.HalfStudent(1, 4)

    def describe(self):
        return "Weibull"


@dataclass(frozen=True)
class Misdescribed(Weibull):
    by_size = True


def test_any_family_gets_a_formula_for_its_scale():
    generator, x = np.random.default_rng(1), np.linspace(-1, 1, 1000)
    data = {"x": x, "y": Weibull().sample(0.5 * x - 6, 1, np.exp(0.4 + 0.3 * x), generator)}
    found = pw.fit("y ~ x; shape ~ x", data, family=Weibull(), seed=1).summary()[:4]
    assert np.abs((found["mean"] - [-6, 0.5, 0.4, 0.3]) / found["sd"]).max() < 3
    assert built("y ~ x", Weibull(), {"shape": 2}, data).hyperparameters[0].prior == 2
    with pytest.raises(pw.PriorwiseError, match="does not say how the likelihood depends on it"):
        built("y ~ x; shape ~ x", Misdescribed(), None, data)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("y ~ x; zero ~ x", "poisson", {}, "put zero_inflated_ or hurdle_ before"),
        ("y ~ x; sigma ~ x", ZINB, {}, "Only `dispersion` and `zero` can"),
        ("y ~ x; zero ~ x; zero ~ g", ZINB, {}, "after a semicolon"),
        ("y ~ x", ZIP, {"priors": {"zero": pw.Normal(0, 1)}}, "zero has a formula"),
        ("y ~ x", ZINB, {"sigma": 1}, "priors={'dispersion'"),
        ("y ~ x", ZINB, {"priors": {"dispersion": pw.Normal(0, 1)}}, "prior for a spread"),
        ("y ~ x", ZINB, {"priors": {"dispersion": -1}}, "dispersion must be"),
        ("y ~ x; dispersion ~ x", ZINB, {"priors": {"dispersion": 1}}, "dispersion has a formula"),
        ("y ~ x; dispersion ~ x", pw.families.NegativeBinomial(1), {}, "no meaning beside"),
        ("y ~ x", pw.families.NegativeBinomial(1), {"priors": {"dispersion": 2}}, "Keep one"),
        ("y ~ x", pw.families.Student(3), {"priors": {"df": DF}}, "Keep one"),
        ("y ~ x", "student", {"priors": {"df": FLAT}}, "levels off as df grows"),
        ("y ~ x; df ~ 1", "student", {}, "give it a prior"),
        ("y ~ x; df ~ x", "student", {"priors": {"df": DF}}, "the same in every row"),
        (
            "y ~ x",
            "student",
            {"priors": {"df": DF}, "bounds": {"df~Intercept": (1, 2)}},
            "key 'df'",
        ),
        ("y ~ x", "lognormal", {}, "hurdle_lognormal"),
        ("I(y - 1) ~ x", "hurdle_gamma", {}, "-1 in row .* zero or more"),
        ("cost ~ x", "hurdle_poisson", {}, "needs counts"),
        ("cost ~ x", "hurdle_gamma", {"data": TABLES["all zeros"]}, "zero in every row"),
        ("I(y > 0) ~ x", "beta_binomial", {}, "one trial in each row"),
        ("I(y > 0) ~ x", "zero_inflated_binomial", {}, "cannot be told from a failure"),
        ("cost ~ x + offset(20 * g)", "hurdle_gamma", {}, "lack its logarithm"),
    ],
)
def test_refusals_name_the_cause(formula, family, options, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        built(formula, family, **options)


def test_a_probability_of_zero_is_not_compared_with_a_density():
    fits = {
        name: pw.fit("cost ~ 1", DATA, family=name, seed=1) for name in ("hurdle_gamma", "gaussian")
    }
    with pytest.raises(pw.PriorwiseError, match="probabilities of counts or zeros"):
        pw.compare(fits)


def test_the_link_of_a_zero_inflated_binomial_is_set_on_the_command_line():
    family = parsing.family("zero-inflated-binomial", "probit")
    assert family.mean(np.ones((2, 1))) == pytest.approx(special.ndtr(1))
    with pytest.raises(pw.PriorwiseError, match="only one link"):
        parsing.family(ZIP, "probit")
