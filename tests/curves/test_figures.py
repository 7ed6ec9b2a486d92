"""Figures of curves, against the draws worked out by hand."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from benchmarks.market import simulate
from priorwise.cli import main
from tests.curves.market import FORMULA, QUICK, TERM, emax, flat, stock, weekly

pytestmark = pytest.mark.filterwarnings("ignore:The sampler did not converge")

DATA = weekly()
BELIEFS = {
    "at(tv=120) - at(tv=60)": pw.LPTN(10, 1, label="new"),
    "(at(tv=20) - at(tv=40)) / 20": pw.LPTN(-1.5, 0.02, label="old"),
    "at(tv=1.2*tv) - at()": pw.LPTN(2.4, 1),
}


@pytest.fixture(scope="module")
def fit():
    return pw.fit(FORMULA, DATA, priors=BELIEFS, **QUICK)


def lines(axes, label):
    return [line.get_xydata().T for line in axes.lines if line.get_label() == label]


def test_each_curve_is_drawn_with_its_lifts_and_its_carry_over(fit):
    figure, d = fit.plot("curves"), flat(fit)
    tv, lags, radio = figure.axes
    ((x, y),) = lines(tv, "_whole")
    expected = np.median(d[TERM][:, None] * emax(x, d["half(tv)"]), axis=0)
    np.testing.assert_allclose(y, expected, atol=1e-6)
    reached = stock(DATA, np.median(d["decay(tv)"]))
    assert lines(tv, "_reached")[0][0, -1] == pytest.approx(reached.max())
    assert lines(radio, "_reached")[0][0, -1] == pytest.approx(DATA.radio.max())

    (x, y), (_, old) = lines(tv, "_lift")
    assert list(x) == [60, 120]
    assert (y[1] - y[0], old[1] - old[0]) == pytest.approx((10, 30), rel=0.02)
    assert [t.get_text() for t in tv.get_legend().texts] == ["new: agrees", "old: set aside"]
    assert "1 more belief" in figure.get_supxlabel().replace("\n", " ")

    decay, heights = d["decay(tv)"][:, None], [bar.get_height() for bar in lags.patches]
    shares = np.median((1 - decay) * decay ** np.arange(len(heights)), axis=0)
    np.testing.assert_allclose(heights, shares)
    assert 0.98 < sum(heights) < 1.01


def test_in_effects_a_row_stands_at_its_stock_and_the_curve_is_each_draws_own(fit):
    axes, d = fit.plot("effects", "tv").axes[0], flat(fit)
    x, y = next(c for c in axes.collections if c.get_label() == "_rows").get_offsets().T
    np.testing.assert_allclose(x, np.sort(stock(DATA, np.median(d["decay(tv)"]))[0]))
    grid, curve = axes.lines[0].get_xydata().T
    assert np.std(y - np.interp(x, grid, curve)) < 2.5  # the noise's sd is 2
    rise = np.median(d[TERM] * emax([grid[-1]], d["half(tv)"])[:, 0])
    assert curve[-1] - curve[0] == pytest.approx(rise, rel=0.02)


def test_a_lift_goes_on_its_regions_curve_in_the_responses_own_units():
    priors = {"decay(tv)": 0.6, "half(tv)": 50}
    priors["at(tv=120, region='south') - at(tv=60, region='south')"] = pw.Normal(0.2, 0.05)
    fit = pw.fit(f"log(y) ~ region / {TERM}", DATA, priors=priors, **QUICK)
    for scale, undo in ("formula", np.positive), ("response", np.log):
        axes = fit.plot("curves", scale=scale).axes[0]
        ((x, y),), ((grid, south),) = lines(axes, "_lift"), lines(axes, "south")
        assert y[0] == pytest.approx(np.interp(x[0], grid, south), rel=0.001)
        base = fit.predict(DATA.assign(tv=0.0, region="south", week=DATA.week.min()), scale=scale)
        assert np.diff(undo(y + base["mean"].iloc[0])) == pytest.approx(0.2, abs=0.003)


def test_the_command_line_draws_a_fit_that_was_saved_without_rows(fit, tmp_path, capsys):
    fit.save(saved := tmp_path / "mix.pw")
    drawn = [lines(each.plot("curves", "tv").axes[0], "_lift") for each in (fit, pw.load(saved))]
    np.testing.assert_allclose(*drawn)
    call = ["plot", str(saved), "curves"]
    assert main([*call, "radio", "--prob", "0.8", "-o", str(tmp_path / "a.svg")]) == 0
    assert "80% intervals" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert main([*call, "-o", str(tmp_path / "a.doc")]) == 2
    assert main([*call, "region", "-o", str(tmp_path / "b.png")]) == 2
    assert "Choose from tv and radio" in " ".join(capsys.readouterr().err.split())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.svg", "mix.pw"]


def test_a_wrong_option_is_answered_with_those_that_users_can_give(fit):
    with pytest.raises(pw.PriorwiseError, match=r"It takes: variables, scale, prob\."):
        fit.plot("curves", keys="tv")


def test_a_model_without_curves_says_so():
    with pytest.raises(pw.PriorwiseError, match="no adstock"):
        pw.fit("y ~ tv", DATA).plot("curves")


def test_the_shipped_weeks_are_those_of_their_recipe():
    pd.testing.assert_frame_equal(pw.example("marketing"), simulate())
