"""Names and linear combinations as users write them."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from priorwise.errors import PriorwiseError
from priorwise.model.keys import combination, match, quote

NAMES = (
    *("Intercept", "a", "b", "a:b", "a-b", "log(price)", "soil[T.sand]", "I(x - 1)", "net pay"),
    *("größe", "2nd-try", "2020", "age[T.(20, 30]]", "C(k, Treatment('x-y'))[T.z]", "log(`n p`)"),
)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (" log( price ) ", "log(price)"),
        ("I(x-1)", "I(x - 1)"),
        ("`net pay`", "net pay"),
        ("soil[T.'sand']", "soil[T.sand]"),
        ('C(k,Treatment("x-y"))[T.z]', "C(k, Treatment('x-y'))[T.z]"),
        ("b : a", "a:b"),
        ("A", None),
        ("", None),
    ],
)
def test_names_match_whatever_their_spacing_and_quotes(written, meant):
    assert match(written, NAMES) == meant


def test_names_that_differ_only_in_spacing_stay_apart():
    assert [match(name, ["a b", "ab"]) for name in ("ab", "`a b`")] == ["ab", "a b"]
    with pytest.raises(PriorwiseError, match="could be any of"):
        match("a  b", ["a b", "ab"])


@pytest.mark.parametrize(
    ("text", "weights", "constant"),
    [
        ("a - b", {"a": 1, "b": -1}, 0),
        ("a-b", {"a-b": 1}, 0),
        ("`a-b` - a", {"a-b": 1, "a": -1}, 0),
        ("Intercept + 10*a:b - 1e-3", {"Intercept": 1, "a:b": 10}, -0.001),
        ("-(a + b - 4)/2 * 3", {"a": -1.5, "b": -1.5}, 6),
        ("I(x-1) - -log(price)*2", {"I(x - 1)": 1, "log(price)": 2}, 0),
        ("(age[T.(20,30]] - net pay)", {"age[T.(20, 30]]": 1, "net pay": -1}, 0),
        ("2nd-try + `2020` + 2020", {"2nd-try": 1, "2020": 1}, 2020),
        ("a + b - a", {"b": 1}, 0),
        ("2020", {}, 2020),
    ],
)
def test_combinations(text, weights, constant):
    found = combination(NAMES, text)
    assert_allclose(found[0], [weights.get(name, 0) for name in NAMES])
    assert found[1] == pytest.approx(constant)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a * b", "interaction is written a:b"),
        ("1/a", "multiplied by numbers"),
        ("a/0", "divides by zero"),
        ("a +", "missing"),
        ("a**2", "missing"),
        ("(a", "not closed"),
        ("a)", "out of place"),
        ("1e999*a", "finite"),
        ("a + log(prise)", r"named 'log\(prise\)'. Did you mean 'log\(price\)'.*Intercept, a, b"),
        ("(" * 5000 + "a" + ")" * 5000, "nested at most"),
        ("a" * 2_000_000, "at most"),
    ],
    ids=lambda text: text[:12],
)
def test_what_is_not_linear_is_refused(text, message):
    with pytest.raises(PriorwiseError, match=message):
        combination(NAMES, text)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.floats(-1e9, 1e9), min_size=len(NAMES), max_size=len(NAMES)))
def test_written_weights_read_back_exactly(weights):
    text = " + ".join(f"{w!r}*{quote(name)}" for w, name in zip(weights, NAMES, strict=True))
    assert combination(NAMES, text)[0].tolist() == weights


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*NAMES, *"+-*/()[]`'. 0e", "1e308"]) | st.text(max_size=2)))
def test_any_text_gives_weights_or_a_refusal(pieces):
    with contextlib.suppress(PriorwiseError):
        weights, constant = combination(NAMES, "".join(pieces))
        assert np.isfinite([*weights, constant]).all()


def test_a_sum_over_thousands_of_columns():
    names = [f"log(x{number})" for number in range(5000)]
    assert combination(names, " + ".join(names))[0].tolist() == [1] * 5000
