"""The checks in the printout, the report, figures, saved files and the command line."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.cli import main
from tests.storage.sample import FOLDER
from tests.studies.checked import PANEL, QUICK, believing, words


@pytest.fixture(scope="module")
def unclear():
    return believing(PANEL, 3.5)


def test_a_failed_check_leads_everywhere_and_no_belief_is_blamed(unclear, tmp_path):
    assert list(unclear.conflicts().verdict) == ["unclear"]
    (warning,) = unclear.to_dict()["warnings"]
    assert words(unclear).startswith(f"Failed check: autocorrelation Warning: {warning} Model:")
    for phrase in ("too narrow, by a factor of", "+ ar(week | store)", 'cluster="store"'):
        assert phrase in warning
    assert "mend the model before blaming the belief" in words(unclear)
    unclear.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.index("autocorrelation check failed") < page.index('class="lead"')


def test_a_saved_fit_keeps_what_was_found(unclear, tmp_path):
    unclear.save(tmp_path / "fit.pw")
    loaded = pw.load(tmp_path / "fit.pw")
    pd.testing.assert_frame_equal(loaded.check(), unclear.check())
    assert repr(loaded) == repr(unclear)
    with pytest.raises(pw.PriorwiseError, match="saved without them"):
        loaded.residuals()
    unclear.save(tmp_path / "fit.pw", rows=True)
    loaded = pw.load(tmp_path / "fit.pw")
    pd.testing.assert_series_equal(loaded.residuals(), unclear.residuals())
    assert loaded.plot("residuals", "x").axes


def test_a_file_of_format_1_is_checked_if_it_has_rows():
    assert pw.load(FOLDER / "binary.pw").check().passed.all()
    old = pw.load(FOLDER / "sampled.pw")
    assert "saved before models were checked" in words(old)
    with pytest.raises(pw.PriorwiseError, match="saved without them"):
        old.check()


def test_a_pickle_holds_no_column_that_nothing_uses():
    data = PANEL[1].assign(email=[f"secret{at}" for at in range(750)], cells=[[0]] * 750)
    fit = pw.fit("y ~ x", data, **QUICK)
    content = pickle.dumps(fit)
    assert b"secret" not in content
    pd.testing.assert_frame_equal(pickle.loads(content).check(), fit.check())


def test_figures_show_the_residuals_against_time_a_predictor_or_a_group(unclear):
    labels = [axes.get_xlabel() for axes in unclear.plot("residuals").axes]
    assert labels == ["fitted value", "normal quantile", "week", "store"]
    against_x, by_store = unclear.plot("residuals", ["x", "store"]).axes
    order = np.argsort(PANEL[1].x)
    wanted = np.column_stack([PANEL[1].x, unclear.residuals()])[order]
    np.testing.assert_allclose(against_x.lines[1].get_xydata(), wanted)
    means = unclear.residuals().groupby(PANEL[1].store.to_numpy()).mean().sort_values()
    np.testing.assert_allclose(by_store.lines[2].get_ydata().astype(float), means)
    with pytest.raises(pw.PriorwiseError, match="week"):
        unclear.plot("residuals", "weak")


def test_the_command_line_gives_checks_and_residuals(tmp_path, capsys):
    command = ["fit", "example:investment", "invest ~ value + capital", "--seed", "1"]
    assert main([*command, "--check", "--residuals", str(tmp_path / "out.csv")]) == 0
    text = capsys.readouterr().out
    assert text.startswith("Failed check")
    assert "+ ar(year | firm)" in text
    assert "autocorrelation failed" in " ".join(text.split("\nChecks\n")[1].split())
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["row", "residual"]
    assert list(written.row) == list(range(1, 221))
    assert main([*command, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["checks"]["autocorrelation"]["remedy"] in record["warnings"][0]
