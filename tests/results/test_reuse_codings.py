"""A carried belief is about the same contrast in the next fit, or is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest

import priorwise as pw

QUICK = {"draws": 200, "seed": 1}
pytestmark = pytest.mark.filterwarnings("ignore::priorwise.PriorwiseWarning")


def table(levels):
    generator = np.random.default_rng(0)
    g, h = generator.choice([*levels], 150), generator.choice([*"uv"], 150)
    return pd.DataFrame({"g": g, "h": h, "x": generator.normal(size=150)}).assign(
        y=generator.normal(size=150), answer=generator.choice(["no", "yes"], 150)
    )


@pytest.mark.parametrize(
    ("formula", "keys", "levels"),
    [
        ("y ~ g + x", None, "abcd"),
        ("y ~ g", "g[T.d]", "cd"),
        ("y ~ g", "Intercept", "cd"),
        ("y ~ g * x", "x", "cd"),
        ("y ~ 0 + h + g", "h", "cd"),
        ("y ~ h + h:g", "h", "cd"),
        ("y ~ C(g, Sum)", None, "bcde"),
        ("y ~ C(g, Poly)", None, "bce"),
        ("y ~ x; sigma ~ g", "sigma~Intercept", "cd"),
    ],
)
def test_another_coding_of_a_factor_is_refused(formula, keys, levels):
    priors = pw.fit(formula, table("bcd"), **QUICK).as_prior(keys)
    priors = pickle.loads(pickle.dumps({} | priors))
    pw.fit(formula, table("bcd"), priors=priors, **QUICK)
    with pytest.raises(pw.PriorwiseError, match=r"something else here.*, g .*'b'"):
        pw.fit(formula, table(levels), priors=priors)


def test_a_reference_that_the_formula_moves_is_refused():
    priors = pw.fit("y ~ g", data := table("bcd")).as_prior("Intercept")
    with pytest.raises(pw.PriorwiseError, match=r"reference level 'b'.*reference level 'c'"):
        pw.fit("y ~ C(g, Treatment('c'))", data, priors=priors)


@pytest.mark.parametrize(
    ("formula", "keys", "levels", "quantity"),
    [
        ("y ~ g + x", None, "bcde", "g[T.d]"),
        ("y ~ g + x", "x", "acd", "x"),
        ("y ~ g + h", "h", "acd", "h[T.v]"),
        ("y ~ 0 + g", "g[c]", "acd", "g[c]"),
        ("y ~ g", "at(g='d') - at(g='c')", "cd", "g[T.d]"),
    ],
)
def test_what_means_the_same_is_carried(formula, keys, levels, quantity):
    """The first fit is so precise that the second must repeat its answer."""
    old = table("bcd").assign(y=lambda rows: rows.x + (rows.h == "v") + (rows.g != "b") * 1.0)
    old["y"] += old.g == "d"
    first = pw.fit(formula, old, sigma=1e-3)
    second = pw.fit(formula, table(levels), sigma=1, priors=first.as_prior(keys, tails="normal"))
    before, after = (fit.summary()["mean"] for fit in (first, second))
    expected = before[quantity] - (before["g[T.c]"] if levels == "cd" else 0)
    assert after[quantity] == pytest.approx(expected, abs=1e-4)


def test_another_event_is_refused():
    given = {"formula": "answer ~ x", "data": table("bc"), "family": "binomial", **QUICK}
    priors = pw.fit(**given, event="yes").as_prior("x")
    with pytest.raises(pw.PriorwiseError, match="is not the event"):
        pw.fit(**given, event="no", priors=priors)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "keys", "column", "order"),
    [
        ("categorical", "d~x", "g", "cbd"),
        ("ordinal", "x", "g", "dcb"),
        ("ordinal", "cut[c]", "h", "vu"),
    ],
)
def test_another_order_of_categories_is_refused(family, keys, column, order):
    old = table("bcd").astype({"g": pd.CategoricalDtype([*"bcd"], True)})
    new = old.assign(**{column: pd.Categorical([*old[column]], [*order], column == "g")})
    priors = pw.fit("g ~ x + h", old, family=family, **QUICK).as_prior(keys)
    with pytest.raises(pw.PriorwiseError, match="something else here"):
        pw.fit("g ~ x + h", new, family=family, priors=priors)
