"""What `average` takes and gives: weights, predictions, refusals and the command."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.cli import main
from tests.averaging.problems import table


def test_variance_weights_reach_the_coefficients_and_the_predictions():
    formula, data = table(20, 2, [0.5])
    data["w"] = np.linspace(0.2, 5, 20)
    found = pw.average(formula, data, var_weights="w", include=["x0", "x1"], seed=1)
    fitted = pw.fit(formula, data, var_weights="w", priors=pw.ZellnerSiow())
    np.testing.assert_allclose(
        found.summary().iloc[:, :5], fitted.summary().iloc[:3, :5], atol=2e-3
    )
    pd.testing.assert_frame_equal(found.predict(data), fitted.predict(data), atol=0.15, rtol=0)


def test_a_frequency_of_three_is_three_copies():
    formula, data = table(12, 3, [0.5])
    weighted = pw.average(formula, data.assign(w=3), freq_weights="w").summary()
    copied = pw.average(formula, pd.concat([data] * 3)).summary()
    columns = ["mean", "sd", "inclusion"]
    np.testing.assert_allclose(weighted[columns], copied[columns], rtol=1e-7)


def test_a_formula_without_an_intercept_is_not_centred():
    _, data = table(20, 2, [0.3])
    found = pw.average("y ~ 0 + x0 + x1", data, include=["x0", "x1"]).summary()
    fitted = pw.fit("y ~ 0 + x0 + x1", data, priors=pw.ZellnerSiow()).summary()
    np.testing.assert_allclose(found.iloc[:, :5], fitted.iloc[:2, :5], atol=1e-3)


def test_predictions_keep_rows_and_do_not_depend_on_each_other():
    formula, data = table(30, 3, [1])
    found = pickle.loads(pickle.dumps(pw.average(formula + " + offset(x2)", data)))
    new = data.drop(columns="y").head(4).assign(x1=[0, np.nan, 1, 2])
    together = found.predict(new)
    assert list(together) == list(pw.fit(formula, data).predict(new))
    assert together["mean"].isna().tolist() == [False, True, False, False]
    pd.testing.assert_frame_equal(found.predict(new[2:3]), together[2:3])
    assert found.predict(data, intervals=False)["mean"].mean() == pytest.approx(data["y"].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"x0": pw.CTN(0, 1)}}, "LPTN"),
        ({"priors": {"x0": pw.Flat()}}, "proper belief"),
        ({"priors": {"x0 - x1": pw.Normal(0, 1)}}, "one candidate"),
        ({"priors": {"x0": [pw.Normal(0, 1), pw.Normal(1, 1)]}}, "Pool"),
        ({"priors": {"x9": pw.Normal(0, 1)}}, "x9"),
        ({"prior": pw.Flat()}, "ZellnerSiow"),
        ({"prior": pw.GPrior(mean=1)}, "centred on zero"),
        ({"family": "student"}, "gaussian, binomial or poisson"),
        ({"model_prior": 1.0}, "between 0 and 1"),
        ({"include": ["x7"]}, "x0, x1 and x2"),
        ({"inclde": "x0"}, "Did you mean 'include'"),
        ({"formula": "y ~ s(x0) + x1"}, "smooths"),
        ({"formula": "y ~ 1"}, "no terms"),
        ({"formula": "I(3 * x0) ~ x0 + x1"}, "exactly"),
        ({"formula": "I(3 * x0) ~ x0 + x1", "priors": {"x0": pw.LPTN(0, 1)}}, "exactly"),
        ({"formula": "I(0 * x0 + 4) ~ x1"}, "does not vary"),
        ({"formula": "y ~ x0 + I(2 * x0)", "include": ["x0", "I(2*x0)"]}, "collinear"),
    ],
)
def test_bad_input_names_the_cause(options, message):
    formula, data = table(20, 3)
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.average(**{"formula": formula, "data": data, **options})


def test_the_command_prints_text_and_json(tmp_path, capsys):
    formula, data = table(30, 3, [1])
    data.to_csv(tmp_path / "data.csv", index=False)
    command = ["average", str(tmp_path / "data.csv"), formula, "--prior", "HyperG()"]
    assert main([*command, "--model-prior", "0.2", "--include", "x1", "--json"]) == 0
    wanted = pw.average(formula, data, prior=pw.HyperG(), model_prior=0.2, include="x1").inclusion
    assert json.loads(capsys.readouterr().out)["inclusion"] == pytest.approx(wanted.to_dict())
    assert main([*command, "--prior", "x0=LPTN(1, 0.2)", "--seed", "1"]) == 0
    assert "LPTN(1, 0.2) on x0" in capsys.readouterr().out
    assert main([*command, "--prior", "x0=CTN(1, 0.2)"]) == 2
