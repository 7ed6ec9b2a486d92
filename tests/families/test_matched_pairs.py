"""Many small strata, beside the partial likelihood."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

import priorwise as pw


@pytest.mark.parametrize("shape", [1, 3])
def test_matched_pairs_do_not_inflate_the_hazard_ratio(shape, tmp_path):
    generator, pair, x = np.random.default_rng(1), np.arange(80) // 2, np.arange(80) % 2
    time = generator.exponential(np.exp(generator.normal(size=40)[pair] - x))
    data = pd.DataFrame({"pair": pair, "x": x, "t": time.clip(0, 3) ** (1 / shape), "e": time < 3})
    partial = PHReg(data.t, data[["x"]], data.e, strata=data.pair).fit()
    fit = pw.fit("Surv(t, e) ~ x + strata(pair)", data, family="cox", draws=400, seed=1)
    found = fit.summary().loc["x"]
    assert found["mean"] == pytest.approx(partial.params[0], abs=0.4 * partial.bse[0])
    assert found["sd"] == pytest.approx(partial.bse[0], rel=0.2)
    assert "stepwise" in str(fit)
    fit.save(tmp_path / "pairs.pw")
    curves = [each.survival(data[:4], [0.5, 1]) for each in (fit, pw.load(tmp_path / "pairs.pw"))]
    pd.testing.assert_frame_equal(*curves)
