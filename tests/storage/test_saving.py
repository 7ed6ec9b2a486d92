import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import priorwise as pw
from tests.storage.sample import FOLDER, table

DATA = table()
BELIEFS = {"x": pw.LPTN(0.5, 0.1, label="pilot"), "z": [pw.LPTN(3, 0.1), pw.Student(0, 0.2)]}
MODELS = {
    "flat": ("y ~ x * soil + bs(time, df=4)", {}),
    "beliefs": ("y ~ x + z + s(time)", {"priors": BELIEFS, "bounds": {"x": (0, None)}}),
    "groups": ("y ~ x + z + (1 | farm)", {"priors": BELIEFS}),
    "mixture of g": ("y ~ x + z", {"priors": pw.HyperGN()}),
    "tuned ridge": ("y ~ x + z", {"priors": pw.Ridge("cv")}),
    "conjugate": ("y ~ x + z", {"priors": pw.UnitInformation()}),
    "horseshoe": ("y ~ x + z", {"priors": pw.Horseshoe()}),
    "outliers": ("y ~ x + z", {"family": "lptn", "priors": BELIEFS}),
    "probit": ("ok ~ x", {"family": pw.families.Binomial(link="probit"), "event": "yes"}),
    "counts": ("n ~ x + offset(log(time))", {"family": "negative_binomial"}),
}


def fitted(name):
    formula, options = MODELS[name]
    return pw.fit(formula, DATA, seed=1, draws=200, **options)


def rewritten(path, change, source="binary.pw", compression=zipfile.ZIP_STORED):
    """A saved file with sound checksums, after `change` has edited its members."""
    with zipfile.ZipFile(FOLDER / source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def swap(old, new):
    def change(members):
        assert old in members["contents.json"]
        members["contents.json"] = members["contents.json"].replace(old, new)

    return change


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_gives_the_same_answers(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.pw")
    loaded = pickle.loads(pickle.dumps(pw.load(tmp_path / "fit.pw")))
    new = table(20, seed=5).assign(farm=["f1", "unseen"] * 10)
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new), check_exact=True)
    assert repr(loaded) == repr(fit)
    assert loaded.to_dict() == fit.to_dict()
    loaded.save(tmp_path / "again.pw")
    assert (tmp_path / "again.pw").read_bytes() == (tmp_path / "fit.pw").read_bytes()


@pytest.mark.parametrize("priors", [None, {"x": pw.LPTN(0.5, 0.1)}])
def test_a_loaded_average_gives_the_same_answers(priors, tmp_path):
    average = pw.average("y ~ x * soil + z", DATA, priors=priors, seed=1)
    average.save(tmp_path / "average.pw")
    loaded = pw.load(tmp_path / "average.pw")
    pd.testing.assert_frame_equal(loaded.predict(DATA), average.predict(DATA))
    assert loaded.to_dict() == average.to_dict()


def test_a_fresh_process_predicts_and_reports_without_the_data(tmp_path):
    fit = fitted("beliefs")
    fit.save(tmp_path / "fit.pw")
    DATA.drop(columns="y").to_pickle(tmp_path / "new")
    script = (
        "import pandas as pd, priorwise as pw; fit = pw.load('fit.pw'); fit.report('page.html');"
        "fit.predict(pd.read_pickle('new')).to_pickle('found')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "found"), fit.predict(DATA))
    assert "set aside" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["sampled", "exact", "binary", "average"])
def test_files_of_format_1_stay_readable(name):
    content = json.loads((FOLDER / "expected.json").read_text())
    loaded, expected = pw.load(FOLDER / f"{name}.pw"), content["expected"][name]
    found = loaded.predict(pd.DataFrame(content["data"]))["mean"]
    np.testing.assert_allclose(found, expected["means"], rtol=1e-6)
    verdicts = [each["verdict"] for each in loaded.to_dict().get("conflicts", ())]
    assert verdicts == expected["verdicts"]
    assert all(verdict in repr(loaded) for verdict in verdicts)


@pytest.mark.parametrize("name", ["flat", "outliers", "groups"])
@pytest.mark.parametrize("rows", [False, True])
def test_rows_travel_only_when_asked_for(name, rows, tmp_path):
    fitted(name).save(tmp_path / "fit.pw", **({"rows": True} if rows else {}))
    content = (tmp_path / "fit.pw").read_bytes()
    found = [
        value.tobytes() in content or str(value).encode() in content for value in DATA.y.values
    ]
    assert set(found) == {rows}
    assert b"priorwise." not in content


@pytest.mark.parametrize("name", ["outliers", "groups"])
def test_what_needs_the_rows_says_so(name, tmp_path):
    priors = {"x": pw.LPTN(0.5, 0.1), "z": pw.Normal(0, 1)}
    formula, options = MODELS[name]
    fit = pw.fit(formula, DATA, seed=1, draws=200, **options | {"priors": priors})
    fit.save(tmp_path / "fit.pw")
    loaded = pw.load(tmp_path / "fit.pw")
    for ask in (
        loaded.loo,
        loaded.log_evidence,
        loaded.to_arviz,
        lambda: loaded.sensitivity("x"),
        lambda: loaded.tipping_point("x", event="x > 0"),
        lambda: loaded.prior_sample_size("x"),
        lambda: loaded.plot("predictive"),
        lambda: loaded.save(tmp_path / "again.pw", rows=True),
    ):
        with pytest.raises(pw.PriorwiseError, match="saved without them"):
            ask()
    assert repr(loaded.as_prior("x")) == repr(fit.as_prior("x"))
    loaded.report(tmp_path / "page.html")
    assert "saved without its rows" in (tmp_path / "page.html").read_text(encoding="utf-8")
    fit.save(tmp_path / "fit.pw", rows=True)
    assert pw.load(tmp_path / "fit.pw").loo(refit=0).elpd == fit.loo(refit=0).elpd


def test_a_gaussian_fit_is_refitted_from_its_triangle(tmp_path):
    fit = fitted("beliefs")
    fit.save(tmp_path / "fit.pw")
    tables = [each.sensitivity("x", values=[0, 1]) for each in (fit, pw.load(tmp_path / "fit.pw"))]
    np.testing.assert_allclose(tables[0]["mean"], tables[1]["mean"], atol=0.01)


def test_a_prior_of_ones_own_is_refused_and_the_old_file_survives(tmp_path):
    class Mine(pw.Normal):
        pass

    (tmp_path / "fit.pw").write_text("old")
    with pytest.raises(pw.PriorwiseError, match="Mine is not part of priorwise"):
        pw.fit("y ~ x", DATA, priors={"x": Mine(0, 1)}).save(tmp_path / "fit.pw")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def _npy(array, **options):
    buffer = io.BytesIO()
    np.save(buffer, array, **options)
    return buffer.getvalue()


_HUGE = _npy(np.zeros(1)).replace(b"(1,), }" + 12 * b" ", b"(1000000000000,), }")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (swap(b'"format":1', b'"format":2'), "newer priorwise: it has format 2"),
        (swap(b'"prior LPTN"', b'"builtins.print"'), "newer priorwise.*builtins.print"),
        (swap(b'"tilt"', b'"warp"'), "newer priorwise.*warp"),
        (swap(b"ok ~ x + z", b"ok ~ x + I(open('made', 'w'))"), "damaged"),
        (swap(b"ok ~ x + z", b"ok ~ z + x"), "do not match"),
        (lambda members: members.update({"0.npy": _npy(np.zeros((2, 2)))}), "do not match"),
        (lambda members: members.update({"0.npy": _npy(np.array([print]))}), "not hold numbers"),
        (lambda members: members.update({"0.npy": _HUGE}), "not of the size"),
        (lambda members: members.update({"contents.json": b"[" * 100_000}), "damaged"),
        (lambda members: members.pop("1.npy"), "damaged"),
        (lambda members: members.pop("contents.json"), "not a saved fit"),
    ],
)
def test_an_unsound_file_is_refused_with_its_reason(change, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.load(rewritten(tmp_path / "fit.pw", change))
    assert not (tmp_path / "made").exists()


def test_a_file_from_before_a_field_was_added_loads(tmp_path):
    loaded = pw.load(rewritten(tmp_path / "fit.pw", swap(b'"tilt":0.0,', b"")))
    assert repr(loaded) == repr(pw.load(FOLDER / "binary.pw"))


def test_other_files_are_refused(tmp_path):
    DATA.to_csv(tmp_path / "data.csv")
    packed = rewritten(tmp_path / "packed.pw", dict.keys, compression=zipfile.ZIP_DEFLATED)
    cases = {
        packed: "compressed",
        tmp_path / "data.csv": "not a saved",
        tmp_path: "no file",
        3: "path",
    }
    for path, message in cases.items():
        with pytest.raises(pw.PriorwiseError, match=message):
            pw.load(path)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(share=st.floats(0, 0.9999), cut=st.booleans())
def test_damage_never_changes_an_answer(tmp_path_factory, share, cut):
    content = bytearray((FOLDER / "binary.pw").read_bytes())
    place, path = int(share * len(content)), tmp_path_factory.getbasetemp() / "damaged.pw"
    content[place] ^= 0x10
    path.write_bytes(content[:place] if cut else content)
    try:
        loaded = pw.load(path)
    except pw.PriorwiseError:
        return
    assert not cut
    assert loaded.predict(DATA).equals(pw.load(FOLDER / "binary.pw").predict(DATA))
