"""The posterior without a belief, against quadrature of the model that lacks it."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.studies import without
from tests.oracles import quadrature


def study(family, correlation, rows=120):
    generator = np.random.default_rng(5)
    x = generator.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], rows)
    eta = x @ [0.5, -0.3]
    y = eta + generator.standard_normal(rows)
    if family == "binomial":
        y = generator.binomial(1, special.expit(eta))
    return pd.DataFrame(x, columns=["a", "b"]).assign(y=y)


@pytest.mark.parametrize(
    ("family", "correlation", "priors", "refits"),
    [
        ("gaussian", 0.4, {"a": pw.LPTN(0.7, 0.1), "b": pw.Student(-0.3, 0.1)}, 0),
        ("gaussian", 0.2, {"a": pw.CTN(0.6, 0.01), "b": pw.CTN(-0.2, 0.01, per_sigma=True)}, 0),
        ("binomial", 0.3, {"a": pw.LPTN(1.0, 0.3), "b": pw.LPTN(0.1, 0.2)}, 0),
        ("gaussian", 0.99, {"a": pw.LPTN(0.9, 0.02), "b": pw.LPTN(0.1, 0.02)}, 2),
        ("gaussian", 0.7, {"a": pw.Normal(1.5, 0.05), "b": pw.LPTN(-0.3, 0.02)}, 1),
        ("binomial", 0.3, {"a": pw.LPTN(1.0, 0.3), "b": pw.Flat()}, 0),
    ],
)
def test_each_key_matches_a_model_without_it(monkeypatch, family, correlation, priors, refits):
    data, calls, refit = study(family, correlation), [], without._refit
    monkeypatch.setattr(without, "_refit", lambda *given: calls.append(1) or refit(*given))
    table = pw.fit("y ~ 0 + a + b", data, family=family, priors=priors, seed=1).conflicts()
    assert len(calls) == refits
    error = 4.5 / np.sqrt(1000)  # in sds, for about half of the 2,000 draws used
    for row in table.itertuples():
        rest = {key: belief for key, belief in priors.items() if key != row.key}
        known, belief = quadrature(data, ["a", "b"], rest, family=family)[row.key], priors[row.key]
        below = known.mass @ special.ndtr((belief.loc - known.values) / belief.scale)
        assert row.without_mean == pytest.approx(known.mean, abs=error * known.sd)
        assert row.without_sd == pytest.approx(known.sd, rel=2 * error)
        assert row.p_value == pytest.approx(2 * min(below, 1 - below), rel=2 * error, abs=1e-3)


@pytest.mark.parametrize(
    ("belief", "refits"),
    [
        (pw.Normal(0.9, 0.25), 0),
        (pw.LPTN(2, 0.01), 0),
        (pw.Normal(0.5, 0.01), 1),
        (pw.LPTN(0.5, 0.003), 1),
    ],
    ids=repr,
)
def test_draws_beside_random_effects_are_reweighted_where_that_is_safe(monkeypatch, belief, refits):
    data, calls, refit = study("gaussian", 0.4).assign(g=np.arange(120) % 40), [], without._refit
    monkeypatch.setattr(without, "_refit", lambda *given: calls.append(1) or refit(*given))
    row = pw.fit("y ~ a + b + (1 | g)", data, priors={"a": belief}, seed=1).conflicts().iloc[0]
    known = pw.fit("y ~ a + b + (1 | g)", data, seed=2).summary().loc["a"]
    assert len(calls) == refits
    error = 4.5 / np.sqrt(1000)
    assert row.without_mean == pytest.approx(known["mean"], abs=error * known["sd"])
    assert row.without_sd == pytest.approx(known["sd"], rel=error)
