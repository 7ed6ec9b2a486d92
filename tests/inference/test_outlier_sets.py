"""Heavy-tailed errors on few rows, where many sets of outliers are each a mode."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.inference.diagnostics import diagnose
from priorwise.inference.modes import likelihood_modes
from tests.oracles import LIMIT, log_rows

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")

# The vapour pressure of mercury at 0, 20, ..., 360 °C (Weast 1973), as in R's `pressure`.
PRESSURE = np.array([
    0.0002, 0.0012, 0.006, 0.03, 0.09, 0.27, 0.75, 1.85, 4.2, 8.8, 17.3, 32.1, 57, 96, 157, 247,
    376, 558, 806,
])  # fmt: skip
GRID = np.linspace(-1, 1, 19)


def log_sigma_by_importance_sampling(x, y, count=100_000):
    """Draws and weights under flat priors. The proposal mixes normal fits to all subsets."""
    generator, (rows, width) = np.random.default_rng(0), x.shape
    kept = (np.arange(2**rows)[:, None] >> np.arange(rows)) % 2 == 1
    kept = kept[kept.sum(axis=1) >= width + 2]
    gram = (kept @ (x[:, :, None] * x[:, None]).reshape(rows, -1)).reshape(-1, width, width)
    centre = np.linalg.solve(gram, ((kept * y) @ x)[..., None])[..., 0]
    spare, squares = kept.sum(axis=1) - width, np.sum(kept * (y - centre @ x.T) ** 2, axis=1)
    sigma, volume = np.sqrt(squares / spare), np.linalg.slogdet(gram)[1]
    z = np.fmax(np.abs(y - centre @ x.T) / sigma[:, None], 3 * ~kept)
    mass = log_rows("lptn", z, 0).sum(axis=1) - (rows - width) * np.log(sigma) - volume / 2
    best = np.argsort(-mass)[:400]
    share, df = special.softmax(0.7 * mass[best]), 0.6 * spare[best]
    upper, scale = np.linalg.cholesky(gram[best]).mT / 1.15, sigma[best]

    part = generator.choice(len(best), count, p=share)
    drawn = scale[part] * np.sqrt(df[part] / generator.chisquare(df[part]))
    noise = np.linalg.inv(upper)[part] @ generator.standard_normal((count, width, 1))
    beta, proposal = centre[best][part] + drawn[:, None] * noise[..., 0], np.full(count, -np.inf)
    for k, at in enumerate(best):
        half = 0.5 * df[k] * (scale[k] / drawn) ** 2
        own = 0.5 * df[k] * np.log(half) - half - special.gammaln(df[k] / 2) + volume[at] / 2
        own -= 0.5 * np.sum(((beta - centre[at]) @ upper[k].T) ** 2, axis=1) / drawn**2
        proposal = np.logaddexp(proposal, own + np.log(share[k]) - width * np.log(drawn))
    target = log_rows("lptn", y, beta @ x.T, drawn[:, None]).sum(axis=1)
    return np.log(drawn), special.softmax(target - proposal)


@pytest.mark.parametrize("seed", [4, *(pytest.param(s, marks=pytest.mark.slow) for s in range(4))])
def test_a_smooth_with_nearly_no_errors_mixes_between_its_sets_of_outliers(seed):
    data = pd.DataFrame({"x": 180 * (GRID + 1), "y": PRESSURE})
    fit = pw.fit("y ~ s(x)", data, family="lptn", seed=seed)
    assert fit.result.posterior.convergence.steps_per_draw <= 5


@pytest.mark.slow
@pytest.mark.parametrize("degree", [5, 6])
def test_sigma_matches_importance_sampling(degree):
    x = np.polynomial.legendre.legvander(GRID, degree)
    data = pd.DataFrame(x[:, 1:]).add_prefix("x")
    fit = pw.fit(
        "y ~ " + " + ".join(data), data.assign(y=PRESSURE), family="lptn", draws=4000, seed=1
    )
    log_sigma, weight = log_sigma_by_importance_sampling(x, PRESSURE)
    ours = np.log(fit.draws["sigma"])[..., None]
    cuts = np.quantile(ours, [0.05, 0.25, 0.5, 0.75, 0.95])
    ours, theirs = 1.0 * (ours < cuts), log_sigma[:, None] < cuts
    expected = weight @ theirs
    error = np.hypot(diagnose(ours)["mcse_mean"], np.sqrt(weight**2 @ (theirs - expected) ** 2))
    assert np.all(np.abs(ours.mean(axis=(0, 1)) - expected) < LIMIT * error)
    assert error.max() < 0.02


def test_many_rows_are_not_searched(monkeypatch):
    monkeypatch.setattr(likelihood_modes, "outlier_starts", None)
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    assert pw.fit("y ~ x", data, family="lptn", draws=100, seed=1).converged
