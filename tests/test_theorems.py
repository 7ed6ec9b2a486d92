"""Gagnon's (2022) limits: what is left of a `per_sigma` prior as its conflict grows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorwise as pw
from tests.oracles import LIMIT, Marginal, assert_matches, misses, quadrature

ROWS = 16


@pytest.fixture(scope="module")
def data():
    a, b, noise = np.random.default_rng(0).normal(size=(3, ROWS))
    return pd.DataFrame({"a": a, "b": b + 0.5 * a, "y": 0.5 * a + noise})


def belief(kind, location, scale=0.3, **options):
    return kind(location, scale, per_sigma=True, **options)


def draws_of(data, priors, draws=20_000, **options):
    return pw.fit("y ~ 0 + a + b", data, priors=priors, draws=draws, seed=1, **options).draws


def with_flat_priors(data, trace=0):
    """The posterior under flat coefficients and p(sigma) ∝ sigma^(trace - 1), in closed form."""
    x, df = data[["a", "b"]].to_numpy(), ROWS - 2 - trace
    centre, (squares,), *_ = np.linalg.lstsq(x, data.y)
    error = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / df)
    levels = (np.arange(20_000) + 0.5) / 20_000
    values = centre[:, None] + error[:, None] * stats.t.ppf(levels, df)
    values = [*values, np.sqrt(squares / stats.chi2.isf(levels, df))]
    even = np.full(len(levels), 1 / len(levels))
    return {name: Marginal(v, even) for name, v in zip(("a", "b", "sigma"), values, strict=True)}


def test_lptn_resolves_a_conflict_in_location(data):
    """Theorem 2. The approach is logarithmic, so the last step is a long one."""
    agreeing = {"b": belief(pw.LPTN, 0.1)}
    limit = quadrature(data, ["a", "b"], agreeing)
    distances = [
        max(misses(draws_of(data, agreeing | {"a": belief(pw.LPTN, far)}), limit).values())
        for far in (1.5, 5, 1e12)
    ]
    assert distances[0] > distances[1] > LIMIT > distances[2]


def test_lptn_and_corrected_ctn_resolve_both_kinds_of_conflict_at_once(data):
    """Theorem 1."""
    priors = {"a": belief(pw.LPTN, -1e12), "b": belief(pw.CTN, 0.3, 1e-9, correct_trace=True)}
    assert_matches(draws_of(data, priors), with_flat_priors(data))


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("conflict", [(50, 0.3), (0.3, 1e-9)], ids=["location", "scale"])
def test_ctn_resolves_either_conflict_and_leaves_one_over_sigma_for_each(data, conflict, corrected):
    """Theorem 3."""
    draws = draws_of(data, belief(pw.CTN, *conflict, correct_trace=corrected))
    right, wrong = (0, -2) if corrected else (-2, 0)
    assert_matches(draws, with_flat_priors(data, right))
    assert misses(draws, with_flat_priors(data, wrong))["sigma"] > LIMIT


def test_student_leaves_its_degrees_of_freedom_in_sigma(data):
    draws = draws_of(data, {"a": belief(pw.Student, 1e6, df=4)})
    assert_matches(draws, with_flat_priors(data, trace=4))
    assert misses(draws, with_flat_priors(data))["sigma"] > LIMIT


@pytest.mark.parametrize("kind", [pw.LPTN, pw.Student])
def test_a_proper_belief_does_not_resolve_a_conflict_in_scale(data, kind):
    assert np.median(draws_of(data, {"a": belief(kind, 1, 1e-9)})["a"]) == pytest.approx(1)


def test_a_normal_belief_resolves_nothing(data):
    assert draws_of(data, {"a": belief(pw.Normal, 1e6)})["a"].mean() > 1e5


def test_lptn_errors_and_beliefs_drop_far_rows_and_far_priors_together(data):
    far = pd.concat([data, pd.DataFrame({"a": [1, -0.5], "b": [0.3, 1], "y": [1e35, -1e35]})])
    limit = quadrature(data, ["a", "b"], family="lptn", points=110)
    # Each far value v still leaves sigma^(θ/log v), which moves sigma by 0.04 of its sd in all.
    assert_matches(draws_of(far, {"a": belief(pw.LPTN, 1e15)}, 2500, family="lptn"), limit)
