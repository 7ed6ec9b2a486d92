"""Long tables under proportional hazards, against the family's own formulas."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.numerics.threads import limited
from priorwise.results import hazards, sampled_rows
from priorwise.results.predictor import PredictorDraws


def patients(rows):
    generator = np.random.default_rng(0)
    x, arm, site = generator.normal(size=rows), *generator.integers(2, size=(2, rows))
    time = generator.weibull(0.8 + site) * np.exp(-x - 0.5 * arm)
    return pd.DataFrame({"x": x, "arm": arm, "site": site, "t": time.clip(0, 3), "ended": time < 3})


DATA = patients(500)


@pytest.fixture(scope="module", params=[("cox", " + strata(site)"), ("weibull", "")], ids=str)
def fit(request):
    family, more = request.param
    return pw.fit(f"Surv(t, ended) ~ x + arm{more}", DATA, family=family, draws=100, seed=1)


def test_restricted_means_from_nodes_are_within_their_bound(fit, monkeypatch):
    family, rows, predictor = (
        fit.result.model.family,
        fit.result.model.rows,
        PredictorDraws(fit.result),
    )
    eta = predictor(rows, part := slice(40))
    exact = family.restricted_mean(2.0, eta, rows.size[part, None], predictor.scale)

    def error():
        return np.abs(
            hazards.RestrictedMeans(family, predictor.scale, 2.0)(rows, part, eta) - exact
        )

    assert 0 < error().max() < 4.2e-7 * 2
    monkeypatch.setattr(hazards, "NODES", 4)
    assert error().max() > 4.2e-7 * 2


def test_hazards_from_one_row_of_each_stratum_are_exact(fit):
    family, rows, predictor = (
        fit.result.model.family,
        fit.result.model.rows,
        PredictorDraws(fit.result),
    )
    eta, times = predictor(rows, part := slice(40)), np.array([0, 0.1, 2.5])
    hazard = family.cumulative_hazard(times[:, None, None], eta, 1.0, predictor.scale)
    found = hazards.cumulative_hazards(family, predictor.scale, times)(rows, part, eta)
    np.testing.assert_allclose(found, hazard.swapaxes(0, 1), rtol=1e-9, atol=1e-300)


def test_answers_that_draw_or_fill_nodes_are_the_same_on_any_number_of_cores(fit, monkeypatch):
    monkeypatch.setattr("priorwise.results.predictor.CHUNKS_IN_TASK", 1)
    found = []
    for cores in (1, 3):
        with limited(cores):
            found.append([pw.Fit(fit.result).r2(), fit.predict(DATA)])
    assert all(one.equals(other) for one, other in zip(*found, strict=True))


@pytest.mark.parametrize("kind", ["difference", "ratio"])
def test_an_average_over_a_sample_of_many_rows_is_that_over_all(kind, monkeypatch):
    fit = pw.fit("Surv(t, ended) ~ x + arm", DATA, family="weibull", draws=50, chains=2, seed=1)
    many = patients(5000)
    given = many.assign(arm=1), [1.0], many.assign(arm=0), kind
    sampled = fit.survival(*given, average=True).iloc[0]
    monkeypatch.setattr(sampled_rows, "FIRST_SAMPLE", len(many))
    whole = fit.survival(*given, average=True).iloc[0]
    gaps = [abs(sampled[name] - whole[name]) for name in ("mean", "sd", "2.5%", "97.5%")]
    assert 0 < max(gaps) < 0.05 * whole["sd"]
