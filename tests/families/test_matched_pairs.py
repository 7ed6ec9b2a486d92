"""Many small strata, beside the partial likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw


@pytest.mark.parametrize(("shape", "censoring"), [(1, "at the end"), (3, "at random")])
def test_matched_pairs_have_the_partial_likelihoods_posterior(shape, censoring, tmp_path):
    generator, pair, x = np.random.default_rng(0), np.arange(80) // 2, np.arange(80) % 2
    time = generator.exponential(np.exp(generator.normal(size=40)[pair] - x))
    until = generator.exponential(1.2, 80) if censoring == "at random" else 0.7
    seen, event = np.minimum(time, until), time < until
    data = pd.DataFrame({"pair": pair, "x": x, "t": seen ** (1 / shape), "e": event})
    first = np.bincount(x, event & (seen < seen[np.arange(80) ^ 1]))  # so the odds are beta prime
    mean, sd = np.diff(special.psi(first))[0], np.sqrt(special.polygamma(1, first).sum())
    fit = pw.fit("Surv(t, e) ~ x + strata(pair)", data, family="cox", draws=400, seed=1)
    found = fit.summary().loc["x"]
    assert found["mean"] == pytest.approx(mean, abs=0.05 * sd + 4 * found.mcse_mean)
    assert found["sd"] == pytest.approx(sd, rel=0.1)
    assert "stepwise" in str(fit)
    fit.save(tmp_path / "pairs.pw")
    curves = [each.survival(data[:4], [0.5, 1]) for each in (fit, pw.load(tmp_path / "pairs.pw"))]
    pd.testing.assert_frame_equal(*curves)


def test_the_cure_for_a_missing_baseline_removes_their_confounding():
    generator, pair = np.random.default_rng(0), np.arange(600) // 2
    frailty = generator.normal(size=300)[pair]
    x = frailty + generator.normal(size=600)
    time = generator.exponential(np.exp(-0.5 * x - frailty))
    data = pd.DataFrame({"g": pair, "x": x, "t": time, "e": 1})
    fit = pw.fit("Surv(t, e) ~ x + strata(g)", data, family="cox", draws=200, seed=1)
    with pytest.raises(pw.PriorwiseError, match=r"frailty, \(1 \| g\).*column of those means"):
        fit.survival(data[:1], [1])
    data["means"] = data.groupby("g").x.transform("mean")
    fit = pw.fit("Surv(t, e) ~ x + means + (1 | g)", data, family="cox", draws=200, seed=1)
    assert fit.draws["x"].mean() == pytest.approx(0.5, abs=3 * fit.draws["x"].std())
