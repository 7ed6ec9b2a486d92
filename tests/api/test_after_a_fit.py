"""R², updates and tables, in the library and from the command line."""

import io
import json
import pickle
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import priorwise as pw
from priorwise.cli import main
from priorwise.data.source import FrameSource


@pytest.fixture
def data():
    generator = np.random.default_rng(4)
    x, z = generator.normal(size=(2, 200))
    y, count = 3 + x / 2 + z / 3 + generator.normal(size=200) / 2, generator.poisson(np.exp(x / 2))
    columns = {"y": y, "count": count, "w": 1 + np.arange(200) % 3, "g": [*"abcd"] * 50}
    return pd.DataFrame({"x": x, "z": z, **columns})


def reloaded(fit, folder, rows=True):
    fit.save(folder / "fit.pw", rows=rows)
    return pw.load(folder / "fit.pw")


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.summary(), other.summary())


def test_r2_is_the_explained_share_in_each_draw(data):
    fit = pw.fit("y ~ x + g", data, seed=1)
    explained = fit.predict_draws(data).var(axis=1, ddof=1)
    known = explained / (explained + fit.draws["sigma"].ravel() ** 2)
    expected = [known.mean(), *np.quantile(known, [0.05, 0.95])]
    np.testing.assert_allclose(fit.r2(0.9)[["mean", "5%", "95%"]], expected)


@pytest.mark.parametrize("right", ["x + g", "0 + x + g"])
@pytest.mark.parametrize("weights", ["freq_weights", "var_weights"])
def test_r2_needs_no_rows_in_a_gaussian_fit(data, right, weights, tmp_path, monkeypatch):
    options = {"seed": 1, weights: "w"}
    result = pw.fit(f"y ~ {right}", data, **options).result
    by_rows = pw.Fit(replace(result, prepared=replace(result.prepared, triangle=None))).r2()
    known = smf.wls("y ~ x + g", data, weights=data.w).fit().rsquared
    assert by_rows["mean"] == pytest.approx(known, abs=0.015)
    monkeypatch.setattr(FrameSource, "is_large", lambda *_: True)
    streamed = pw.fit(f"y ~ {right}", data, **options)
    if (right, weights) == ("0 + x + g", "var_weights"):
        with pytest.raises(pw.PriorwiseError, match="streamed"):
            streamed.r2()
    else:
        pd.testing.assert_series_equal(reloaded(streamed, tmp_path, False).r2(), by_rows)


@pytest.mark.parametrize(
    ("change", "formula"),
    [
        (". ~ . + z", "y ~ 0 + g + x + z"),
        ("~ . - x", "y ~ 0 + g"),
        ("log(.) ~ .", "log(y) ~ 0 + g + x"),
        (". ~ . + I(z * 0.5); sigma ~ z", "y ~ 0 + g + x + I(z * 0.5); sigma ~ z"),
        ("y ~ z", "y ~ z"),
    ],
)
def test_a_dot_is_that_side_of_the_old_formula(data, change, formula):
    found = pw.fit("y ~ 0 + g + x", data, freq_weights="w", seed=3).update(change)
    assert found.result.design.formula == formula
    assert_same(found, pw.fit(formula, data, freq_weights="w", seed=3))


def test_an_update_keeps_every_other_option_also_after_saving(data, tmp_path):
    priors = {"x": [pw.Normal(0.2, 1), pw.Normal(0, 2)], ("z", "w"): pw.Ridge(2.0)}
    options = {"priors": priors, "sigma": 0.2, "var_weights": "w", "seed": 2}
    data["g"] = pd.Categorical(data.g, [*"dcba"])
    fit = pw.fit("log(y) ~ x + z + w + g", data, **options)
    known = pw.fit("log(y) ~ x + z + w + g + x:g", data, **options)
    twice = reloaded(reloaded(fit, tmp_path), tmp_path)
    for each in (fit, twice, pickle.loads(pickle.dumps(fit))):
        assert_same(each.update(". ~ . + x:g"), known)
    with pytest.raises(pw.PriorwiseError, match=r"`count` is not among.*data="):
        twice.update(". ~ . + count")
    with pytest.raises(pw.PriorwiseError, match=r"saved without.*data="):
        reloaded(fit, tmp_path, False).update(sigma=1)
    assert_same(reloaded(fit, tmp_path, False).update(". ~ . + x:g", data), known)
    with pytest.raises(pw.PriorwiseError, match="Did you mean 'priors'"):
        fit.update(prior=None)


def test_an_update_never_uses_rows_that_changed_since(data, tmp_path):
    data.to_csv(path := tmp_path / "data.csv", index=False)
    fits = [pw.fit("y ~ x + g", source, seed=1) for source in (data, path)]
    data["added"] = data.z
    assert "added" in fits[0].update(". ~ . + added").draws
    data.loc[0, "y"] = 50
    data.to_csv(path, index=False)
    for fit in fits:
        with pytest.warns(pw.PriorwiseWarning, match="rows as they were"):
            assert_same(fit.update(), fit)
        with pytest.raises(pw.PriorwiseError, match="have changed"):
            fit.update(". ~ . + z")


def test_an_update_keeps_its_reference_level_and_what_its_dot_meant(data):
    data = data[["y", "x", "g"]].astype({"g": "category"})
    dotted, plain = (pw.fit(formula, data, seed=1) for formula in ("y ~ .", "y ~ g"))
    assert_same(dotted.update(), dotted)
    data["fitted"] = plain.predict(data)["mean"] + data.y
    with pytest.warns(pw.PriorwiseWarning, match="rows as they were"):
        assert_same(dotted.update(), dotted)
    data["g"] = data.g.cat.reorder_categories([*"dcba"])
    with pytest.warns(pw.PriorwiseWarning, match="rows as they were"):
        assert_same(plain.update(), plain)


def test_a_copy_holds_no_other_column_and_says_which_rows_it_lacks(data, tmp_path):
    data = data.assign(name="Confidential", z=data.z.mask(data.index < 9))
    with pytest.warns(pw.PriorwiseWarning, match="Dropped 9"):
        fit = pw.fit("y ~ x + z", data, seed=1)
    assert b"Confidential" not in pickle.dumps(fit)
    assert fit.update(". ~ . - z").result.prepared.count == 200
    with pytest.warns(pw.PriorwiseWarning, match="only its 191 complete rows"):
        reloaded(fit, tmp_path).update(". ~ . - z")


def test_an_update_never_uses_a_history_that_changed_since(data, tmp_path):
    (old := data[100:].copy()).to_csv(path := tmp_path / "old.csv", index=False)
    held, filed = (
        pw.fit("y ~ x", data[:100], history=pw.History(s, 0), seed=1) for s in (old, path)
    )
    assert_same(filed.update(), filed)
    old.loc[:, "y"] += 5 * old.x
    old.to_csv(path, index=False)
    assert_same(held.update(), held)
    for fit in (filed, pickle.loads(pickle.dumps(filed))):
        with pytest.raises(pw.PriorwiseError, match="history="):
            fit.update()


def test_another_family_loses_the_formulas_that_the_old_one_implied(data):
    fit = pw.fit("count ~ x", data, family="zero_inflated_poisson", seed=1)
    assert_same(fit.update(family="poisson"), pw.fit("count ~ x", data, family="poisson", seed=1))
    fit = pw.fit("y ~ x", data, family="student", priors={"df": pw.Gamma(2, 0.1)}, seed=1)
    assert fit.update(family="gaussian", priors=None).result.design.formula == "y ~ x"


def test_a_history_is_kept_or_asked_for(data, tmp_path):
    fit = pw.fit("y ~ x", data[:100], history=pw.History(data[100:], drift=0), seed=1)
    assert_same(fit.update(), fit)
    for copy in (reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        with pytest.raises(pw.PriorwiseError, match="history="):
            copy.update()
        assert_same(copy.update(history=None), pw.fit("y ~ x", data[:100], seed=1))


def test_estimates_can_be_updated(tmp_path):
    given = {"estimates": {"a": 1.0}, "se": {"a": 0.5}, "seed": 1}
    fit, priors = reloaded(pw.from_estimates(**given), tmp_path, False), {"a": pw.Normal(0, 0.5)}
    assert_same(fit.update(priors=priors), pw.from_estimates(**given, priors=priors))
    with pytest.raises(pw.PriorwiseError, match="from estimates"):
        fit.update("y ~ x")


class Cells(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.texts = []
        self.feed(text)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_table_has_every_kind_of_fit_and_escapes_its_text(data):
    odd = "[<b>&_%$|\\input{x}~^#\x1b"
    fits = {
        odd: pw.fit("y ~ x", data, priors={"x": pw.Normal(0.5, 1)}, seed=1),
        "average": pw.average("y ~ x + z", data, seed=1),
        3: pw.from_estimates({"x": -0.25, "*new": 2.0}, se={"x": 0.1, "*new": 1.0}),
    }
    lines = pw.table(fits).splitlines()
    row = next(at for at, line in enumerate(lines) if line.startswith("x "))
    means = [fit.summary()["mean"]["x"] for fit in fits.values()]
    assert [*map(float, lines[row].split()[1:])] == pytest.approx(means, abs=0.006)
    assert lines[row + 1].endswith("(-0.446, -0.054)")
    assert any(line.startswith("Belief on x") for line in lines)
    assert "\x1b" not in lines[0]
    assert odd[:-1] + r"\x1b" in Cells(pw.table(fits, "html")).texts
    markdown = pw.table(fits, "markdown")
    assert r"| \[&lt;b&gt;&amp;\_%\$\|\\input{x}\~^#\\x1b |" in markdown
    latex = pw.table(fits, "latex")
    assert r"{[}\textless{}b\textgreater{}\&\_\%\$\textbar{}\textbackslash{}input\{x\}" in latex
    assert "\n{*}new &" in latex
    for arguments in (({},), ([*fits.values()],), (fits, "pdf")):
        with pytest.raises(pw.PriorwiseError):
            pw.table(*arguments)


def test_it_all_works_from_the_command_line(data, tmp_path, monkeypatch, capsys):
    def run(*tokens):
        assert main(tokens) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    def read(*tokens):
        return pd.read_csv(io.StringIO(run(*tokens)))

    monkeypatch.chdir(tmp_path)
    for name, rows in {"all": data, "few": data[:3], "more": data.assign(x=data.x + 1)}.items():
        rows.to_csv(f"{name}.csv", index=False)
    options = ["--seed=1", "--sigma=0.2", "--prior=x=Normal(0, 1)", "--save=a.pw", "--save-rows"]
    run("fit", "all.csv", "log(y) ~ x * g", *options)
    fit = pw.load("a.pw")
    found = read("slopes", "a.pw", "x", "--by=g", "--elasticity").set_index("g")
    np.testing.assert_allclose(found["mean"], fit.slopes("x", "g", True)["mean"])
    found = read("contrast", "a.pw", "more.csv", "all.csv", "--by=g").set_index("g")
    np.testing.assert_allclose(found["mean"], fit.slopes("x", "g")["mean"])
    found = read("draws", "a.pw", "few.csv", "--kind=new", "--scale=response").set_index("draw")
    np.testing.assert_allclose(found, fit.predict_draws("few.csv", "new", scale="response"))
    found = read("predict", "a.pw", "few.csv", "--scale=response")
    np.testing.assert_allclose(found["mean"], fit.predict(data[:3], scale="response")["mean"])
    assert read("r2", "a.pw")["mean"].item() == pytest.approx(fit.r2()["mean"])
    changes = [". ~ . + z", "--data=all.csv", "--without=sigma", "--draws=500", "--save=b.pw"]
    found = json.loads(run("update", "a.pw", *changes, "--json"))
    known = fit.update(". ~ . + z", "all.csv", sigma=None, draws=500)
    assert (found["summary"], len(found["conflicts"])) == (known.to_dict()["summary"], 1)
    printed = run("table", "a.pw", "With z=b.pw", "--format=latex")
    assert printed == pw.table({"a": fit, "With z": known}, "latex") + "\n"
