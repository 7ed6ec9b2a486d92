"""Answers crossed with kinds of model, keys and arguments."""

from inspect import signature

import numpy as np
import pytest

import priorwise as pw
from priorwise.present.page import Image
from priorwise.present.report import images
from priorwise.studies import curve, robustness
from tests.storage.sample import table

DATA = table().assign(sales=lambda frame: np.exp(frame.y), price=lambda frame: np.exp(frame.x))


@pytest.mark.parametrize("key", ["ok", ("ok",), "*"])
def test_a_belief_is_found_by_the_key_that_gave_it(key):
    fit = pw.fit("z ~ ok", DATA, priors={key: pw.Normal(0, 0.5)}, sigma=1, seed=1)
    assert fit.prior_sample_size(key) == fit.prior_sample_size("ok[T.yes]")
    assert fit.sensitivity(key, "location").equals(fit.sensitivity("ok[T.yes]", "loc"))
    assert np.isfinite(fit.tipping_point(key, event="ok[T.yes] > 0"))


def test_a_key_with_several_beliefs_names_them():
    fit = pw.fit("y ~ soil", DATA, priors={"soil": pw.Normal(0, 1)}, sigma=1, seed=1)
    with pytest.raises(pw.PriorwiseError, match=r"covers .*T\.loam.*T\.sand.* Name one"):
        fit.sensitivity("soil")


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("log", ["log", "np.log", "log2", "log10"])
@pytest.mark.parametrize("unit", [1, 1000])
def test_a_ratio_undoes_a_logged_response(log, unit, average):
    fit = pw.fit(f"{log}(sales) ~ {log}(price)", DATA.assign(sales=DATA.sales * unit), seed=1)
    found = fit.contrast({"price": 1.05}, {"price": 1}, "ratio", average=average)
    assert found["mean"].iloc[0] == pytest.approx((1.05 ** fit.draws[f"{log}(price)"]).mean())


def test_a_ratio_to_a_baseline_near_zero_has_no_moments():
    fit = pw.fit("y ~ 0 + x + z", DATA, seed=1)
    found = fit.contrast({"x": 1, "z": 0}, {"x": [0, 0], "z": [1, 0]}, "ratio")
    assert found[["mean", "sd"]].isna().all(axis=None)
    assert found["median"].isna().tolist() == [False, True]


def test_arguments_of_the_wrong_type_are_refused():
    fit = pw.fit("y ~ x", DATA, priors=pw.HyperG(), seed=1)
    for call in (fit.summary, fit.shrinkage, fit.save, fit.report):
        with pytest.raises(pw.PriorwiseError):
            call([0.9])


@pytest.mark.parametrize(("limit", "refits"), [(np.inf, 8), (0, 2)])
def test_a_large_fit_gets_few_refits_and_the_page_says_so(limit, refits, tmp_path, monkeypatch):
    fit = pw.fit("n ~ x + z", DATA, family="poisson", priors=pw.LPTN(0.2, 0.2), seed=1)
    draws, solve = [], curve.solve
    monkeypatch.setattr(curve, "solve", lambda *given: draws.append(given[1]) or solve(*given))
    monkeypatch.setattr(images, "image", lambda words, *_: Image(b"", words))
    monkeypatch.setattr(robustness, "CHEAP", 0)
    monkeypatch.setattr(robustness, "DEAR", 0)
    monkeypatch.setattr(robustness, "VERY_DEAR", limit)
    fit.report(tmp_path / "page.html", event="x < 9")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert draws == [250] * refits
    assert "the probability stays above 97.5%" in text
    assert "only two other centres" in text
    assert ("covers 1 of 2" in text) == (refits == 2)


@pytest.mark.parametrize(
    ("formula", "family"), [("n ~ x", "poisson"), ("y ~ x + (1 | farm)", "gaussian")]
)
def test_a_fit_saved_without_rows_predicts_and_reports(formula, family, tmp_path):
    fit = pw.fit(formula, DATA, family=family, priors=pw.LPTN(3, 0.1), draws=250, seed=1)
    fit.save(tmp_path / "fit.pw")
    loaded = pw.load(tmp_path / "fit.pw")
    assert loaded.conflicts().equals(fit.conflicts())
    assert loaded.predict(DATA).equals(fit.predict(DATA))
    with pytest.raises(pw.PriorwiseError, match="pointwise=False"):
        loaded.to_arviz()
    loaded.report(tmp_path / "page.html")
    assert "set aside" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("wrong", [pw.Normal(4, 0.02), pw.LPTN(4, 0.02)])
def test_a_correct_belief_is_not_blamed_for_one_that_overrides_the_data(wrong):
    priors = {"x": pw.LPTN(0.5, 0.1), "x - z": wrong}
    fit = pw.fit("y ~ x + z", DATA, priors=priors, sigma=1, seed=1)
    forced = isinstance(wrong, pw.Normal)
    assert (fit.conflicts()["verdict"][0] == "agrees") != forced
    assert ("includes the pull on x - z" in " ".join(str(fit).split())) == forced


def test_prior_predictive_takes_the_arguments_of_fit():
    expected = [each for each in signature(pw.fit).parameters.values() if each.name != "chains"]
    assert list(signature(pw.prior_predictive).parameters.values()) == expected


def test_prior_predictive_refuses_a_history():
    with pytest.raises(pw.PriorwiseError, match="A history is data"):
        pw.prior_predictive("y ~ x", DATA, history=pw.History(DATA))
