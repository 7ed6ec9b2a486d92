"""Curves as columns and models, before anything is sampled."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.families import resolve
from priorwise.model.build import build_model
from priorwise.model.curves import matrix_at, reference_values, weights_of
from tests.curves.market import FORMULA, LIFT, TERM, emax, stock, weekly

DATA = weekly()
NORTH = DATA[DATA.region == "north"].sort_values("week").reset_index(drop=True)
FIXED = {"decay(tv)": 0.5, "half(tv)": 80}


def built(formula, data=DATA, priors=None, family="gaussian"):
    law = resolve(family)
    return build_model(
        prepare(formula, data, family=law, reduce=law.gaussian, priors=priors), law, priors=priors
    )


def values_of(model, **given):
    values = reference_values(model)
    for at, scale in enumerate(model.hyperparameters):
        values[at] = given.get(scale.name.partition("(")[0], values[at])
    return values


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("adstock(tv, week | region)", lambda d: stock(d, 0.8)),
        ("saturate(tv / 2, hill=True)", lambda d: emax(d.tv / 2, 30, 1.7)),
        (TERM, lambda d: emax(stock(d, 0.8), 30)),
        (
            "adstock(saturate(tv), week | region)",
            lambda d: stock(d.assign(tv=emax(d.tv, 30)[0]), 0.8),
        ),
        (f"{TERM}:radio", lambda d: emax(stock(d, 0.8), 30) * d.radio.to_numpy()),
        ("saturate(tv):saturate(radio)", lambda d: emax(d.tv, 30) * emax(d.radio, 30)),
    ],
)
def test_a_column_follows_its_parameters(term, expected):
    model = built(f"y ~ {term}")
    found = matrix_at(model, model.rows, values_of(model, decay=0.8, half=30, hill=1.7))
    np.testing.assert_allclose(found[:, 1], expected(DATA)[0], 1e-12)
    np.testing.assert_array_equal(
        matrix_at(model, model.rows, reference_values(model)), model.rows.matrix
    )


@pytest.mark.parametrize(
    "spell",
    [
        lambda w: w.dt.strftime("%Y-%m-%d"),
        lambda w: w.dt.strftime("%G-W%V"),
        lambda w: w.dt.day_of_year // 7 + 2001,
        lambda w: w.dt.tz_localize("Europe/Paris"),
    ],
)
def test_weeks_may_be_written_in_any_way(spell):
    other = built(FORMULA, DATA.assign(week=spell(DATA.week)))
    np.testing.assert_array_equal(other.rows.matrix, built(FORMULA).rows.matrix)


def test_several_columns_tell_series_apart():
    both = pd.concat([DATA.assign(brand="a"), DATA.assign(brand="b", tv=2 * DATA.tv)])
    model = built("y ~ adstock(tv, week | region:brand)", both)
    assert model.names[1] == "adstock(tv, week | region:brand)"
    np.testing.assert_allclose(model.rows.matrix[:, 1], np.ravel([[1], [2]] * stock(DATA, 0.5)))


def test_a_row_with_no_response_still_feeds_the_stock_and_the_keys():
    gaps = DATA.assign(y=DATA.y.mask(DATA.index % 5 == 0))
    with pytest.warns(pw.PriorwiseWarning, match="Dropped 16"):
        model = built(f"y ~ {TERM} + saturate(radio)", gaps, {LIFT: pw.Normal(2, 1)})
    values, used = values_of(model, decay=0.8, half=30), gaps.y.notna()
    more, same = (emax(times * stock(DATA, 0.8), 30)[0, used] for times in (1.2, 1))
    np.testing.assert_allclose(matrix_at(model, model.rows, values)[:, 1], same)
    np.testing.assert_allclose(
        weights_of(model, model.sites[0], values), [0, np.mean(more - same), 0]
    )
    assert set(model.sites[0].curved.places) == {1}


def test_each_study_has_its_own_stock():
    old = DATA.assign(tv=DATA.tv[::-1].to_numpy(), week=DATA.week - pd.Timedelta(days=1000))
    fit = pw.fit(
        f"y ~ {TERM}", DATA, priors=FIXED, history=pw.History(old, drift=pw.Normal(0, 5)), draws=10
    )
    expected = np.append(*(emax(stock(each, 0.5), 80) for each in (DATA, old)))
    np.testing.assert_allclose(fit.result.model.rows.matrix[:, 1], expected)


def test_with_every_parameter_fixed_the_model_is_an_ordinary_one():
    fit = pw.fit(f"y ~ {TERM}", DATA, priors={"decay( tv )": 0.5, "half(tv)": "80"}, seed=1)
    plain = pw.fit("y ~ x", DATA.assign(x=emax(stock(DATA, 0.5), 80)[0]), seed=1)
    assert fit.result.posterior.exact is not None
    np.testing.assert_allclose(fit.summary()[["mean", "sd"]], plain.summary()[["mean", "sd"]], 1e-9)
    assert "decay(tv) is fixed at 0.5" in str(fit)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_defaults_follow_the_columns_units(family):
    data = DATA.assign(y=DATA.y.round())
    one, other = (built(FORMULA, data.assign(tv=data.tv * k), family=family) for k in (1, 1000))
    np.testing.assert_allclose(one.rows.matrix, other.rows.matrix, 1e-5)
    for a, b in zip(one.sites, other.sites, strict=True):
        np.testing.assert_allclose([*a.weights, a.belief.scale], [*b.weights, b.belief.scale], 1e-4)
    a, b = (next(h.prior for h in m.hyperparameters if h.name == "half(tv)") for m in (one, other))
    assert (b.mean - a.mean, b.sd) == pytest.approx((np.log(1000), a.sd))


@pytest.mark.parametrize(
    ("term", "data", "priors", "message"),
    [
        (
            TERM,
            DATA.assign(tv=DATA.tv.mask(DATA.index == 6, -3)),
            {},
            "Row 7.* is -3, but adstock.*refund",
        ),
        ("saturate(tv - 1)", DATA, {}, "not negative"),
        ("saturate(tv)", DATA.assign(tv=0), {}, "zero in every row"),
        ("adstock(tv, week)", DATA, {}, r"both have week 2024-01-01.*week \| region"),
        (
            "adstock(tv, week)",
            NORTH.drop([4, 5]),
            {},
            "2 weeks are missing.*2024-01-22.*2024-02-12.*`tv` 0",
        ),
        (
            "adstock(tv, week)",
            NORTH.assign(tv=NORTH.tv.mask(NORTH.index == 4)),
            {},
            "1 week is missing, or without `tv`",
        ),
        ("adstock(tv, region)", NORTH, {}, "not a time"),
        ("adstock(tv)", NORTH, {}, r"write adstock\(tv, week\)"),
        ("adstock(tv, 0.5)", NORTH, {}, "Fix a parameter in priors"),
        ("saturate(tv, half=3)", NORTH, {}, "believed in priors"),
        ("log(saturate(tv))", NORTH, {}, "inside another curve"),
        ("saturate(saturate(tv))", NORTH, {}, "each curve once"),
        ("(saturate(tv) | region)", DATA, {}, r"C\(region\):saturate\(tv\)"),
        (TERM, DATA, {"decay(tv)": 1}, "below 1"),
        (TERM, DATA, {"decay(tv)": pw.Normal(0.5, 0.1)}, r"Beta\(a, b\)"),
        (TERM, DATA, {"half(tv)": pw.Flat()}, "proper prior"),
        (TERM, DATA, {TERM: pw.HalfNormal(50)}, r"bounds=\{'saturate.*: \(0, None\)"),
        (TERM, DATA, {TERM: pw.Flat()}, "no posterior"),
        (TERM, DATA, {"*": pw.Ridge("cv")}, "fixed columns"),
        (TERM, DATA, {"at(week=3)": pw.Normal(0, 1)}, "would change nothing"),
        (TERM, DATA, {"at(tv=tv - 10)": pw.Normal(0, 1)}, "not negative"),
    ],
)
def test_mistakes_are_named_with_their_cure(term, data, priors, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        built(f"y ~ {term}", data, priors)


def test_averaging_refuses_a_curve():
    with pytest.raises(pw.PriorwiseError, match="needs fixed columns"):
        pw.average("y ~ radio + saturate(tv)", DATA)


MONDAYS = pd.date_range("2019-01-07", periods=170, freq="7D")  # 2020 has 53 weeks
ISO = MONDAYS.strftime("%G%V").astype(int)


@pytest.mark.parametrize(
    ("codes", "fitted"),
    [
        *((ISO, part) for part in (slice(45), slice(90), slice(60, 120), slice(160))),
        (ISO / 100, slice(120)),
        (201901 + np.arange(170) // 52 * 100 + np.arange(170) % 52, slice(120)),
    ],
)
def test_week_codes_run_on_through_the_new_year(codes, fitted):
    data = pd.DataFrame({"code": codes, "date": MONDAYS, "tv": np.arange(170) % 7.0, "y": 1.0})
    found, known = (
        prepare(f"y ~ adstock(tv, {time})", data[fitted], family=resolve("gaussian"))
        .design.encode(data[fitted.stop :])
        .rows.matrix
        for time in ("code", "date")
    )
    np.testing.assert_allclose(found, known)


def test_other_codes_are_refused_with_the_cure():
    with pytest.raises(pw.PriorwiseError, match="give dates instead"):
        built("y ~ adstock(tv, week)", pd.DataFrame({"week": ISO % 10_000, "tv": 1.0, "y": ISO}))
