"""Heavy-tailed errors, where a few rows alone inform some direction and disagree about it."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference import plan
from priorwise.inference.diagnostics import diagnose
from priorwise.inference.mcmc.dense import local_jumps
from priorwise.inference.modes import local_modes
from tests.oracles import LIMIT, log_rows

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")

PAIR, SIX_AND_SIX = [0.0, 30.0], [*np.linspace(-1, 1, 6), *np.linspace(29.2, 30.8, 6)]
LEVELS = [PAIR, SIX_AND_SIX, [-4.0, 8.0], [0.0, 15.0, 30.0], [-20.0, 25.0], PAIR]
PRIOR, GRID = pw.Normal(0, 25), np.linspace(-120, 120, 6001)
slow = pytest.mark.slow


def table(common, levels):
    y = [np.random.default_rng(0).normal(size=common), *levels]
    names = np.repeat([f"l{k}" for k in range(len(y))], [*map(len, y)])
    return pd.DataFrame({"g": names, "y": np.concatenate(y)})


def cuts_of(levels):
    return [(min(y) + max(y)) / 2 + 2.02 for y in levels]


def log_marginals(family, y, values, sigmas, x=1.0):
    """(sigmas, values), for one coefficient under PRIOR."""
    eta = values[:, None] * x
    rows = np.array([log_rows(family, np.array(y), eta, s).sum(axis=1) for s in sigmas])
    return rows + stats.norm.logpdf(values, 0, 25)


def shares_by_quadrature(family, levels, common=None):
    """Above each cut, and above the first two. Given sigma, the levels are independent."""
    sigmas = np.ones(1) if common is None else np.geomspace(0.75, 1.25, 31)
    logs = np.array([log_marginals(family, y, GRID, sigmas) for y in levels])
    weight = special.logsumexp(logs, axis=2).sum(axis=0)
    if common is not None:
        values = np.linspace(-0.25, 0.25, 31)
        weight += special.logsumexp(log_marginals(family, common, values, sigmas), axis=1)
    above = np.einsum("lsv,vl->ls", special.softmax(logs, axis=2), GRID[:, None] > cuts_of(levels))
    return np.vstack([above, above[:2].prod(axis=0)]) @ special.softmax(weight)


def assert_shares(drawn, cuts, expected):
    above = np.stack(drawn, axis=-1) > cuts
    above = 1.0 * np.append(above, above[..., :2].all(axis=-1, keepdims=True), axis=-1)
    np.testing.assert_array_less(0.005, np.fmin(expected, 1 - expected))
    gaps = np.abs(above.mean(axis=(0, 1)) - expected)
    assert np.all(gaps < 0.08), gaps
    assert np.all(gaps < LIMIT * diagnose(above)["mcse_mean"])


def assert_levels(fit, levels, expected):
    drawn = [fit.draws[f"g[l{k + 1}]"] for k in range(len(levels))]
    assert_shares(drawn, cuts_of(levels), expected)


@pytest.mark.parametrize(
    ("family", "levels"),
    [
        pytest.param("lptn", [PAIR], marks=slow),
        ("lptn", LEVELS),
        pytest.param("lptn", [SIX_AND_SIX], marks=slow),
        pytest.param("student", LEVELS, marks=slow),
    ],
)
def test_rare_levels_match_quadrature(family, levels):
    data = table(1500, levels)
    fit = pw.fit("y ~ 0 + g", data, family=family, priors=PRIOR, seed=1)
    assert_levels(fit, levels, shares_by_quadrature(family, levels, data.y[:1500]))


@pytest.mark.parametrize("levels", [LEVELS[:2], pytest.param([SIX_AND_SIX], marks=slow)])
def test_a_coreset_keeps_the_modes(levels):
    data = table(32_000, levels)
    fit = pw.fit("y ~ 0 + g", data, family="lptn", priors=PRIOR, sigma=1, seed=1)
    assert fit.result.posterior.coreset is not None
    assert_levels(fit, levels, shares_by_quadrature("lptn", levels))


@slow
def test_rows_of_high_leverage_match_quadrature():
    """Each slope has rows of its own, of which the last is far out and contradicts the others."""
    generator, values = np.random.default_rng(0), np.linspace(-0.3, 0.4, 3501)
    x = np.append(generator.normal(size=400), 600.0)
    errors = generator.normal(size=(3, 400))
    errors -= np.outer(errors @ x[:-1] / (x[:-1] @ x[:-1]), x[:-1])
    ys, cuts = np.column_stack([errors, [138, 144, 132]]), [0.18] * 3
    data = pd.DataFrame(np.kron(np.eye(3), x).T, columns=[*"abc"]).assign(y=ys.ravel())
    fit = pw.fit("y ~ 0 + a + b + c", data, family="lptn", priors=PRIOR, sigma=1, seed=1)
    logs = np.array([log_marginals("lptn", y, values, [1.0], x)[0] for y in ys])
    above = special.softmax(logs, axis=1) @ (values > cuts[0])
    assert_shares([fit.draws[name] for name in "abc"], cuts, np.append(above, above[:2].prod()))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ g * f", "lptn"),
        pytest.param("y ~ g * f; sigma ~ x", "lptn", marks=slow),
        pytest.param("y ~ g * f", pw.families.Student(pw.Gamma(2, 0.1)), marks=slow),
        pytest.param("y ~ g * f + (1 | h)", "lptn", marks=slow),
    ],
)
def test_the_two_rows_of_a_cell_are_each_the_outlier_half_the_time(formula, family):
    """By symmetry. One of the cells is the reference, so all the coefficients move with it."""
    generator = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat([*"aabb"], [2, 300, 300, 2])})
    data["f"], data["y"] = np.repeat([*"uvuv"], [2, 300, 300, 2]), generator.normal(size=604)
    data["x"], data["h"] = generator.normal(size=604), generator.integers(60, size=604)
    data.loc[[0, 1, 602, 603], ["y", "x", "h"]] = [[y, 0, 0] for y in (0, 40, 0, 1e9)]
    draws = pw.fit(formula, data, family=family, seed=1).draws
    last = sum(draws[name] for name in ("Intercept", "g[T.b]", "f[T.v]", "g[T.b]:f[T.v]"))
    assert_shares([draws["Intercept"], last], [20, 5e8], np.array([0.5, 0.5, 0.25]))


@slow
def test_chains_that_cannot_jump_fail_by_name(monkeypatch):
    monkeypatch.setattr(local_jumps, "LocalJumpChains", local_jumps.MultimodalChains)
    with pytest.warns(pw.PriorwiseWarning, match="separate modes"):
        fit = pw.fit("y ~ g", table(100, [[0, 1e4]] * 5), family="lptn", draws=100, seed=1)
    assert {*fit.result.posterior.convergence.separated} & {f"g[T.l{k}]" for k in range(1, 6)}


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_no_climb_is_made_where_no_rows_are_rare(monkeypatch, share):
    monkeypatch.setattr(local_modes._Search, "_climb", None)
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(1000, 4)), columns=[*"abcy"])
    data["y"] += 50 * generator.normal(size=1000) * (generator.random(1000) < share)
    assert pw.fit("y ~ a + b + c", data, family="lptn", draws=200, seed=1).converged


@slow
def test_effects_of_many_levels_match_quadrature():
    levels = [[-12.0, 14.0], [-20.0, 18.0], np.subtract(SIX_AND_SIX, 14)]
    generator = np.random.default_rng(0)
    others = 25 * generator.normal(size=(60, 1)) + generator.normal(size=(60, 4))
    data = table(4, [*levels, *others]).assign(x=lambda rows: 1.0 * (rows.g == "l0"))
    fit = pw.fit("y ~ 0 + x + (1 | g)", data, family="lptn", priors={"sd(g)": 25}, sigma=1, seed=1)
    assert "by level" in fit.result.posterior.method
    names, (effects,) = fit.result.model.groups[0].levels, fit.result.posterior.effects
    drawn = [effects[..., list(names).index(f"l{k}")] for k in (1, 2, 3)]
    assert_shares(drawn, cuts_of(levels), shares_by_quadrature("lptn", levels))


@slow
def test_chains_by_column_are_checked_on_a_shrunk_rare_level():
    data = table(200, [[300.0, 600.0]])
    with plan.using("shrinkage"), pytest.warns(pw.PriorwiseWarning, match=r"g\[T.l1\].*separate"):
        pw.fit("y ~ g", data, family="lptn", priors=pw.Horseshoe(), draws=200, seed=1)


@slow
def test_without_a_belief_that_chose_one_cluster_both_return():
    data, belief = table(200, [SIX_AND_SIX]), {"g[l1]": pw.Normal(30, 0.3)}
    found = pw.fit("y ~ 0 + g", data, family="lptn", priors=belief, seed=1).conflicts()
    assert found.without_sd[0] == pytest.approx(15, abs=0.5)
