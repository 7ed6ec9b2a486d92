"""A saved fit keeps its curves, with its rows or without."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.storage import saving
from tests.curves.market import FORMULA, LIFT, QUICK, eta, flat, weekly

pytestmark = pytest.mark.filterwarnings("ignore:The sampler did not converge")

WHOLE = weekly(46)
LATER = (WHOLE.week > "2024-10-01").to_numpy()
DATA, FUTURE = WHOLE[~LATER].reset_index(drop=True), WHOLE[LATER]


def reloaded(fit, folder, rows=False):
    fit.save(folder / "fit.pw", rows=rows)
    return pw.load(folder / "fit.pw")


@pytest.fixture(scope="module")
def fit():
    return pw.fit(FORMULA, DATA, priors={LIFT: pw.Normal(2.4, 0.5)}, **QUICK)


def test_without_rows_the_stock_goes_on_and_the_spend_is_gone(fit, tmp_path):
    loaded = reloaded(fit, tmp_path)
    for rows in (FUTURE, WHOLE):
        pd.testing.assert_frame_equal(loaded.predict(rows), fit.predict(rows), rtol=1e-10)
    pd.testing.assert_frame_equal(loaded.conflicts(), fit.conflicts())
    assert str(loaded) == str(fit)
    spend = DATA.tv[DATA.tv > 0].sort_values().to_numpy()
    held = (tmp_path / "fit.pw").read_bytes()
    assert not any(value.tobytes() in held for value in (*spend, *1.2 * spend))
    with pytest.raises(pw.PriorwiseError, match=r"among the fitted times.*rows=True"):
        loaded.predict(WHOLE[WHOLE.week > "2024-06-01"])
    with pytest.raises(pw.PriorwiseError, match="2 weeks are missing"):
        loaded.predict(FUTURE[FUTURE.week > "2024-10-15"])
    for ask in (lambda: loaded.probability(f"{LIFT} > 2"), lambda: loaded.sensitivity(LIFT)):
        with pytest.raises(pw.PriorwiseError, match="rows=True"):
            ask()


def test_with_rows_every_answer_is_kept(fit, tmp_path):
    loaded, some = reloaded(fit, tmp_path, True), WHOLE[WHOLE.week > "2024-06-01"]
    pd.testing.assert_frame_equal(loaded.predict(some), fit.predict(some), rtol=1e-10)
    pd.testing.assert_frame_equal(loaded.slopes("tv"), fit.slopes("tv"), rtol=1e-6)
    assert loaded.probability(f"{LIFT} > 2.1") == fit.probability(f"{LIFT} > 2.1")


@pytest.mark.parametrize("priors", [{}, {"decay(tv)": 0.6, "half(tv)": 50}])
def test_planned_weeks_with_no_response_can_be_predicted_or_followed(priors, tmp_path):
    blank = (WHOLE.week > "2024-09-01").to_numpy()
    with pytest.warns(pw.PriorwiseWarning, match="Dropped"):
        fit = pw.fit(FORMULA, WHOLE.assign(y=WHOLE.y.mask(blank))[~LATER], priors=priors, **QUICK)
    loaded, expected = reloaded(fit, tmp_path), fit.predict(WHOLE)["mean"]
    for rows in (blank, LATER):
        np.testing.assert_allclose(loaded.predict(WHOLE[rows])["mean"], expected[rows], 1e-10)


def test_a_forecast_carries_the_last_residual_under_each_draws_curve(tmp_path):
    fit = pw.fit(f"{FORMULA} + ar(week | region)", DATA, priors={"ar": 0.7}, **QUICK)
    north = WHOLE.index[WHOLE.region == "north"]
    last, first = (north[WHOLE.week[north] == day][0] for day in ("2024-09-30", "2024-10-07"))
    drawn = eta(fit, WHOLE)
    expected = drawn[:, first] + 0.7 * (WHOLE.y[last] - drawn[:, last])
    found = reloaded(fit, tmp_path).predict(WHOLE.loc[[first]])
    assert found["mean"].item() == pytest.approx(expected.mean())
    assert found["mean_sd"].item() == pytest.approx(
        expected.std(), abs=0.1 * flat(fit)["sigma"].mean()
    )


def test_a_curve_that_points_past_its_input_is_refused(fit, tmp_path):
    result = reloaded(fit, tmp_path, True).result
    curved = result.model.rows.curved
    inputs = tuple(replace(each, point=each.point + 1) for each in curved.inputs)
    rows = replace(result.model.rows, curved=replace(curved, inputs=inputs))
    saving.write(replace(result, model=replace(result.model, rows=rows)), tmp_path / "bad.pw")
    with pytest.raises(pw.PriorwiseError, match=r"damaged.*curves"):
        pw.load(tmp_path / "bad.pw")
