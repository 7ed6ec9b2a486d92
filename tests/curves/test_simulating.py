"""Studies whose truth has a curve."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.api.trial import read_trial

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


def test_an_analysis_that_fixes_the_curve_is_the_one_that_fit_would_run():
    priors, y = {"half(dose)": 60}, np.random.default_rng(0).normal(size=len(DESIGN))
    given = {"truth": TRUTH, "priors": {"fixed": priors}, "success": f"{EFFECT} > 0"}
    (plan,) = read_trial("y ~ saturate(dose)", DESIGN, given, covering=True).plans
    model = plan.analysis.model(y)
    fitted = pw.fit("y ~ saturate(dose)", DESIGN.assign(y=y), priors=priors).result.model
    assert (model.sites, model.curves) == (fitted.sites, fitted.curves) == ((), ())
    np.testing.assert_allclose(model.rows.matrix, fitted.rows.matrix)


def test_a_fixed_curve_takes_looks_clusters_and_other_sizes():
    plan = {"truth": TRUTH, "priors": {"fixed": {"half(dose)": 60}}, "studies": 20, "seed": 1}
    study = "y ~ saturate(dose)", DESIGN.assign(site=np.arange(40) % 8)
    assert pw.simulate(*study, success=f"{EFFECT} > 0", cluster="site", **plan).success_rate[0] == 1
    size = pw.sample_size(*study, success=f"{EFFECT} > 1.5", looks=[0.5, 1], **plan)
    assert size["power"].item() >= 0.8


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
