"""Every family with every feature. A new family adds a row to FAMILIES.

The default run walks a diagonal, and `pytest -m slow tests/families/test_grid.py` all the rest.
"""

import contextlib
import io
import json
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.cli import main
from priorwise.families.weibull import WeibullByScale

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")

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


NO_VARIANCE = {"variance_weights": "var_weights has no meaning"}
TRIALS = NO_VARIANCE | {"scikit_learn": "trials="}
UNSIMULATED = {"simulate": "cannot be simulated"}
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
    Times("loglogistic"),
    Times("gaussian", refused=UNSIMULATED, left=TOBIT),
    Times("lptn", ("sigma",), refused=UNSIMULATED, left=TOBIT),
    Levels("ordinal", refused=NO_VARIANCE),
    Levels("categorical", refused=NO_VARIANCE),
]
CELLS = {}


def cell(function):
    CELLS[function.__name__] = function


@cache
def usual(row):
    return row.fit(priors={row.key("x"): pw.LPTN(SLOPE, 0.2)})


def assert_near(fit, truth):
    found = fit.summary().loc[list(truth)]
    misses = (found["mean"] - pd.Series(truth)) / found["sd"]
    assert misses.abs().max() < LIMIT, misses


@cell
def estimates(row, folder):
    fit = usual(row)
    assert_near(fit, row.truth)
    assert set(fit.draws) - {row.law.scale_name} == set(row.truth) - {row.law.scale_name}
    assert all(f" {name} " in repr(fit) for name in row.truth)
    assert "prior drives" not in repr(fit)
    assert fit.probability(" and ".join(f"{name} > -9" for name in row.truth)) > 0.95
    assert set(fit.as_prior(row.key("x"))) == {row.key("x")}


@cell
def report(row, folder):
    usual(row).report(path := folder / "report.html")
    assert all(name in path.read_text() for name in row.truth)


@cell
def beliefs(row, folder):
    x, u = row.key("x"), row.key("u")
    priors = {x: pw.LPTN(SLOPE, 0.2), u: pw.LPTN(3, 0.02)}
    priors |= {f"{name}~z": pw.LPTN(-6, 0.02) for name in row.further[:1]}
    fit = row.fit(" + u", priors)
    assert list(fit.conflicts()["verdict"]) == ["agrees"] + ["set aside"] * (len(priors) - 1)
    assert_near(fit, row.truth | {u: 0})
    assert fit.conclusion(f"{x} > 0")["probability"].min() > 0.99
    alone = fit.conflicts()["without_sd"].iloc[0]
    assert fit.prior_sample_size(x) / row.data().n.iloc[0] ** row.law.has_trials == pytest.approx(
        ROWS * (alone / 0.2) ** 2, rel=0.45
    )


@cell
def shrinkage(row, folder):
    fit = row.fit(" + u + v", {"*": pw.Horseshoe()})
    assert_near(fit, row.truth | {row.key("u"): 0, row.key("v"): 0})


def with_groups(row, name, levels):
    effects = 0.4 * special.ndtri((np.arange(levels) + 0.5) / levels)
    fit = row.fit(f" + (1 | {name})", data=row.data(lambda data: effects[data[name]]))
    assert_near(fit, row.truth | {f"sd({row.key(name)})": 0.4})
    # Under a link an sd grows with the mean, so the seen level must have a new one's mean.
    typical = int(np.abs(fit.result.posterior.effects[0].mean(axis=(0, 1))).argmin())
    table = fit.predict(row.data()[:2].assign(x=0, z=0, **{name: [typical, -1]}))
    seen, new = table.filter(like="_sd").iloc[:, 0]
    assert new > seen


@cell
def few_groups(row, folder):
    with_groups(row, "few", 6)


@cell
def many_groups(row, folder):
    with_groups(row, "many", 50)


@cell
def smooths(row, folder):
    data = row.data(lambda data: 0.7 * np.cos(2 * data.u))
    fit = row.fit(" + s(u)", data=data)
    assert_near(fit, {row.key("x"): SLOPE})
    low, high = (data[:1].assign(u=u) for u in (1.4, 0))
    assert fit.contrast(high, low)["probability_greater"].item() > 0.99


@cell
def bounds(row, folder):
    draws = row.fit(bounds={"x": (None, 0.3)}).draws[row.key("x")]
    assert draws.max() <= 0.3 < draws.mean() + 0.1


def assert_alike(one, other):
    one, other = one.summary(), other.summary()
    error = np.hypot(one["mcse_mean"], other["mcse_mean"]) + 1e-9
    assert ((one["mean"] - other["mean"]).abs() / error).max() < LIMIT
    assert one["sd"].filter(regex="^(1~)?x$").item() == pytest.approx(
        other["sd"].filter(regex="^(1~)?x$").item(), rel=0.15
    )


@cell
def frequency_weights(row, folder):
    data = row.data().assign(w=1 + np.arange(ROWS) % 2)
    assert_alike(
        row.fit(data=data, freq_weights="w"), row.fit(data=data.loc[data.index.repeat(data.w)])
    )


@cell
def variance_weights(row, folder):
    found = row.fit(var_weights="two").draws[row.law.scale_name] / 2**0.5
    assert np.median(found) == pytest.approx(np.median(usual(row).draws[row.law.scale_name]), 0.03)


@cell
def prediction(row, folder):
    """The interval holds 90% of the fit's own replicates, which come from `sample`."""
    fit, data = usual(row), row.data()
    new = np.concatenate(fit.to_arviz()["posterior_predictive"]["y"].to_numpy())
    table = fit.predict(data, 0.9)
    low, high = table["new_5%"].to_numpy(), table["new_95%"].to_numpy()
    assert max(np.mean(new < low), np.mean(new > high)) < 0.053
    assert min(np.mean(new <= low), np.mean(new >= high)) > 0.047
    if row.family not in ("lptn", "loglogistic"):  # which have no mean, or no variance
        per_trial = new.mean(axis=0) / 8**row.law.has_trials
        assert np.median(table["mean"] / per_trial) == pytest.approx(1, abs=0.01)
    assert fit.predict(data, intervals=False)["mean"].to_numpy() == pytest.approx(table["mean"])
    pd.testing.assert_frame_equal(fit.predict(data[5:6], 0.9), table[5:6], rtol=1e-5)


@cell
def contrast(row, folder):
    fit, sides = usual(row), [row.data()[:3].assign(x=x) for x in (1, 0)]
    means = [fit.predict(side, intervals=False)["mean"].to_numpy() for side in sides]
    assert fit.contrast(*sides)["mean"].to_numpy() == pytest.approx(means[0] - means[1])
    ratio = fit.contrast(*sides, "ratio", average=True)["median"].item()
    assert ratio == pytest.approx(means[0].sum() / means[1].sum(), rel=0.02)


@cell
def checks(row, folder):
    fit = usual(row)
    assert fit.check()["passed"].all()
    assert fit.residuals().std() == pytest.approx(1, abs=0.15)


@cell
def leave_one_out(row, folder):
    found, count = usual(row).loo(), len(row.truth)
    assert 0.4 * count < found.p_loo < 1.7 * count
    assert not found.unreliable


@cell
def evidence(row, folder):
    """A Bayes factor between two priors is the posterior mean of their ratio."""
    options, x = row.proper(), row.key("x")
    wide, narrow = row.fit(**options), options["priors"] | {x: pw.Normal(0, 0.7)}
    narrow = row.fit(**options | {"priors": narrow})
    known = np.log(np.mean(np.exp(wide.draws[x] ** 2 * (1 - 0.7**-2) / 2) / 0.7))
    one, other = narrow.log_evidence(), wide.log_evidence()
    assert one.value - other.value == pytest.approx(
        known, abs=0.01 + LIMIT * np.hypot(one.mcse, other.mcse)
    )


@cell
def sensitivity(row, folder):
    fit, x = usual(row), row.key("x")
    low, high = fit.sensitivity(x, values=[SLOPE - 0.3, SLOPE + 0.3])["mean"]
    assert 0.2 < (high - low) / (0.6 * fit.draws[x].var() / 0.2**2) < 1.6


@cell
def prior_predictive(row, folder):
    found = pw.prior_predictive(
        row.formula(), row.data().drop(columns="y")[:20], seed=1, **row.options, **row.proper()
    )
    assert found.parameters["x"].std() == pytest.approx(1, abs=0.1)
    assert np.isfinite(found.response).all(axis=None)
    assert np.corrcoef(found.mean[0].rank(), found.response[0].rank())[0, 1] > 0.2


@cell
def simulate(row, folder):
    x = row.key("x")
    options = {"priors": {"usual": row.priors}, "success": f"{x} > 0", "studies": 8, "seed": 1}
    truth, design = pd.DataFrame([row.truth]), row.data().drop(columns="y")
    found = pw.simulate(row.formula(), design, truth=truth, **options, **row.options).iloc[0]
    assert (found["success_rate"], found["failed"]) == (1, 0)
    assert abs(found["bias"]) < LIMIT * usual(row).draws[x].std() / 8**0.5


@cell
def saving(row, folder):
    fit, data = usual(row), row.data()[:5]
    fit.save(folder / "fit.pw", rows=True)
    loaded = pw.load(folder / "fit.pw")
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))
    assert (repr(loaded), loaded.loo().elpd) == (repr(fit), pytest.approx(fit.loo().elpd))


@cell
def arviz(row, folder):
    fit = usual(row)
    tree, left_out = fit.to_arviz(), fit.loo()
    assert set(tree["posterior"].data_vars) == set(fit.draws)
    densities = np.exp(tree["log_likelihood"]["y"].to_numpy()).mean(axis=(0, 1))
    assert np.log(densities).sum() == pytest.approx(left_out.elpd + left_out.p_loo, abs=0.5)


@cell
def scikit_learn(row, folder):
    from priorwise.sklearn import BayesianRegressor

    data = row.data()
    model = BayesianRegressor(row.priors, family=row.family, draws=500, random_state=1)
    mean, sd = model.fit(data[["x"]], data.y).predict(data[["x"]], return_std=True)
    assert abs(model.coef_.item() - SLOPE) < LIMIT * model.fit_.draws["x"].std() + 0.05
    assert mean == pytest.approx(model.fit_.predict(data, intervals=False)["mean"])
    assert np.median(sd) > 0


@cell
def command_line(row, folder):
    row.data().to_csv(data := folder / "data.csv", index=False)
    priors = row.priors | {(x := row.key("x")): pw.LPTN(SLOPE, 0.2)}
    options = [f"--{name}={value}" for name, value in row.options.items()]
    options += [f"--prior={key}={prior!r}" for key, prior in priors.items()]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["fit", str(data), row.formula(), *options, "--draws=500", "--seed=1", "--json"])
    found, known = json.loads(printed.getvalue())["summary"], usual(row).summary()
    assert list(found) == list(known.index)
    assert found[x]["mean"] == pytest.approx(known["mean"][x], abs=0.2 * known["sd"][x])


@cell
def clusters(row, folder):
    """Four copies of each row, as a cluster, say no more than the row does."""
    data, key = row.data().assign(id=range(ROWS)), row.key("x")
    fit = row.fit(data=data.loc[data.index.repeat(4)], cluster="id")
    found, known = fit.summary().loc[key], row.fit().summary().loc[key]
    assert found["sd"] == pytest.approx(known["sd"], rel=0.3)
    assert found["mean"] == pytest.approx(known["mean"], abs=0.4 * known["sd"])
    assert "cluster-robust" in repr(fit)
    assert np.isfinite(fit.loo(refit=300).elpd)


def grid():
    names = list(CELLS)
    for number, row in enumerate(FAMILIES):
        for name in names:
            quick = name == names[number % len(names)] != "report"  # which draws figures
            yield pytest.param(
                row, name, id=f"{row}-{name}", marks=() if quick else pytest.mark.slow
            )


@pytest.mark.parametrize(("row", "name"), list(grid()))
def test_a_family_has_the_feature_or_refuses_it_in_words(row, name, tmp_path):
    if name in row.refused:
        with pytest.raises(pw.PriorwiseError, match=row.refused[name]):
            CELLS[name](row, tmp_path)
    else:
        getattr(type(row), name, CELLS[name])(row, tmp_path)
