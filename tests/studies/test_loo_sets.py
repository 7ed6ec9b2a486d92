"""Leave-one-out by sets of rows, against least squares without each set."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorwise as pw
from priorwise.data.sets import RowSets
from priorwise.studies import loo as module


def panel():
    generator = np.random.default_rng(2)
    x, member = generator.normal(size=150), generator.permutation(np.arange(150) % 30)
    return pd.DataFrame({"x": x, "y": x + generator.normal(size=150)}), member


def by_least_squares(data, member, joint):
    x, y, scores = np.column_stack([np.ones(150), data["x"]]), data["y"].to_numpy(), []
    for number in range(30):
        out = member == number
        inverse = np.linalg.inv(x[~out].T @ x[~out])
        residual = y - x @ inverse @ x[~out].T @ y[~out]
        shape = np.sum(residual[~out] ** 2) / 143 * (np.eye(5) + x[out] @ inverse @ x[out].T)
        together = stats.multivariate_t(shape=shape, df=143).logpdf(residual[out])
        apart = stats.t.logpdf(residual[out], 143, scale=np.sqrt(np.diag(shape))).sum()
        scores.append(together if joint else apart)
    return np.array(scores)


@pytest.mark.parametrize("joint", [True, False])
@pytest.mark.parametrize("refitted", [False, True])
def test_sets_are_predicted_from_the_other_sets(joint, refitted, monkeypatch):
    data, member = panel()
    monkeypatch.setattr("priorwise.studies.loo_sets._SETS_AT_ONCE", 7)
    if refitted:
        monkeypatch.setattr(module, "largest_reliable_shape", lambda draws: -np.inf)
    sets = RowSets("shop", tuple(f"s{number}" for number in range(30)), member, joint)
    found = module.loo(pw.fit("y ~ x", data, seed=1).result, 30, 1, sets)
    wanted = by_least_squares(data, member, joint)
    np.testing.assert_allclose(found.pointwise["elpd"], wanted, atol=0.05)
    assert found.elpd == pytest.approx(wanted.sum(), abs=0.2)
    assert found.p_loo > 2  # so the scores with each set left in would not pass
    assert (found.pointwise.index.name, found.pointwise.index[3]) == ("shop", "s3")
    assert len(found.refitted) == 30 * refitted
    assert "Left out by shop" in repr(found)
