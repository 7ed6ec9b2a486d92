"""The grid's columns: each feature, as a check that any row can be given."""

import contextlib
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

import priorwise as pw
from priorwise.cli import main
from tests.families.grid_rows import LIMIT, ROWS, SLOPE, assert_near, usual
from tests.families.jackknife import jackknife
from tests.results.altered import at_one_draw

CELLS = {}


def cell(function):
    CELLS[function.__name__] = function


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
    """Four copies of each row, as a cluster, say no more than the row does.

    The sd is the jackknife's over the single rows, widened for its own degrees of freedom.
    """
    data, key, single = row.data().assign(id=range(ROWS)), row.key("x"), row.fit()
    fit = row.fit(data=data.loc[data.index.repeat(4)], cluster="id")
    found, known = fit.summary().loc[key], single.summary().loc[key]
    if row.family in ("laplace", "lptn"):  # whose kinks make the jackknife inconsistent
        assert found["sd"] == pytest.approx(known["sd"], rel=0.3)
    else:
        sd, df = jackknife(single, key)
        sd *= stats.t.ppf(0.975, df) / stats.t.ppf(0.975, ROWS - 1)
        assert found["sd"] == pytest.approx(sd, rel=LIMIT / (2 * fit.draws[key].size) ** 0.5)
    assert found["mean"] == pytest.approx(known["mean"], abs=0.4 * known["sd"])
    assert "cluster-robust" in repr(fit)
    assert np.isfinite(fit.loo(refit=300).elpd)


@cell
def predicted_draws(row, folder):
    """They have the means and the intervals of `predict`."""
    fit, data = usual(row), row.data()[:100]
    table, means, new = (
        fit.predict(data, 0.9),
        *(fit.predict_draws(data, k) for k in ("mean", "new")),
    )
    if row.law.name in ("ordinal", "categorical"):
        assert means.mean(axis=0) == pytest.approx(table.iloc[:, :3].to_numpy())
        assert np.mean(new == 1, axis=0) == pytest.approx(means[..., 1].mean(axis=0), abs=0.05)
        return
    assert means.mean(axis=0) == pytest.approx(table["mean"].to_numpy())
    low, high = table["new_5%"].to_numpy(), table["new_95%"].to_numpy()
    assert max(np.mean(new < low), np.mean(new > high)) < 0.056
    assert min(np.mean(new <= low), np.mean(new >= high)) > 0.044


@cell
def slopes(row, folder):
    """A slope is a narrow contrast. With a formula in z, that reaches the mean too."""
    fit, data = usual(row), row.data()
    for name in {"x", "z"}.intersection(fit.result.design.variables):
        known = fit.contrast(data.assign(**{name: data[name] + 1e-6}), data, by="few")
        found = fit.slopes(name, by="few").iloc[:, :5]
        assert found.to_numpy() == pytest.approx(1e6 * known.iloc[:, :5].to_numpy(), 1e-3, 1e-5)
        assert found.index.equals(known.index)


@cell
def r_squared(row, folder):
    """At one draw, the residual variance is that of new responses, or else of the data.

    Rows whose own sigma or shape gives very long tails are left out, as draws cannot measure those.
    """
    result, data = usual(row).result, row.data()
    mild = data.z > 1 if "shape" in row.further else data.z < 0.5
    model = replace(result.model, rows=result.model.rows.take(np.flatnonzero(mild)))
    part = replace(result, model=model, prepared=replace(result.prepared, triangle=None))
    fit = pw.Fit(part) if row.family == "loglogistic" else at_one_draw(pw.Fit(part), 500)
    found, data = fit.r2()["mean"], data[mild].assign(n=1)
    means, new = fit.predict_draws(data), fit.predict_draws(data, "new")
    if row.family in ("lptn", "loglogistic") or "df" in row.priors:
        new = data.y.to_numpy()
    explained = means.var(axis=1).mean()
    assert found == pytest.approx(explained / (explained + np.mean((new - means) ** 2)), 0.06)


@cell
def update(row, folder):
    usual(row).save(folder / "fit.pw", rows=True)
    again = pw.load(folder / "fit.pw").update()
    pd.testing.assert_frame_equal(again.summary(), usual(row).summary())
    assert all(name in pw.table({"again": again}) for name in row.truth)


@cell
def curves(row, folder):
    """Carry-over and saturation are found, and of two lift tests the stale one is set aside."""
    spend = np.random.default_rng(3).gamma(2, 60, ROWS) * (np.arange(ROWS) // 6 % 2)

    def added(tv):
        stock = signal.lfilter([0.4], [1, -0.6], np.broadcast_to(tv, ROWS))
        return 1.5 * stock / (stock + 50)

    data = row.data(lambda data: added(spend) - 0.7).assign(tv=spend, week=range(ROWS))
    term, at = "saturate(adstock(tv, week))", row.key("at")
    right, stale = (f"{at}(tv={high}) - {at}(tv=0)" for high in (100, 30))
    priors = {right: pw.LPTN(added(100).mean(), 0.2), stale: pw.LPTN(-3, 0.02)}
    fit = row.fit(f" + {term}", priors, data)
    assert_near(fit, {row.key("x"): SLOPE, "decay(tv)": 0.6})
    kept, dropped = fit.conflicts()["verdict"]
    assert (kept in ("agrees", "untestable"), dropped) == (True, "set aside")
    fit.save(folder / "fit.pw")
    later = data[:5].assign(week=ROWS + np.arange(5))
    pd.testing.assert_frame_equal(pw.load(folder / "fit.pw").predict(later), fit.predict(later))
