"""The grid's rows: each family, with data from known parameters. A new family adds one."""

from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.families.weibull import WeibullByScale

ROWS, INTERCEPT, SLOPE, FURTHER_SLOPE, LIMIT = 300, 0.8, 0.5, 0.5, 4.5
LEVELS = {"zero": -0.8, "df": np.log(4)}  # of a further predictor; a log scale's is SCALE's
SCALE = 0.5


@dataclass(frozen=True, eq=False)
class Row:
    """A family, with y ~ x and a formula in z for each of the parameters in `further`."""

    family: str
    further: tuple = ()
    priors: dict = field(default_factory=dict)  # that it always gets
    refused: dict = field(default_factory=dict)  # by the cell's name, some words of the refusal
    left: str = "y"

    def __str__(self):
        return " ".join([self.family, *self.further, *self.priors])

    @cached_property
    def law(self):
        law = pw.families.resolve(self.family)
        for name, prior in self.priors.items():
            law = law.with_option(name, prior)
        return law.with_formulas(self.further)

    @cached_property
    def truth(self):
        truth, law = {"Intercept": INTERCEPT, "x": SLOPE}, self.law
        for name in law.further:
            truth[f"{name}~Intercept"] = LEVELS.get(name, np.log(SCALE))
            truth |= {f"{name}~z": FURTHER_SLOPE} if name in self.further else {}
        truth |= {name: np.exp(truth.pop(f"{name}~Intercept")) for name in self.priors}
        return truth | ({} if law.scale_name in (None, *law.further) else {law.scale_name: SCALE})

    def data(self, added=lambda data: 0):
        """`added` gives more of the main predictor. The columns u and v have no effect."""
        generator = np.random.default_rng(1)
        data = pd.DataFrame(generator.normal(size=(ROWS, 4)), columns=[*"xzuv"])
        data = data.assign(few=np.arange(ROWS) % 6, many=np.arange(ROWS) % 50, n=8, two=2)
        eta = [INTERCEPT + SLOPE * data.x + added(data)]
        for name in self.law.further:
            level = LEVELS.get(name, np.log(SCALE))
            eta.append(level + FURTHER_SLOPE * data.z * (name in self.further))
        eta, size = np.squeeze(eta), np.full(ROWS, 8.0**self.law.has_trials)
        return data.assign(y=self.law.sample(eta, size, np.array(SCALE), generator))

    def formula(self, terms=""):
        return f"{self.left} ~ x{terms}" + "".join(f"; {name} ~ z" for name in self.further)

    @property
    def options(self):
        return {"family": self.family} | ({"trials": "n"} if self.law.has_trials else {})

    def fit(self, terms="", priors=(), data=None, **options):
        data, priors = self.data() if data is None else data, self.priors | dict(priors)
        options |= self.options
        return pw.fit(self.formula(terms), data, priors=priors, draws=500, seed=1, **options)

    def key(self, term):
        """The name of a term's coefficient, or of one of them."""
        return term

    def proper(self):
        """Proper priors on everything, as options of a fit."""
        priors = {name: pw.Normal(0, 1) for name in self.truth if "~" in name or name == "x"}
        sigma = {"sigma": pw.HalfNormal(1)} if "sigma" in self.truth else {}
        return {"priors": priors | {"Intercept": pw.Normal(0, 1)} | self.priors, **sigma}


@dataclass(frozen=True, eq=False)
class Levels(Row):
    """The levels 0, 1 and 2. A method with a cell's name takes that cell's place."""

    left: str = "C(y, levels=[0, 1, 2])"

    @cached_property
    def law(self):
        law = pw.families.resolve(self.family)
        return law.with_levels(("0", "1", "2"), 1 if law.ordered else 2)

    @cached_property
    def truth(self):
        if self.law.ordered:
            return {"x": SLOPE, "cut[0]": -0.5, "cut[1]": 1.0}
        return {"1~Intercept": 0.3, "1~x": SLOPE, "2~Intercept": -0.3, "2~x": SLOPE / 2}

    def key(self, term):
        return term if self.law.ordered else f"1~{term}"

    def data(self, added=lambda data: 0):
        data, (first, *others) = Row("gaussian").data(), self.truth.values()
        eta = [SLOPE * data.x + added(data), *np.outer(others, np.ones(ROWS))]
        if not self.law.ordered:
            eta = [first + eta[0], others[1] + others[2] * data.x]
        return data.assign(y=self.law.sample(np.array(eta), 1.0, 1.0, np.random.default_rng(2)))

    def proper(self):
        return {"priors": dict.fromkeys(self.truth, pw.Normal(0, 1))}

    def smooths(self, folder):
        """A category says less than a number, so the curve is steeper."""
        data = self.data(lambda data: 1.2 * np.cos(2 * data.u))
        fit, sides = self.fit(" + s(u)", data=data), (data[:1].assign(u=u) for u in (1.4, 0))
        assert_near(fit, {self.key("x"): SLOPE})
        assert fit.contrast(*sides)["probability_greater"].iloc[1 + self.law.ordered] < 0.01

    def prediction(self, folder):
        """The probabilities are the shares of the fit's own replicates, from `sample`."""
        fit, table = usual(self), usual(self).predict(self.data())
        new = np.concatenate(fit.to_arviz()["posterior_predictive"]["y"].to_numpy())
        for level in range(3):
            error = table[f"probability[{level}]"] - np.mean(new == level, axis=0)
            assert error.abs().max() < LIMIT * 0.5 / len(new) ** 0.5

    def contrast(self, folder):
        fit, sides = usual(self), [self.data()[:3].assign(x=x) for x in (1, 0)]
        one, other = (fit.predict(side).iloc[:, :3].to_numpy() for side in sides)
        assert fit.contrast(*sides)["mean"].to_numpy() == pytest.approx(np.ravel(one - other))
        ratio = fit.contrast(*sides, "ratio", average=True)["median"].to_numpy()
        assert ratio == pytest.approx(one.sum(axis=0) / other.sum(axis=0), rel=0.02)

    def prior_predictive(self, folder):
        design = self.data().drop(columns="y")[:20]
        found = pw.prior_predictive(self.formula(), design, seed=1, **self.options, **self.proper())
        assert found.parameters[self.key("x")].std() == pytest.approx(1, abs=0.1)
        shares = np.bincount(found.response[0].astype(int)) / len(found.response)
        assert found.mean[0].mean().to_numpy() == pytest.approx(shares, abs=LIMIT * 0.016)

    def scikit_learn(self, folder):
        from priorwise.sklearn import BayesianClassifier

        data, model = self.data(), BayesianClassifier(family=self.family, random_state=1)
        found = model.fit(data[["x"]], data.y).predict_proba(data[["x"]])
        assert found == pytest.approx(model.fit_.predict(data).iloc[:, :3].to_numpy())


@dataclass(frozen=True, eq=False)
class Times(Row):
    """Weibull or other times, a quarter of them censored; or else errors that are censored."""

    left: str = "Surv(y, event)"

    def __str__(self):
        return f"{self.left.partition('(')[0]} {super().__str__()}"

    @cached_property
    def law(self):
        hazards = {"cox": WeibullByScale(), "weibull": WeibullByScale()}
        return (hazards.get(self.family) or pw.families.resolve(self.family)).with_formulas(
            self.further
        )

    @cached_property
    def truth(self):
        truth = Row.truth.func(self) | ({"z": 0} if "shape" in self.further else {})
        return {"x": SLOPE} if self.family == "cox" else truth

    def formula(self, terms=""):
        return super().formula(" + z" * ("shape" in self.further) + terms)

    def data(self, added=lambda data: 0):
        data = super().data(added)
        end = data.y.quantile(np.random.default_rng(2).uniform(0.5, 1, ROWS)).to_numpy()
        seen = data.y < end
        return data.assign(y=np.minimum(data.y, end), event=seen, high=data.y.where(seen))

    def proper(self):
        options = super().proper()
        options["priors"] |= dict.fromkeys({"z"} & set(self.truth), pw.Normal(0, 1))
        options["priors"] |= dict.fromkeys({"shape"} & set(self.truth), pw.Gamma(8, 8))
        return options

    def estimates(self, folder):
        assert_near(fit := usual(self), self.truth)
        assert all(f" {name} " in repr(fit) for name in self.truth)
        assert (
            f"{(~self.data().event).sum()} {'right-' * ('Interval' in self.left)}censored"
            in repr(fit)
        )
        assert "prior drives" not in repr(fit)

    def prediction(self, folder):
        """Replicates are not censored. Those of the cox family stop at the last time."""
        fit, data = usual(self), self.data()
        new = np.concatenate(*fit.to_arviz()["posterior_predictive"].data_vars.values())
        table = fit.predict(data, 0.9)
        low, high = table["new_5%"].to_numpy(), table["new_95%"].to_numpy()
        assert np.mean(new < low) == pytest.approx(0.05, abs=0.004)
        assert np.mean(new > high) < 0.054 and np.mean(new >= high) > 0.046  # noqa: PT018
        if self.family != "lptn":  # which has no mean
            assert np.median(table["mean"] / new.mean(axis=0)) == pytest.approx(1, abs=0.02)
        pd.testing.assert_frame_equal(fit.predict(data[5:6], 0.9), table[5:6], rtol=1e-5)

    def smooths(self, folder):
        data = self.data(lambda data: 0.7 * np.cos(2 * data.u))
        fit, sides = self.fit(" + s(u)", data=data), [data[:1].assign(u=u) for u in (0, 1.4)]
        assert_near(fit, {"x": SLOPE})
        longer = sides if self.law.has_sigma else sides[::-1]
        assert fit.contrast(*longer, "ratio")["probability_greater"].item() > 0.99

    def leave_one_out(self, folder):
        found, count = usual(self).loo(), len(usual(self).draws)
        assert 0.4 * count < found.p_loo < 1.7 * count
        assert not found.unreliable

    def prior_predictive(self, folder):
        data = self.data()[:20]
        if self.family != "cox":  # whose baseline follows the times
            data = data.drop(columns=["y", "event", "high"])
        found = pw.prior_predictive(self.formula(), data, seed=1, **self.options, **self.proper())
        assert found.parameters["x"].std() == pytest.approx(1, abs=0.1)
        assert np.isfinite(found.response).all(axis=None)
        assert np.corrcoef(found.mean[0].rank(), found.response[0].rank())[0, 1] > 0.2

    def simulate(self, folder):
        """Every row is followed until the last time of the data."""
        truth = self.truth | ({"Intercept": 0} if self.family == "cox" else {})
        design = self.data().drop(columns="event").assign(y=lambda data: data.y.max())
        plan = {"priors": {"usual": self.priors}, "success": "x > 0", "studies": 1, "seed": 1}
        found = pw.simulate(self.formula(), design, truth=truth, **plan, **self.options).iloc[0]
        assert (found["success_rate"], found["failed"]) == (1, 0)
        assert abs(found["bias"]) < SLOPE / 2

    def arviz(self, folder):
        tree, left_out = usual(self).to_arviz(), usual(self).loo()
        assert np.isinf(tree["observed_data"]["high"]).sum() == (~self.data().event).sum()
        densities = np.exp(tree["log_likelihood"][self.left].to_numpy()).mean(axis=(0, 1))
        assert np.log(densities).sum() == pytest.approx(left_out.elpd + left_out.p_loo, abs=0.5)

    def scikit_learn(self, folder):
        """Its y is one number, so no row is censored."""
        from priorwise.sklearn import BayesianRegressor

        data = Row.data(self)
        model = BayesianRegressor(family=self.family, draws=500, random_state=1)
        mean = model.fit(data[["x"]], data.y).predict(data[["x"]])
        assert np.sign(model.coef_.item()) == np.sign(SLOPE)
        assert mean == pytest.approx(model.fit_.predict(data, intervals=False)["mean"])


@dataclass(frozen=True, eq=False)
class Curved(Row):
    """With an Emax curve in `dose` as well."""

    def __str__(self):
        return f"curved {super().__str__()}"

    @cached_property
    def truth(self):
        return Row.truth.func(self) | {"saturate(dose)": -2.0, "half(dose)": 1.0}

    def data(self, added=lambda data: 0):
        dose = np.resize([0, 0.3, 1, 3, 10, 30, 0], ROWS)
        return super().data(lambda data: added(data) - 2 * dose / (dose + 1)).assign(dose=dose)

    def formula(self, terms=""):
        return super().formula(" + saturate(dose)" + terms)

    def proper(self):
        options = super().proper()
        options["priors"] |= {"saturate(dose)": pw.Normal(0, 2)}
        return options


NO_CLUSTERS = {"clusters": "cluster= cannot go with a curve"}
NO_VARIANCE = {"variance_weights": "var_weights has no meaning"}
TRIALS = NO_VARIANCE | {"scikit_learn": "trials="}
UNSIMULATED = {"simulate": "cannot be simulated"}
NO_R2 = {"r_squared": "no R²"}
TOBIT = "Interval(y, high)"
DF = {"df": pw.Gamma(2, 0.1)}
FAMILIES = [
    Row("gaussian"),
    Row("gaussian", ("sigma",)),
    Row("student"),
    Row("student", priors=DF),
    Row("student", ("sigma",), DF),
    Row("laplace"),
    Row("lptn"),
    Row("lognormal"),
    Row("lognormal", ("sigma",)),
    Row("binomial", refused=TRIALS),
    Row("beta_binomial", refused=TRIALS),
    Row("beta_binomial", ("dispersion",), refused=TRIALS),
    Row("poisson", refused=NO_VARIANCE),
    Row("negative_binomial", refused=NO_VARIANCE),
    Row("negative_binomial", ("dispersion",), refused=NO_VARIANCE),
    Row("gamma"),
    Row("gamma", ("dispersion",)),
    Row("beta"),
    Row("beta", ("dispersion",)),
    Row("zero_inflated_poisson", ("zero",), refused=NO_VARIANCE),
    Row("zero_inflated_negative_binomial", refused=NO_VARIANCE),
    Row("zero_inflated_negative_binomial", ("zero", "dispersion"), refused=NO_VARIANCE),
    Row("zero_inflated_binomial", ("zero",), refused=TRIALS),
    Row("hurdle_poisson", refused=NO_VARIANCE),
    Row("hurdle_negative_binomial", ("zero",), refused=NO_VARIANCE),
    Row("hurdle_gamma", ("dispersion", "zero")),
    Row("hurdle_lognormal", ("zero",)),
    Row("hurdle_beta"),
    Row("loglogistic"),
    Times("cox", refused=NO_VARIANCE),
    Times("weibull", refused=NO_VARIANCE),
    Times("weibull", ("shape",), refused=NO_VARIANCE),
    Times("exponential", refused=NO_VARIANCE),
    Times("lognormal", ("sigma",)),
    Times("loglogistic", refused=NO_R2),
    Times("gaussian", refused=UNSIMULATED, left=TOBIT),
    Times("lptn", ("sigma",), refused=UNSIMULATED | NO_R2, left=TOBIT),
    Levels("ordinal", refused=NO_VARIANCE | NO_R2),
    Levels("categorical", refused=NO_VARIANCE | NO_R2),
    Curved("gaussian", refused=NO_CLUSTERS),
    Curved("student", ("sigma",), refused=NO_CLUSTERS),
    Curved("binomial", refused=TRIALS | NO_CLUSTERS),
]


@cache
def usual(row):
    return row.fit(priors={row.key("x"): pw.LPTN(SLOPE, 0.2)})


def assert_near(fit, truth):
    found = fit.summary().loc[list(truth)]
    misses = (found["mean"] - pd.Series(truth)) / found["sd"]
    assert misses.abs().max() < LIMIT, misses
