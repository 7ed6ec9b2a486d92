"""Posteriors that do not exist are refused, and the prior that the refusal names mends them."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import priorwise as pw
from priorwise import priors
from priorwise.data.prepare import prepare
from priorwise.model.build import build_model
from priorwise.model.existence import check_existence, prior_driven
from priorwise.model.existence.cone import rising_direction

FLAT = {"Intercept": pw.Flat(), "*": pw.Flat()}


def checked(formula, data, family="gaussian", trials=None, **options):
    law = pw.families.resolve(family)
    frame = pd.DataFrame(data)
    prepared = prepare(formula, frame, binary=law.binary, reduce=law.gaussian, trials=trials)
    model = build_model(prepared, law, **options)
    check_existence(model)
    return model


def refusal(formula, data, **options):
    """The message, once the cure that it names has been seen to work."""
    with pytest.raises(pw.NoPosteriorError) as caught:
        checked(formula, data, **options)
    message = str(caught.value)
    cure = re.search(r"such as ((?:priors|sigma)=.*?[)}])(?:\.$|, or)", message)[1]
    mended = eval(f"dict({cure})", dict(vars(priors)))
    if isinstance(mended.get("priors"), dict):
        mended["priors"] = options.get("priors", {}) | mended["priors"]
    checked(formula, data, **options | mended)
    return message


@pytest.fixture
def data():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcy"))
    return frame.assign(total=frame.a + frame.b, g=np.repeat(list("pqrs"), 10))


@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e14])
def test_collinear_columns_are_named(data, family, unit):
    data = data.assign(a=data.a * unit)
    message = refusal("y ~ a + b + c + total", data, family=family)
    assert "'a', 'b' and 'total' are collinear" in message


@pytest.mark.parametrize("family", ["gaussian", "laplace"])
@pytest.mark.parametrize("rows", [30, 100_000])
def test_a_constant_column_is_named(family, rows):
    data = {"y": np.sin(np.arange(rows)), "k": np.full(rows, 0.1)}
    assert "'k' is constant" in refusal("y ~ k", data, family=family)


@pytest.mark.parametrize("family", ["gaussian", "lptn"])
def test_columns_far_from_zero_are_not_collinear(data, family):
    far = data.assign(a=data.a * 3 + 1e14, b=data.b * 1e-9)
    assert prior_driven(checked("y ~ a + b", far, family=family)) == ()


def test_only_a_proper_belief_on_the_right_combination_identifies(data):
    formula = "y ~ a + b + total"
    assert "improper" in refusal(formula, data, priors={"a": pw.CTN(0, 1)})
    refusal(formula, data, priors={"a - b": pw.Normal(0, 1)})
    (note,) = prior_driven(checked(formula, data, priors={"a + b": pw.LPTN(0, 1)}))
    assert "'total' are collinear" in note


def test_bounds_identify_only_when_they_close_both_ways(data):
    formula = "y ~ a + b + total"
    checked(formula, data, bounds={"a": (0, 1)})
    checked(formula, data, bounds={"a": (0, None), "total": (0, None)})
    refusal(formula, data, bounds={"a": (0, None), "b": (0, None)})


def test_rows_are_counted_against_sigma(data):
    assert "too few" in refusal("y ~ a + b", data[:3])
    checked("y ~ a + b", data[:4])
    checked("y ~ a + b", data[:3], sigma=1.0)
    assert "too few" in refusal("y ~ a + b", data[:4], sigma=pw.Flat())
    plain, corrected = (pw.CTN(0, 1, per_sigma=True, correct_trace=on) for on in (False, True))
    checked("y ~ a + b", data[:4], sigma=pw.Flat(), priors={"a": plain})
    refusal("y ~ a + b", data[:4], sigma=pw.Flat(), priors={"a": corrected})


def test_more_predictors_than_rows():
    values = np.random.default_rng(1).normal(size=(12, 61))
    data = pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(60))])
    formula = "y ~ " + " + ".join(data.columns[1:])
    assert "too few rows" in refusal(formula, data)
    assert "exactly" in refusal(formula, data, priors=pw.Normal(0, 1))
    for prior in (pw.Ridge(), pw.Lasso(), pw.Horseshoe(), pw.Horseshoe(slab=2), pw.DoublePareto()):
        assert "more coefficients" in prior_driven(checked(formula, data, priors=prior))[0]


@pytest.mark.parametrize("family", ["gaussian", "student", "lptn"])
@pytest.mark.parametrize("sigma", [None, pw.HalfNormal(1)])
def test_an_exact_fit_is_refused_with_its_coefficients(data, family, sigma):
    options = {"family": family, "sigma": sigma}
    message = refusal("y ~ a + b", data.assign(y=3 * data.a), **options)
    assert "Intercept = 0, a = 3, b = 0." in message
    assert "constant" in refusal("y ~ a", data.assign(y=4.0), **options)
    assert "Intercept = 0, a = 0." in refusal("y ~ a", data.assign(y=0.0), **options)


def test_an_exact_fit_that_a_prior_or_a_bound_excludes_has_a_posterior(data):
    exact = data.assign(y=3 * data.a)
    checked("y ~ a", exact, priors=pw.GPrior())
    checked("y ~ a", exact, priors=pw.Normal(0, 1, per_sigma=True))
    checked("y ~ a", exact, bounds={"a": (None, 2)})
    checked("y ~ a", exact.assign(y=exact.y + 1e-9 * data.y))
    refusal("y ~ a", exact, priors=pw.Normal(3, 1, per_sigma=True))
    refusal("y ~ a", exact, priors=pw.LPTN(0, 1, per_sigma=True))
    refusal("y ~ a", exact, priors=pw.ZellnerSiow())


@pytest.mark.parametrize("dose", [[1, 2, 3, 4], [1, 2, 2, 3], np.arange(4) + 1e9])
def test_separation_is_refused_under_improper_priors_and_flagged_under_proper_ones(dose):
    data, options = {"dose": dose, "y": [0, 0, 1, 1]}, {"family": "binomial"}
    assert "'dose'" in refusal("y ~ dose", data, priors=FLAT, **options)
    refusal("y ~ dose", data, priors=FLAT | {"dose": pw.CTN(0, 1)}, **options)
    refusal("y ~ dose", data, priors={"dose": pw.Flat()}, **options)
    refusal("y ~ dose", data, priors=FLAT, bounds={"dose": (0, None)}, **options)
    checked("y ~ dose", data, priors=FLAT, bounds={"dose": (None, 0)}, **options)
    assert "prior drives" in prior_driven(checked("y ~ dose", data, **options))[0]


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
def test_an_empty_cell_is_separation(data, family):
    data = data.assign(y=np.arange(40) % 2)
    assert prior_driven(checked("y ~ a + g", data, family=family, priors=FLAT)) == ()
    data.loc[data.g == "r", "y"] = 0
    assert "by 'g[T.r]' all" in refusal("y ~ a + g", data, family=family, priors=FLAT)
    refusal("y ~ a + g", data, family=family, priors={"*": pw.CTN(0, 1)})
    checked("y ~ 0 + g + a", data, family=family, priors={"a": pw.Flat()})
    assert "'Intercept'" in refusal("y ~ 1", data.assign(y=0), family=family, priors=FLAT)


def test_a_row_with_both_outcomes_prevents_separation():
    data = {"x": [1, 2, 3, 4], "y": [0, 2, 3, 5], "n": [5] * 4}
    checked("y ~ x", data, family="binomial", trials="n", priors=FLAT)
    refusal("y ~ x", data | {"y": [0, 2, 5, 5]}, family="binomial", trials="n", priors=FLAT)


def test_one_row_among_many_decides_separation():
    x = np.linspace(-1, 1, 100_000)
    data = pd.DataFrame({"x": x, "y": (x > 0).astype(int)})
    refusal("y ~ x", data, family="binomial", priors=FLAT)
    data.loc[50_101, "y"] = 0
    checked("y ~ x", data, family="binomial", priors=FLAT)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(4, 12))
def test_rising_directions_agree_with_the_dual_programme(seed, width, count):
    rows = np.random.default_rng(seed).integers(-2, 3, (count, width)).astype(float)
    if np.linalg.matrix_rank(rows) == width:
        dual = linprog(np.zeros(count), A_eq=rows.T, b_eq=np.zeros(width), bounds=(1, None))
        assert (rising_direction(rows) is None) == dual.success


def test_improper_priors_on_spreads(data):
    formula = "y ~ a + (1 | g)"
    with pytest.raises(pw.NoPosteriorError, match=r"sd\(g\).*zero.*HalfNormal"):
        checked(formula, data, priors={"sd(g)": pw.Jeffreys()})
    checked(formula, data[:30], priors={"sd(g)": pw.Flat()})
    with pytest.raises(pw.NoPosteriorError, match="too few effects"):
        checked(formula, data[:20], priors={"sd(g)": pw.Flat()})
    counts = data.assign(y=np.arange(1, 41))
    checked("y ~ a", counts, family=pw.families.Gamma(pw.Jeffreys()))
    with pytest.raises(pw.NoPosteriorError, match="'dispersion': HalfNormal"):
        checked("y ~ a", counts, family=pw.families.NegativeBinomial(pw.Jeffreys()))


def test_groups_that_leave_no_residual_are_refused(data):
    assert "never varies" in refusal("y ~ (1 | g)", data.assign(y=np.repeat([1.0, 4, 2, 8], 10)))
    assert "one row" in refusal("y ~ (1 | g)", data[::10])
    checked("y ~ (1 | g)", data[::10], sigma=1.0)
