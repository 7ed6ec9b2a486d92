"""Averages that count every observation, and ratios that are of the response itself."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.results.extents import extents

VISITS = pd.DataFrame(
    {
        "device": list("abc") * 2,
        "new": np.repeat([0, 1], 3),
        "n": [20000, 3000, 200] * 2,
        "k": [2400, 190, 30, 2700, 185, 10],
    }
)
_TREATED = np.tile([0, 1], 40)
SALES = pd.DataFrame(
    {
        "t": _TREATED,
        "y": np.exp(1 + 0.7 * _TREATED + np.random.default_rng(0).normal(0, 0.2, 80)),
        "people": np.linspace(1, 2, 80) + _TREATED,
    }
)


def average(fit, data, baseline, kind="difference"):
    return fit.contrast(data, baseline, kind, average=True).iloc[0, :-1].astype(float)


def test_an_average_counts_trials():
    fit = pw.fit("k ~ device * new", VISITS, family="binomial", trials="n", seed=1)
    new, old = VISITS.assign(new=1), VISITS.assign(new=0)
    found = average(fit, new, old)
    assert found["mean"] == pytest.approx((2895 - 2620) / 23200, abs=3e-4)
    np.testing.assert_allclose(average(fit, new.drop(columns="n"), old), found)
    assert average(fit, new.drop(columns="n"), old.drop(columns="n"))["mean"] < 0
    assert extents(fit.result)["device"].typical == "a"


@pytest.mark.parametrize("kind", ["difference", "ratio"])
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_an_average_over_weighted_rows_is_that_over_their_copies(family, kind):
    data = SALES.assign(w=np.arange(80) // 10, v=np.arange(80, 0, -1))
    weights = {"freq_weights": "w", "var_weights": "v"}
    fit = pw.fit("y ~ t * people", data, family=family, draws=100, seed=1, **weights)
    copies = data.loc[data.index.repeat(data.w)].drop(columns="w")
    for baseline in (lambda table: table.assign(t=0), lambda _: {"t": 0, "people": 1}):
        found, expected = (average(fit, d.assign(t=1), baseline(d), kind) for d in (data, copies))
        np.testing.assert_allclose(found, expected)
    gaps = data.assign(w=data.w.where(data.w > 0))
    np.testing.assert_allclose(average(fit, gaps.assign(t=1), baseline(gaps), kind), expected)
    assert extents(fit.result)["people"].typical == pytest.approx(copies.people.median(), abs=0.1)
    with pytest.raises(pw.PriorwiseError, match="any weight"):
        average(fit, data.assign(w=0), data)


def test_each_table_is_averaged_by_its_own_weights():
    fit = pw.fit("y ~ t", SALES.assign(w=1), freq_weights="w")
    found = average(fit, {"t": [0, 1], "w": [1, 3]}, {"t": [0, 1], "w": [3, 1]})
    assert found["mean"] == pytest.approx(fit.summary().loc["t", "mean"] / 2)


def ratio(left):
    return pw.fit(f"{left} ~ t", SALES, seed=1).contrast({"t": 1}, {"t": 0}, "ratio").iloc[0]


@pytest.mark.parametrize(
    ("left", "amount", "shift"),
    [
        *(
            (left, "y", 0)
            for left in (
                "log(y)", "np.log2(y)", "I(log10(y))", "I(100 * log(y / 1000) + 3)", "I(-log(y))",
                "I(log(y) / log(10))", "scale(log(y))", "log(y ** 2)", "log(1 / sqrt(y))",
                "log(y / mean(y))", "log(`y`)", "log(Q('y'))", "log1p(y - 1)",
            )
        ),
        ("log1p(y)", "y", 1),
        ("log(1 + y)", "y", 1),
        ("log(y - 1)", "y", -1),
        ("center(log10(y / 5 + 1))", "y", 5),
        ("log(y + min(y))", "y", SALES.y.min()),
        ("log(y / people)", "y / people", 0),
        ("I(-log2(people) + log2(y))", "y / people", 0),
        ("log(y / people ^ 2)", "y / people ** 2", 0),
        ("log1p(y / people)", "y / people", 1),
        ("log(y + people)", "y + people", 0),
    ],
)  # fmt: skip
def test_a_ratio_undoes_any_logarithm(left, amount, shift):
    medians = np.exp(np.log(SALES.eval(amount) + shift).groupby(SALES.t).mean()) - shift
    found = ratio(left)
    assert found["median"] == pytest.approx(medians[1] / medians[0], rel=0.005)
    assert (found["probability_greater"] > 0.5) == (found["median"] > 1)


@pytest.mark.parametrize(
    ("left", "amount"),
    [("y", "y"), ("I(y / 1000)", "y"), ("I(y / people)", "y / people"), ("I(y > 2.5)", "y > 2.5")],
)
def test_a_ratio_of_plain_amounts_is_of_their_means(left, amount):
    means = SALES.eval(amount).groupby(SALES.t).mean()
    assert ratio(left)["median"] == pytest.approx(means[1] / means[0], rel=0.01)


@pytest.mark.parametrize(
    "left",
    [
        "sqrt(y)", "I(1 / y)", "scale(y)", "I(y + 1)", "log(log(y))", "I(log(y) ^ 2)",
        "logit(y / 20)", "log(y / (20 - y))", "log(20 - y)", "I(log(y) / log(people + 1))",
        "arcsinh(y)", "log(y ^ 2 + 1)", "I(log(y) + y)", "log((y + 1) / people)",
    ],
)  # fmt: skip
def test_a_ratio_is_refused_under_any_other_transform(left):
    with pytest.raises(pw.PriorwiseError, match="only a logarithm"):
        ratio(left)


@pytest.mark.parametrize("family", ["poisson", "exponential"])
def test_an_average_gives_each_new_group_its_own_effect(family):
    generator, group = np.random.default_rng(0), np.arange(120) // 10
    rate = np.exp(1 + generator.normal(size=12)[group] / 2)
    data = pd.DataFrame({"g": group, "x": np.arange(120) % 2, "seen": 1})
    data = data.assign(y=generator.poisson(rate), time=generator.exponential(1 / rate))
    left = "y" if family == "poisson" else "Surv(time, seen)"
    fit = pw.fit(f"{left} ~ x + (1 | g)", data, family=family, draws=300, chains=2, seed=1)
    new = pd.DataFrame({"g": 100 + np.arange(200), "x": 0})
    one, other = (fit.predict_draws(new.assign(x=x)) for x in (1, 0))
    found = fit.contrast(new.assign(x=1), new, average=True).iloc[0]
    assert found["sd"] == pytest.approx((one - other).mean(axis=1).std(), rel=0.01)
    if family == "exponential":
        alive = np.exp(-0.3 / other).mean(axis=1)
        assert fit.survival(new, 0.3, average=True)["sd"].item() == pytest.approx(alive.std(), 0.01)
