"""Heavy-tailed errors, where the same few rows inform several coefficients or a level's effects."""

from itertools import chain, combinations

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference import driver
from priorwise.inference.diagnostics import diagnose
from priorwise.inference.mcmc.groups import cluster_jumps
from priorwise.inference.modes import local_modes
from tests.oracles import LIMIT, log_rows

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")
slow = pytest.mark.slow


def chances_of_fitting(matrix, y, family, sd, size=20_000):
    """For each row, to within 3 sigmas, and the errors of those. The priors are Normal(0, sd).

    By importance sampling, from a mixture of the normal posteriors given each small set of rows.
    """
    generator, width = np.random.default_rng(0), matrix.shape[1]
    sets = [[*s] for count in range(width + 1) for s in combinations(range(len(y)), count)]
    precisions = np.array([matrix[s].T @ matrix[s] / 1.5 + np.eye(width) / sd**2 for s in sets])
    pulls = np.array([y[s] @ matrix[s] / 1.5 for s in sets])
    means, roots = np.linalg.solve(precisions, pulls[..., None]), np.linalg.cholesky(precisions).mT
    shares = np.full(len(sets), 1 / len(sets))
    for _ in range(2):
        part, noise = generator.choice(len(sets), size, p=shares), (size, width, 1)
        drawn = (means[part] + np.linalg.inv(roots)[part] @ generator.normal(size=noise))[..., 0].T
        heights = np.log(shares) + np.linalg.slogdet(roots)[1]
        proposal = heights[:, None] - 0.5 * np.sum((roots @ (drawn - means)) ** 2, axis=1)
        eta = (matrix @ drawn).T
        target = log_rows(family, y, eta).sum(axis=1) - 0.5 * np.sum((drawn / sd) ** 2, axis=0)
        weights = special.softmax(target - special.logsumexp(proposal, axis=0))
        shares = 0.8 * np.bincount(part, weights, len(sets)) + 0.2 / len(sets)
    fitted = np.abs(y - eta) < 3
    return weights @ fitted, np.sqrt(weights**2 @ (fitted - weights @ fitted) ** 2)


def assert_fitted(drawn, matrix, y, family, sd):
    expected, error = chances_of_fitting(matrix, y, family, sd)
    fitted = 1.0 * (np.abs(y - drawn @ matrix.T) < 3)
    error = np.hypot(error, np.nan_to_num(diagnose(fitted)["mcse_mean"]))
    unseen = 0.01  # a mode so light may get no visit, and then the draws show no error
    np.testing.assert_array_less(abs(fitted.mean(axis=(0, 1)) - expected), LIMIT * error + unseen)


# Each row's columns, and then its response.
CROSSED = {
    "two readings": ("lptn", [
        (0, 0, 0, 1, 0), (1, 0, 0, 0, 12.3), (0, 0, 0, 1, -0.1), (0, 0, 1, 0, 43.3),
        (1, 0, 0, 1, -9.5), (0, 0, 0, 1, -24.6), (0, 1, 0, 0, 7.6),
    ]),
    "two exchanges at once": ("lptn", [
        (0, 1, 0, 0, -11.9), (0, 0, 0, 1, -44.6), (0, 1, 0, 1, 58.5), (0, 1, 1, 0, 61),
        (0, 1, 0, 0, 24.9), (1, 0, 0, 0, 19.8), (1, 0, 1, 0, 39.7),
    ]),
    "a row that holds others against their priors": ("student", [
        (0, 1, 0, 5.5), (1, 0, -0.8, 51.2), (1, 0, -1.4, -15.2), (0, 1, 0, 5.3), (0, 1, 0, 5.2),
    ]),
    "a far mode behind a shallow valley": ("lptn", [
        (1, -0.1, 26.5), (1, 0.1, 23.7), (1, 1.1, 5.1), (1, -2, 1.9), (1, 0.7, 6.7),
    ]),
    "readings that only the priors tie": ("student", [
        (0, 1, 1, 0, 47), (0, 0, 1, 0, 8.8), (0, 1, 1, 0, -57.6), (0, 0, 1, 0, -41.8),
        (1, 0, 1, 0, -64.4), (0, 1, 0, 1, -2), (1, 0, 0, 1, -62.3),
    ]),
}  # fmt: skip


def assert_crossed(family, rows):
    matrix, y = np.array(rows)[:, :-1], np.array(rows)[:, -1]
    names = [*"abcd"[: matrix.shape[1]]]
    common = pd.DataFrame({"k": 1.0, "y": np.random.default_rng(0).normal(size=200)})
    data = pd.concat([pd.DataFrame(rows, columns=[*names, "y"]), common]).fillna(0)
    given = {"family": family, "priors": pw.Normal(0, 25), "sigma": 1, "seed": 1}
    draws = pw.fit("y ~ 0 + k + " + " + ".join(names), data, **given).draws
    assert_fitted(np.stack([draws[name] for name in names], axis=-1), matrix, y, family, 25)


@pytest.mark.parametrize("name", CROSSED)
def test_crossed_rare_levels_match_importance_sampling(name):
    assert_crossed(*CROSSED[name])


def test_exchanges_with_too_many_combinations_become_sets_of_their_own(monkeypatch):
    """Five pairs of rows, taken as one set. By symmetry each row is fitted half the time."""
    monkeypatch.setattr(local_modes, "_MOST_JOINED", 4)
    data = pd.DataFrame({"g": [*"aabbccddee", *"z" * 200]})
    data["y"] = np.append([0.0, 40.0] * 5, np.random.default_rng(0).normal(size=200))
    priors = pw.Normal(20, 25)
    in_sets = local_modes._in_sets
    monkeypatch.setattr(local_modes, "_in_sets", lambda found: [[*chain(*in_sets(found))]])
    draws = pw.fit("y ~ 0 + g", data, family="lptn", priors=priors, sigma=1, seed=1).draws
    above = 1.0 * np.stack([draws[f"g[{level}]"] > 20 for level in "abcde"], axis=-1)
    assert np.all(abs(above.mean(axis=(0, 1)) - 0.5) < LIMIT * diagnose(above)["mcse_mean"])


def two_lines(seed, sd):
    """Seventy levels of six rows. Those of the first six lie on either of two lines."""
    generator, level = np.random.default_rng(seed), np.repeat(np.arange(70), 6)
    x, lines = generator.normal(size=420), sd * generator.normal(size=(2, 70, 2))
    own = lines[1 * (generator.random(420) < 0.5) * (level < 6), level]
    y = own[:, 0] + own[:, 1] * x + generator.normal(size=420) + 6 * sd * (level == 6)
    return pd.DataFrame({"g": [f"l{k:02}" for k in level], "x": x, "y": y, "k": 1 * (level == 69)})


def fit_lines(data, sd, **options):
    given = {"family": "lptn", "sigma": 1, "priors": {"sd(g)": sd, "sd(x|g)": sd}, "seed": 1}
    return pw.fit("y ~ 0 + k + (1 | g) + (0 + x | g)", data, **given, **options)


@pytest.mark.parametrize(("seed", "sd"), [(5, 25), pytest.param(3, 5, marks=slow)])
def test_effects_with_two_lines_match_importance_sampling(seed, sd):
    posterior = fit_lines(data := two_lines(seed, sd), sd).result.posterior
    assert "by level" in posterior.method
    effects = np.stack(posterior.effects, axis=-1)
    for level, (_, rows) in zip(range(7), data.groupby("g"), strict=False):
        matrix = np.column_stack([np.ones(6), rows.x])
        assert_fitted(effects[:, :, level], matrix, rows.y.to_numpy(), "lptn", sd)


def test_effects_that_cannot_jump_fail_by_name(monkeypatch):
    """No step crosses between these two rows, and all the chains start at the same one."""
    monkeypatch.setattr(driver, "_MOST_STEPS", 4)
    monkeypatch.setattr(cluster_jumps.Levels, "log_density", refusing(cluster_jumps.Levels))
    data = two_lines(0, 1e3).iloc[42:]
    pair = pd.DataFrame({"g": "pair", "x": 0.0, "y": [-500.0, 500.0], "k": 0})
    with pytest.warns(pw.PriorwiseWarning, match=r"g\[pair\].*separate modes"):
        fit_lines(pd.concat([data, pair]), 1e3, draws=200)


def refusing(levels):
    """A log density that is NaN for the chains' jumps, and as it was for the search."""
    log_density = levels.log_density
    return lambda own, effects: log_density(own, effects) * (np.nan if effects.ndim > 2 else 1)


@pytest.mark.parametrize(
    ("levels", "far"),
    [
        (80, 10),
        *(pytest.param(*case, marks=slow) for case in [(20, 4), (20, 5), (80, 13), (80, 14)]),
    ],
)
def test_a_far_level_is_outliers_or_widens_the_spread_as_quadrature_says(levels, far):
    generator = np.random.default_rng(0)
    ys = [generator.normal() + generator.normal(size=4) for _ in range(levels)]
    ys.append(60 + generator.normal(size=far))
    effects, sds = np.linspace(-30, 90, 1201)[:, None], np.geomspace(0.3, 60, 100)
    likelihoods = special.softmax([log_rows("lptn", y, effects).sum(axis=1) for y in ys], axis=1)
    logs = np.log(likelihoods @ stats.norm.pdf(effects, 0, sds)).sum(axis=0)
    expected = special.softmax(logs + np.log(sds * stats.halfcauchy.pdf(sds, 0, 5))) @ (sds > 3)
    data = {"g": np.repeat(np.arange(len(ys)), [*map(len, ys)]), "y": np.concatenate(ys)}
    priors = {"sd(g)": pw.HalfCauchy(5), "Intercept": pw.Normal(0, 0.001)}
    fit = pw.fit("y ~ 1 + (1 | g)", data, family="lptn", sigma=1, priors=priors, seed=1)
    assert np.mean(fit.draws["sd(g)"] > 3) == pytest.approx(expected, abs=0.04)
