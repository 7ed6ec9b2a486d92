"""Mistakes that regression tools invite, tried as a user would meet them."""

import multiprocessing
import random

import numpy as np
import pandas as pd
import pytest

import priorwise as pw

GENERATOR = np.random.default_rng(1)
DATA = pd.DataFrame({"x": GENERATOR.normal(size=30), "year": 2001 + np.arange(30) % 10})
DATA = DATA.assign(
    y=DATA.x + GENERATOR.normal(size=30), k=GENERATOR.poisson(3, 30), g=[*"abc"] * 10
)


def test_the_printout_says_where_a_belief_on_the_intercept_applies():
    priors = {"Intercept": pw.Normal(5, 1)}
    fit = pw.fit("y ~ year", DATA, priors=priors, seed=1)
    assert "Intercept with every column at zero  Normal(5, 1)" in repr(fit)
    assert fit.summary().loc["Intercept", "mean"] == pytest.approx(5, abs=0.1)
    assert "at zero" not in repr(pw.fit("y ~ 1", DATA, priors=priors, seed=1))


@pytest.mark.parametrize("name", ["net pay", "größe", "2nd-try"])
def test_backticks_quote_a_name_in_formulas_priors_and_events(name):
    data, quoted = DATA.rename(columns={"x": name}), f"`{name}`"
    fit = pw.fit(f"y ~ {quoted}", data, priors={quoted: pw.Normal(-9, 0.01)}, seed=1)
    assert fit.draws[quoted].mean() == pytest.approx(-9, abs=0.01)
    assert fit.probability(f"2*{quoted} < -17") > 0.99


def test_a_formula_cannot_see_the_callers_variables():
    size = 4  # noqa: F841
    with pytest.raises(pw.PriorwiseError, match="write each setting out"):
        pw.fit("y ~ bs(x, df=size)", DATA)


@pytest.mark.parametrize("square", ["x**2", "x^2", "x:x", "x*x"])
def test_a_square_is_never_fitted_as_a_line(square):
    with pytest.raises(pw.PriorwiseError, match=r"I\(x\*\*2\)"):
        pw.fit(f"y ~ x + {square}", DATA)


@pytest.mark.parametrize("family", ["gaussian", "lptn", "poisson"])
def test_a_column_near_1e14_has_the_slope_of_one_near_zero(family):
    far, near = (
        pw.fit("k ~ year", DATA.assign(year=DATA.year + shift), family=family, seed=1).draws["year"]
        for shift in (1e14, -2005)
    )
    assert far.mean() == pytest.approx(near.mean(), abs=0.1 * near.std())
    assert far.std() == pytest.approx(near.std(), rel=0.1)


@pytest.mark.parametrize("family", ["gaussian", "lptn"])
@pytest.mark.parametrize(
    ("name", "unit"), [("x", 1e-170), ("x", 1e99), ("y", 1e-170), ("y", 1e170)]
)
def test_units_that_cannot_be_squared_are_refused_by_name(family, name, unit):
    balanced = np.resize([1.0, -1.0], 30)
    with pytest.raises(pw.PriorwiseError, match=f"`{name}` has values of a size outside"):
        pw.fit("y ~ x", DATA.assign(**{name: balanced * unit}), family=family)


@pytest.mark.parametrize("term", ["g", "(1 | g)"])
@pytest.mark.parametrize("slip", ["A", "a.", "\N{FULLWIDTH LATIN SMALL LETTER A}"])
def test_labels_that_look_alike_are_pointed_out(term, slip):
    fit = pw.fit(f"y ~ {term}", DATA.assign(g=[slip, *DATA.g[1:]]), seed=1)
    assert "are separate levels" in repr(fit)


def test_a_fit_has_its_own_random_streams_and_starts_no_process():
    def surroundings():
        legacy = np.random.get_state()  # noqa: NPY002
        children = {child.pid for child in multiprocessing.active_children()}
        return legacy[1].tolist(), legacy[2], random.getstate(), np.geterr(), children

    before, new = surroundings(), DATA.assign(g="unseen")
    first, second = (pw.fit("k ~ x + (1 | g)", DATA, family="poisson", seed=11) for _ in range(2))
    for fit in (first, second):
        assert fit.predict(new).equals(first.predict(new))
    assert len(np.unique(first.draws["x"][:, -1])) == 4
    assert surroundings() == before
