"""Times to an event as users meet them: the traps, the defaults and the answers."""

import io
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import priorwise as pw
from priorwise.cli import main
from priorwise.families.hazards import LearnedBaseline, ShapedHazards
from priorwise.families.wrapper import forwarded
from tests.oracles import LIMIT
from tests.survival import TIMED, fit, law, trial

pytestmark = pytest.mark.filterwarnings("error")
DATA = trial()
ARMS = pd.DataFrame({"arm": [1, 0], "x": 0.0}, index=["new", "old"])


@cache
def usual(family):
    return fit(DATA, family)


def assert_alike(one, other, names=("arm", "x")):
    one, other = (each.summary().loc[list(names)] for each in (one, other))
    assert (
        abs(one["mean"] - other["mean"]) < LIMIT * np.hypot(one.mcse_mean, other.mcse_mean)
    ).all()
    assert_allclose(one.sd, other.sd, 0.13)


@pytest.mark.parametrize("family", TIMED)
def test_no_unit_origin_or_split_changes_a_conclusion(family):
    """On so few rows that the defaults matter."""
    data = trial(16, seed=3)
    days = fit(data, family)
    assert_alike(days, fit(data.assign(time=data.time * 86400e3, x=data.x + 2000), family))
    half = data.time * np.linspace(0.1, 0.9, 16)
    split = pd.concat([data.assign(start=0, time=half, event=0), data.assign(start=half)])
    assert_alike(days, fit(split, family, left="Surv(start, time, event)"))


@pytest.mark.parametrize("family", TIMED)
def test_an_arm_with_no_events_is_said_to_rest_on_its_prior(family):
    data = DATA[:60].assign(event=DATA.event * (1 - DATA.arm))
    found = fit(data, family)
    assert found.converged
    assert "'arm' have no events" in " ".join(repr(found).split())
    with pytest.raises(pw.NoPosteriorError, match="'arm' have no events"):
        fit(data, family, priors={"arm": pw.Flat()})


@pytest.mark.parametrize("family", TIMED)
def test_times_of_zero_are_read_as_very_soon(family):
    data = DATA.assign(time=np.floor(DATA.time / 30))
    data.loc[0, ["time", "event"]] = 0
    printed = " ".join(repr(found := fit(data, family)).split())
    assert (
        f"{data.event.sum()} events, where event is 1; {(1 - data.event).sum()} censored" in printed
    )
    assert "at time 0 can only have come very soon: read as before 0.5" in printed
    assert abs(found.draws["x"].mean() / usual(family).draws["x"].mean() - 1) < 0.25


SAME = pd.DataFrame({"time": 5.0, "event": [1, 1, 0, 1], "arm": [0, 1, 0, 1], "x": [1, 2, 3, 5]})
ONE_SIDED = DATA.assign(low=DATA.time.where(DATA.event == 0), high=DATA.time.where(DATA.event == 1))
ROUNDED = DATA.assign(low=np.floor(DATA.x), high=np.ceil(DATA.x))
LATE, INTERVAL = "Surv(time / 2, time, event) ~ arm", "Interval(low, high) ~ x"


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("Surv(time, event) ~ 1", SAME, {"family": "weibull"}, "shape from infinity"),
        ("Surv(time, event) ~ arm", SAME, {"family": "lognormal"}, "sigma from zero"),
        (INTERVAL, ROUNDED, {}, "sigma from zero"),
        (INTERVAL, ONE_SIDED, {}, "sigma from infinity"),
        (
            INTERVAL + " + arm",
            ROUNDED.assign(high=ROUNDED.high.where(DATA.arm == 0)),
            {},
            "same side",
        ),
        (LATE, DATA, {"family": "loglogistic", "priors": {"Intercept": pw.Flat()}}, "entered late"),
    ],
)
def test_a_posterior_that_does_not_exist_is_refused_with_its_cause(formula, data, options, message):
    with pytest.raises(pw.NoPosteriorError, match=message):
        pw.fit(formula, data, **options)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time, event) ~ x", {}, "needs a family of times"),
        ("Surv(time, event) ~ x", {"family": "hurdle_lognormal"}, "needs a family of times"),
        ("Surv(time, event + 1) ~ x", {"family": "cox"}, "event=2"),
        ("Interval(time, time) ~ x", {"family": "gamma"}, "cannot be censored"),
        ("Interval(x, time) ~ arm", {"family": "weibull"}, "needs positive times"),
        ("Surv(time, event) ~ strata(arm)", {"family": "weibull"}, 'needs family="cox"'),
        ("Surv(time, event) ~ arm + strata(arm)", {"family": "cox"}, "never varies within"),
        ("Surv(time, event) ~ 0 + x", {"family": "cox"}, "level of the baseline"),
        ("Surv(time, event) ~ x", {"family": pw.families.Cox([1, 5000])}, "cut at 5000"),
        ("Surv(time, event) ~ x; shape ~ x", {"family": "cox"}, "has no `shape`"),
        ("Surv(time, event) ~ x", {"family": "cox", "var_weights": "time"}, "no meaning"),
        ("Surv(0 * time, event) ~ x", {"family": "cox"}, "above zero"),
        ("time ~ x", {"family": "zero_inflated_weibull"}, "zero"),
    ],
)
def test_a_model_that_has_no_meaning_is_refused_in_words(formula, options, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.fit(formula, DATA, **options)


def test_a_shape_may_be_known_believed_or_named_like_a_column():
    assert_alike(usual("exponential"), fit(DATA, "weibull", priors={"shape": 1}))
    assert_alike(usual("exponential"), fit(DATA, pw.families.Weibull(1)))
    believed = fit(DATA, "weibull", priors={"shape": pw.LPTN(6, 0.05)})
    assert list(believed.conflicts().verdict) == ["set aside"]
    named = fit(DATA.rename(columns={"x": "shape"}), "weibull", "arm + shape")
    assert named.draws["shape_"].mean() == pytest.approx(
        usual("weibull").draws["shape"].mean(), 0.02
    )


@pytest.mark.parametrize("family", TIMED[1:])
def test_curves_and_means_are_those_of_the_draws(family):
    found, times = usual(family), np.array([0, 100, 400, 5000])
    draws = {name: values.ravel() for name, values in found.draws.items()}
    scale = draws.get("shape", draws.get("sigma", 1.0))
    new, old = (law(family, draws["Intercept"] + arm * draws["arm"], scale) for arm in (1, 0))
    table = found.survival(ARMS, times)
    assert list(table.index) == ["new"] * 4 + ["old"] * 4
    assert list(table.extrapolated[:4]) == [False, False, False, True]
    known = np.vstack([each.sf(times[:, None]) for each in (new, old)])
    assert_allclose(
        table[["mean", "97.5%"]].T, [known.mean(1), np.quantile(known, 0.975, 1)], 1e-7, 1e-12
    )
    gap = found.survival(ARMS[:1], 400, ARMS[1:])
    assert_allclose(
        gap[["mean", "sd"]].T, [[(known[2] - known[6]).mean()], [(known[2] - known[6]).std(ddof=1)]]
    )
    predicted = found.predict(ARMS)
    assert predicted.columns.name == "time to event"
    assert predicted["mean"]["new"] == pytest.approx(new.mean().mean())
    assert new.cdf(predicted["new_97.5%"]["new"]).mean() == pytest.approx(0.975, abs=0.005)


@pytest.mark.parametrize(
    ("family", "right"), [("cox", "x + strata(arm)"), ("weibull", "arm + x; shape ~ arm")]
)
def test_a_restricted_mean_is_the_area_under_the_average_curve(family, right):
    found, times = fit(DATA, family, right), np.linspace(0, 500, 81)
    sides = [DATA[:6].assign(arm=arm) for arm in (1, 0)]
    curves = found.survival(sides[0], times, sides[1], average=True)
    gap = found.restricted_mean(sides[0], 500, sides[1], average=True)
    assert gap.columns.name == "difference in restricted mean time"
    assert gap["mean"].item() == pytest.approx(np.trapezoid(curves["mean"], times), 1e-3)
    singly = [found.restricted_mean(side, 500)["mean"].mean() for side in sides]
    assert gap["mean"].item() == pytest.approx(singly[0] - singly[1])
    assert gap["probability_greater"].item() > 0.99
    with pytest.raises(pw.PriorwiseError, match="no one hazard ratio"):
        found.contrast(ARMS[:1], ARMS[1:], "hazard_ratio")


def test_cox_says_that_its_means_stop_at_the_last_time():
    found, last = usual("cox"), DATA.time.max()
    table = found.predict(ARMS)
    assert table.columns.name == f"time to event up to {last:.6g}"
    assert_allclose(table["mean"], found.restricted_mean(ARMS, last)["mean"])
    assert found.survival(ARMS[1:], table["new_2.5%"]["old"])["mean"].item() == pytest.approx(
        0.975, abs=0.005
    )
    ratio, hazard = (found.contrast(ARMS[:1], ARMS[1:], kind) for kind in ("ratio", "hazard_ratio"))
    assert ratio.columns.name.startswith("ratio of mean times")
    assert hazard["mean"].item() == pytest.approx(np.exp(found.draws["arm"]).mean())
    assert next(iter(found.as_prior())) == "arm"
    assert "baseline" not in "".join(found.as_prior())
    assert "default prior" not in repr(found)


def test_the_families_of_times_compare_on_the_same_scale():
    """Cox's tied events get a density too, or it would gain a log of the gap for each."""
    data = DATA.assign(time=np.ceil(DATA.time / 40) * 40)
    table = pw.compare({family: fit(data, family) for family in ("cox", "weibull", "lognormal")})
    assert table.elpd_diff.abs().max() < 15


def test_a_mean_that_is_infinite_is_not_given_as_a_number():
    found = fit(trial(shape=0.55), "loglogistic")
    with pytest.warns(pw.PriorwiseWarning, match="no finite mean"):
        table = found.predict(ARMS)
    assert np.isinf(table["mean"]).all()
    assert np.isfinite(table["new_97.5%"]).all()
    ratio = found.contrast(ARMS[:1], ARMS[1:], "ratio")["mean"].item()
    assert ratio == pytest.approx(np.exp(found.draws["arm"]).mean())
    with pytest.raises(pw.PriorwiseError, match="no finite mean"):
        found.contrast(ARMS[:1], ARMS[1:])


@pytest.mark.parametrize("times", [-1, [], [[1, 2]], "soon", np.nan, None, np.datetime64("2020")])
def test_times_that_are_none_are_refused(times):
    with pytest.raises(pw.PriorwiseError, match="times takes"):
        usual("cox").survival(ARMS, times)


def crossing():
    return pd.concat([trial(300, arm, 0.8 + arm, 0).assign(arm=arm) for arm in (0, 1)])


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_hazards_that_cross_fail_their_check_and_the_remedy_mends_it(family):
    assert usual(family).check().passed.all()
    row = fit(crossing(), family).check().loc["proportional hazards"]
    assert (row.passed, row.remedy) == (
        False,
        "strata(arm)" if family == "cox" else "; shape ~ arm",
    )
    right = f"x + {row.remedy}" if family == "cox" else f"arm + x{row.remedy}"
    assert fit(crossing(), family, right).check().passed.all()


def test_crossing_hazards_are_found_between_visits_too():
    data = crossing().eval("low = time // 100 * 100")
    data["high"] = (data.low + 100).where(data.event == 1)
    assert (
        not fit(data, "weibull", left="Interval(low, high)").check().passed["proportional hazards"]
    )


@pytest.mark.parametrize(("family", "right"), [("weibull", True), ("exponential", False)])
def test_counts_of_events_between_inspections_are_checked_as_single_events(family, right):
    generator, arm = np.random.default_rng(0), np.arange(3000) % 2
    visit, failed = generator.integers(1, 9, 3000) / 5, generator.weibull(2, 3000) * (1 + arm / 3)
    low, high = np.where(failed < visit, [np.nan * visit, visit], [visit, np.nan * visit])
    table = pd.DataFrame({"arm": arm, "low": low, "high": high}).value_counts(dropna=False)
    options = {"family": family, "freq_weights": "count", "seed": 1}
    found = pw.fit("Interval(low, high) ~ arm", table.reset_index(), **options).check()
    assert found.passed["proportional hazards"]
    assert found.passed["baseline hazard"] == right


def test_a_hazard_of_the_wrong_shape_fails_its_check():
    row = fit(trial(shape=2.5), "exponential").check().loc["baseline hazard"]
    assert (row.passed, row.remedy) == (False, 'family="cox"')


@pytest.mark.slow
@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_right_models_rarely_fail_a_check(family):
    failed = []
    for seed in range(60):
        data = trial(150, seed).assign(id=np.arange(150))
        if seed % 2:  # in episodes
            early = data.assign(
                start=0, time=data.time.clip(upper=200), event=data.event * (data.time < 200)
            )
            data = pd.concat([early, data[data.time > 200].assign(start=200)]).sort_values(
                ["id", "start"]
            )
        left = f"Surv({'start, ' * (seed % 2)}time, event)"
        table = fit(data, family, left=left, draws=250).check()
        failed += list(table.index[~table.passed])
    assert len(failed) <= 4, failed


def test_the_figure_draws_kaplan_meier_under_each_fitted_curve():
    lines = usual("cox").plot("survival").axes[0].lines
    own = DATA[DATA.arm == 0].sort_values("time")
    known = np.cumprod(1 - own.event / np.arange(len(own), 0, -1))[own.event == 1]
    assert_allclose(lines[0].get_ydata()[1:-1], known)
    fitted = np.interp(own.time[own.event == 1], *lines[1].get_data())
    assert np.abs(fitted - known).max() < 0.12
    assert len(usual("cox").plot("survival", by="x").axes[0].lines) == 6
    exact = DATA.assign(high=DATA.time.where(DATA.event == 1))
    steps = fit(exact, "weibull", left="Interval(time, high)").plot("predictive").axes[0].lines[0]
    assert_allclose(steps.get_ydata()[1:-1], known, atol=1e-6)  # Turnbull's is then the same


def test_the_command_line_fits_saves_and_compares_arms(tmp_path, capsys):
    data, arms, old, saved = (str(tmp_path / name) for name in ("d.csv", "a.csv", "o.csv", "f.pw"))
    DATA.assign(event=DATA.event.map({1: "died", 0: "alive"})).to_csv(data, index=False)
    ARMS.to_csv(arms, index=False)
    ARMS[1:].to_csv(old, index=False)
    command = [
        "fit",
        data,
        "Surv(time, event) ~ x + strata(arm)",
        "--family",
        "cox",
        "--cuts",
        "100,300",
    ]
    assert main(command) == 2
    assert "event='died'" in capsys.readouterr().err
    assert main([*command, "--event", "died", "--save", saved, "--draws", "200"]) == 0

    def table(*words):
        capsys.readouterr()
        assert main(list(words)) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    found = table("survival", saved, arms, "--times", "100", "400")
    assert_allclose(found["mean"], pw.load(saved).survival(ARMS, [100, 400])["mean"])
    assert list(found.arm) == [1, 1, 0, 0]
    gap = table("survival", saved, arms, "--until", "400", "--baseline", old, "--average")
    assert list(gap.quantity) == ["difference in restricted mean time"]
    assert table("predict", saved, arms).quantity[0].startswith("time to event up to")


def test_a_slope_that_holds_only_at_time_one_is_not_called_a_hazard_ratio():
    printed = repr(fit(DATA, "weibull", "arm + x; shape ~ arm"))
    assert "the hazard ratio for x;" in " ".join(printed.split())


@pytest.mark.parametrize("family", ["cox", "lognormal"])
@pytest.mark.parametrize("order", [["event"], ["arm", "event"]])
def test_rows_that_are_sorted_by_status_are_no_series(family, order):
    assert fit(DATA.sort_values(order, kind="stable"), family).check().passed["autocorrelation"]


def test_swapped_arguments_are_not_met_with_a_time_as_the_event():
    with pytest.raises(pw.PriorwiseError, match="the last argument of Surv"):
        fit(DATA, "cox", left="Surv(event, time)")


class Borrowed:
    """The arithmetic of the family `inner`, for a class that is none of the library's."""

    name, main, kernel = (forwarded(each, "inner") for each in ("name", "main", "kernel"))
    likelihood, describe = forwarded("likelihood", "inner"), forwarded("describe", "inner")
    cumulative_hazard = forwarded("cumulative_hazard", "inner")
    value_at = forwarded("value_at", "inner")
    restricted_mean = forwarded("restricted_mean", "inner")


@dataclass(frozen=True, eq=False)
class OwnBaseline(Borrowed, LearnedBaseline):
    inner: object = pw.families.Cox()

    ancillary, start = forwarded("ancillary", "inner"), forwarded("start", "inner")
    ancillary_prior = forwarded("ancillary_prior", "inner")
    smooth_baseline = forwarded("smooth_baseline", "inner")
    describe_baseline_prior = forwarded("describe_baseline_prior", "inner")

    def fitted_to(self, rows, strata):
        return replace(self, inner=replace(self.inner, last=self.last).fitted_to(rows, strata))


@dataclass(frozen=True, eq=False)
class OwnShape(Borrowed, ShapedHazards):
    shape: object = pw.HalfCauchy(2)

    inner = pw.families.Weibull()
    with_shape_as_scale = forwarded("with_shape_as_scale", "inner")


@pytest.mark.parametrize("family", [OwnBaseline(), OwnShape()], ids=["baseline", "shape"])
def test_a_users_own_hazards_get_the_same_defaults_checks_and_printout(family):
    assert repr(fit(DATA, family)) == repr(usual(family.name))


@pytest.mark.parametrize("status", ["st == 'dead'", "'dead' != st", "st in ['dead', 'lost']"])
def test_a_status_that_misses_a_label_by_its_case_is_refused(status):
    data = DATA.assign(st=np.where(DATA.event, "Dead", "alive"))
    with pytest.raises(pw.PriorwiseError, match=r"holds 'Dead'.*Write 'Dead'"):
        fit(data, "exponential", left=f"Surv(time, {status})")
    data.loc[data.event.idxmax(), "st"] = "dead"
    with pytest.raises(pw.PriorwiseError, match="Spell them alike"):
        fit(data, "exponential", left=f"Surv(time, {status})")


def test_a_status_may_name_every_spelling():
    data = DATA.assign(st=np.where(DATA.event, np.where(DATA.arm, "Dead", "dead"), "alive"))
    found = fit(data, "exponential", left="Surv(time, st in ['dead', 'Dead'])")
    assert_allclose(found.draws["arm"], usual("exponential").draws["arm"])


@pytest.mark.parametrize("family", ["cox", "weibull", "lognormal"])
def test_a_reference_arm_with_no_events_is_named_as_such(family):
    data = DATA.assign(event=DATA.event * DATA.arm, arm=np.where(DATA.arm, "m", "f"))[:60]
    message = r"reference rows, with 'arm\[T.m\]' at zero, have no events"
    with pytest.raises(pw.NoPosteriorError, match=message):
        fit(data, family, priors={"arm[T.m]": pw.Flat()})
