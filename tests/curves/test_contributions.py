"""Contributions, returns and response curves, against the draws worked out by hand."""

import json

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.cli import main
from priorwise.results.response_curves import response_curves
from tests.curves.market import FORMULA, QUICK, TERM, emax, eta, flat, parts, weekly

pytestmark = pytest.mark.filterwarnings("ignore:The sampler did not converge")

DATA = weekly()


@pytest.fixture(scope="module")
def fit():
    return pw.fit(FORMULA, DATA, **QUICK)


def assert_describes(row, added, spent):
    expected = np.array([added.mean(), *np.quantile(added, [0.025, 0.975])])
    np.testing.assert_allclose(row.filter(like="contribution"), expected)
    np.testing.assert_allclose(row.filter(like="return"), expected / spent)


def test_contributions_add_up_to_the_fitted_total(fit):
    table = fit.contributions()
    assert_describes(table.loc[TERM], parts(fit, DATA)[0].sum(axis=1), DATA.tv.sum())
    assert table["contribution"].sum() == pytest.approx(eta(fit, DATA).sum(axis=1).mean())
    assert table["share"].sum() == pytest.approx(1)
    assert list(table.index[table["return"].isna()]) == ["Intercept", "region"]
    north, row = DATA.region == "north", fit.contributions("region").loc["north", TERM]
    assert_describes(row, parts(fit, DATA)[0][:, north].sum(axis=1), DATA.tv[north].sum())


def test_under_a_logarithm_they_are_amounts_of_the_response():
    fit = pw.fit(FORMULA.replace("y ~", "log(y) ~"), DATA, **QUICK)
    logs = eta(fit, DATA) + flat(fit)["sigma"][:, None] ** 2 / 2
    added = np.sum(np.exp(logs) - np.exp(logs - parts(fit, DATA)[0]), axis=1)
    assert_describes(fit.contributions().loc[TERM], added, DATA.tv.sum())


def test_a_plain_columns_return_is_its_slope():
    fit = pw.fit("y ~ radio", DATA, seed=1)
    assert fit.contributions().loc["radio", "return"] == pytest.approx(fit.draws["radio"].mean())


def test_a_response_curve_is_that_of_steady_spend(fit):
    tv, d = next(response_curves(fit.result, "tv")), flat(fit)
    assert (tv.variable, tv.grid[0], tv.fitted[1]) == ("tv", 0, DATA.tv.max())
    np.testing.assert_allclose(tv.draws, d[TERM][:, None] * emax(tv.grid, d["half(tv)"]), atol=1e-7)


def test_the_command_line_gives_them(tmp_path, capsys):
    DATA.to_csv(data := tmp_path / "weeks.csv", index=False)
    call = ["fit", str(data), f"y ~ {TERM}", "--prior", "decay(tv)=0.6", "--draws", "50"]
    call += ["--seed", "1", "--contributions"]
    assert main([*call, "--json", "--save", str(tmp_path / "f.pw"), "--save-rows"]) == 0
    total = json.loads(capsys.readouterr().out)["contributions"][TERM]["contribution"]
    assert main(call) == 0
    assert f"{total:.0f}" in capsys.readouterr().out.partition("Contributions")[2]
    out = str(tmp_path / "out.csv")
    assert main(["contributions", str(tmp_path / "f.pw"), "--by", "region", "-o", out]) == 0
    assert pd.read_csv(out).groupby("term")["contribution"].sum()[TERM] == pytest.approx(total)


def test_spend_per_head_returns_per_unit_of_spend():
    data = DATA.assign(people=1 + (DATA.region == "north"))
    found = pw.fit("y ~ saturate(tv / people)", data, **QUICK).contributions()
    assert found["units"].iloc[1] == pytest.approx(data.tv.sum())
