"""Studies whose truth has a curve."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw

DESIGN = pd.DataFrame({"dose": np.repeat([0, 5, 20, 80, 320.0], 8)})
TRUTH = pd.DataFrame({"Intercept": [1], "saturate(dose)": 10, "half(dose)": 8, "sigma": 0.5})
EFFECT = "at(dose=20) - at(dose=0)"


def simulate(truth, priors):
    options = {"success": f"{EFFECT} > 0", "estimand": EFFECT, "studies": 12, "seed": 1}
    return pw.simulate("y ~ saturate(dose)", DESIGN, truth=truth, priors=priors, **options)


def test_responses_follow_the_true_curve_whatever_the_analysis_takes():
    priors = {"learned": None, "right": {"half(dose)": 8}, "wrong": {"half(dose)": 60}}
    table = simulate(TRUTH, priors).set_index("priors")
    right = table.loc[["learned", "right"]]
    assert (right.bias.abs() < 4 * right.bias_mcse).all()
    true, taken = (DESIGN.dose / (DESIGN.dose + half) for half in (8, 60))
    expected = np.polyfit(taken, 10 * true, 1)[0] * 20 / 80 - 10 * 20 / 28
    assert table.bias["wrong"] == pytest.approx(expected, abs=0.1)


def test_the_truth_must_give_each_parameter_that_is_not_fixed():
    without = TRUTH.drop(columns="half(dose)")
    with pytest.raises(pw.PriorwiseError, match=r"no column for .?half\(dose\)"):
        simulate(without, {"learned": None})
    with pytest.raises(pw.PriorwiseError, match=r"In truth, half\(dose\)"):
        simulate(TRUTH.assign(**{"half(dose)": -1}), {"learned": None})
    fixed = simulate(without, {"fixed": {"half(dose)": 8}}).iloc[0]
    assert abs(fixed.bias) < 4 * fixed.bias_mcse


def test_the_rest_of_a_trial_follows_each_draws_curve():
    noise = np.random.default_rng(0).normal(0, 0.5, len(DESIGN))
    seen = DESIGN.assign(y=10 * DESIGN.dose / (DESIGN.dose + 4) + noise)
    fit = pw.fit("y ~ saturate(dose)", seen, seed=1)
    options = {"success": "half(dose) < 6", "threshold": 0.9, "studies": 10}
    assert fit.probability_of_success(pd.concat([DESIGN] * 4), **options) == 1
