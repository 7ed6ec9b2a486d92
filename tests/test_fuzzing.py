"""Any text, wherever text is taken, gives a result or a PriorwiseError."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import priorwise as pw
from priorwise import priors

GENERATOR = np.random.default_rng(0)
DATA = pd.DataFrame(GENERATOR.uniform(1, 3, (24, 3)), columns=["y", "x", "net pay"]).assign(
    g=list("abc") * 8, k=np.arange(24) % 4, day=pd.date_range("2020-01-01", periods=24)
)
FORMULA = "y ~ x + `net pay` + g"

pytestmark = pytest.mark.filterwarnings("ignore::priorwise.PriorwiseWarning")
fuzz = settings(derandomize=True, deadline=None, database=None, max_examples=120)


def one_of(text):
    return st.sampled_from(text.split(";"))


def written(form, *parts):
    return st.builds(form.format, *parts)


def grammar(leaves, operators, calls=""):
    def grow(inner):
        return written("{}{}{}", inner, one_of(operators), inner) | written(
            "{}({})", one_of(calls), inner
        )

    return st.recursive(leaves, grow, max_leaves=4)


def mistyped(texts):
    """Mostly well formed, so that the text gets past the parser and into the fit."""
    slips = st.builds(
        lambda text, at, slip: text[:at] + slip + text[at:],
        texts,
        st.integers(0, 12),
        st.text(max_size=1),
    )
    return st.one_of(texts, texts.map(" {} ".format), slips, st.text(max_size=12))


NUMBERS = one_of("1;2;0.5;3;0;-1;0.95;1e-8;1e30;1e-100;1e100;1e308;5e-324")
TERMS = grammar(
    one_of("x;g;k;day;`net pay`;y;(1 | g);bs(x, df=4)") | NUMBERS,
    " + ;:;*;/;-;**;>;, ",
    ";log;exp;I;C;scale;poly;s;offset",
)
SUMS = grammar(one_of("x;Intercept;g[T.b];g;`net pay`;sigma") | NUMBERS, " + ; - ;*;/")
CALLS = written(
    "{}({})",
    st.sampled_from([name for name in priors.__all__ if name != "Horseshoe"]),
    st.lists(NUMBERS, max_size=3).map(", ".join),
)


def fit_or_refuse(formula, **options):
    with contextlib.suppress(pw.PriorwiseError):
        fit = pw.fit(formula, DATA, draws=50, chains=2, seed=1, **options)
        assert np.isfinite(fit.summary()["median"]).all()
        assert "Estimates" in repr(fit)


@fuzz
@given(mistyped(TERMS))
def test_any_formula(terms):
    fit_or_refuse(f"y ~ {terms}")


@fuzz
@given(mistyped(SUMS))
@example("g[T.b]/1e308")
def test_any_key(key):
    fit_or_refuse(FORMULA, priors={key: "Normal(0, 1)"})


@fuzz
@given(mistyped(CALLS))
@example("Normal(1e100, 1)")
@example("DoublePareto(1e30)")
@example("HyperGN(1e300)")
@example("LPTN(1, 1e-300)")
@example("HalfNormal(5e-324)")
def test_any_prior(text):
    fit_or_refuse(FORMULA, priors={"x": text})
    fit_or_refuse(FORMULA, sigma=text)


@pytest.fixture(scope="module")
def fits():
    return [pw.fit(FORMULA, DATA, family=family, seed=1) for family in ("gaussian", "laplace")]


@fuzz
@given(event=mistyped(written("{}{}{}{}", SUMS, one_of("<; >= "), SUMS, one_of("; < 3; or x > 0"))))
@example(event="x * 5e-324 < 1")
@example(event="1e308 > (x - Intercept - 1e308)")
def test_any_event(fits, event):
    for fit in fits:
        with contextlib.suppress(pw.PriorwiseError):
            assert 0 <= fit.probability(event) <= 1
