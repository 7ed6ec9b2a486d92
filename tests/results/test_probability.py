"""Events: how they are read, and their probabilities."""

import contextlib

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import priorwise as pw
from priorwise.results.events import parse_event

NAMES = ("a", "b", "soil[T.sand or clay]", "I(x > 1)", "a:b", "order")
VALUES = dict(zip(NAMES, np.random.default_rng(0).normal(size=(6, 500)), strict=True))
A, B, SOIL, STEP, AB, ORDER = VALUES.values()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b > 0", A > B),
        ("-0.5 < a <= 2*b + 1", (A > -0.5) & (A <= 2 * B + 1)),
        ("a > 0 or b > 0 and order > 0", (A > 0) | ((B > 0) & (ORDER > 0))),
        ("(a > 0 | b > 0) & (order > 0)", ((A > 0) | (B > 0)) & (ORDER > 0)),
        ("(a + b)/2 > (1e-1)", A + B > 0.2),
        ("soil[T.sand or clay] > I(x > 1)", SOIL > STEP),
        ("0>=a:b", AB <= 0),
    ],
)
def test_an_event_means_what_python_would(text, expected):
    np.testing.assert_array_equal(parse_event(text, NAMES).holds(VALUES), expected)


@pytest.mark.parametrize(
    "text",
    ["a", "", "a >", "a == 0", "a > a", "a*b > 0", "c > 0", "print(1) > 0", "(" * 99 + ")" * 99, 3],
)
def test_what_is_not_an_event_is_refused(text):
    with pytest.raises(pw.PriorwiseError):
        parse_event(text, NAMES)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*NAMES, *"<>=()[]`'-+*/01.&", " and ", " or "]), max_size=9))
def test_any_text_gives_an_event_or_a_clear_error(pieces):
    with contextlib.suppress(pw.PriorwiseError):
        assert parse_event("".join(pieces), NAMES).holds(VALUES).shape == A.shape


def test_probabilities_are_exact_for_a_closed_form_even_far_out():
    data, formula = pw.example("poverty"), "poverty ~ graduates + urban"
    fit, known = pw.fit(formula, data, seed=1), smf.ols(formula, data).fit()
    law = stats.t(48, known.params["graduates"], known.bse["graduates"])
    for event, expected in {
        "graduates > 1": law.sf(1),
        "-1.6 < 2*graduates < -1.4": law.cdf(-0.7) - law.cdf(-0.8),
        "graduates < -0.8 or -graduates < 0.7": law.cdf(-0.8) + law.sf(-0.7),
        "-1 < sigma < 2": stats.chi2.sf(known.ssr / 4, 48),
    }.items():
        assert fit.probability(event) == pytest.approx(expected, rel=1e-7, abs=0)
    both = (fit.draws["graduates"] < -0.7) & (fit.draws["sigma"] < 2)
    assert fit.probability("graduates < -0.7 and sigma < 2") == both.mean()
