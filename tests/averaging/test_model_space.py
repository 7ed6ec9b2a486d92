"""Which models an average has, and their prior."""

import numpy as np
import pytest
from scipy import special

import priorwise as pw
from tests.averaging.problems import assert_within_error, sampled, soil_table, table


def test_whole_terms_move_together_and_respect_hierarchy():
    soils = soil_table()
    found = pw.average("y ~ soil * x0", soils, model_prior="uniform")
    assert len(found.models()) == 5
    assert found.prior_inclusion.to_dict() == pytest.approx(
        {"soil": 0.6, "x0": 0.6, "soil:x0": 0.2}
    )
    assert "0.200" in repr(found)
    for model in found.models().query("size > 0").itertuples():
        fit = pw.fit("y ~ " + "+".join(model.terms), soils, priors=pw.ZellnerSiow())
        null = pw.fit("y ~ 1", soils).result.posterior.exact.log_evidence
        evidence = fit.result.posterior.exact.log_evidence
        assert model.log_bayes_factor == pytest.approx(evidence - null, abs=1e-6)
    drawn = sampled("y ~ soil * x0", soils, model_prior="uniform")
    assert_within_error(drawn, found.inclusion)
    np.testing.assert_allclose(drawn.prior_inclusion, found.prior_inclusion, atol=0.03)


def test_only_free_terms_count_in_the_model_prior():
    soils = soil_table()
    found = pw.average("y ~ x1 + soil + x0", soils, include="x0")
    assert found.prior_inclusion.to_dict() == pytest.approx({"x1": 0.5, "soil": 0.5, "x0": 1})
    models = found.models()
    prior = special.softmax(models["log_probability"] - models["log_bayes_factor"])
    np.testing.assert_allclose(prior, np.where(models["size"] == 2, 1 / 6, 1 / 3))
    everything = pw.average("y ~ x1 + soil + x0", soils).models()
    shared = models.merge(everything, on="terms")
    np.testing.assert_allclose(
        shared["log_bayes_factor_x"], shared["log_bayes_factor_y"], atol=1e-8
    )
    assert_within_error(sampled("y ~ x1 + soil + x0", soils, include="x0"), found.inclusion)
    assert (pw.average("y ~ soil * x0", soils, include=["soil:x0"]).inclusion == 1).all()


def test_models_too_large_for_the_rows_are_excluded_and_that_is_said():
    formula, data = table(12, 60, [5])
    found = pw.average(formula, data, draws=400, seed=1)
    assert found.models(None)["size"].max() <= 10
    assert found.inclusion.idxmax() == "x0"
    assert found.prior_inclusion.iloc[0] == pytest.approx(5 / 60)
    assert "more than 10 columns" in repr(found)


def test_collinear_models_are_excluded_and_named():
    _, data = table(30, 2, [1, 0.5])
    data = data.assign(total=data["x0"] + data["x1"], same=7.0)
    found = pw.average("y ~ x0 + x1 + total + same", data)
    assert len(found.models()) == 7
    assert "total and same" in repr(found)
    assert not found.summary().loc["same"].any()
    assert_within_error(sampled("y ~ x0 + x1 + total + same", data), found.inclusion)
