import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import priorwise as pw
from priorwise.studies.densities import smoothed
from tests.storage.sample import table

DATA = table()
ODD = r"_cost $x^$ \frac"


def rendered(figure):
    """All the words in a figure, once it has been drawn."""
    figure.savefig(io.BytesIO(), dpi=30)
    return " ".join(text.get_text() for text in figure.findobj(Text)).replace(r"\$", "$")


def line(axes, label):
    return next(each for each in axes.lines if each.get_label().startswith(label)).get_xydata().T


@pytest.fixture(scope="module")
def odd():
    data = DATA.rename(columns={"x": ODD}).replace({"clay": "$a^$"})
    priors = {ODD: pw.Normal(0.5, 0.1, label="$5_$")}
    return pw.fit(f"y ~ `{ODD}` * soil", data, priors=priors, sigma=1, seed=1, draws=100)


@pytest.mark.parametrize("kind", ["beliefs", "coefficients", "effects", "traces", "sensitivity"])
def test_names_stay_text(odd, kind):
    assert "$x^$" in rendered(odd.plot(kind, *[ODD] * (kind == "sensitivity")))


def test_the_three_curves_are_the_normal_laws_that_theory_gives():
    fit = pw.fit("y ~ 1", DATA, priors={"Intercept": pw.Normal(2, 0.1)}, sigma=1)
    axes, mean, precision = fit.plot().axes[0], DATA.y.mean(), len(DATA)
    laws = {
        "belief": (2, 0.1),
        "data alone": (mean, precision**-0.5),
        "posterior": ((200 + precision * mean) / (100 + precision), (100 + precision) ** -0.5),
    }
    for label, (centre, sd) in laws.items():
        x, height = line(axes, label)
        np.testing.assert_allclose(height, np.exp(-0.5 * ((x - centre) / sd) ** 2), atol=0.01)


def test_a_far_conflict_breaks_the_axis():
    fit = pw.fit("y ~ x", DATA, priors={"x": pw.LPTN(500, 0.1)}, seed=1, draws=200)
    near, far = (axes.get_xlim() for axes in fit.plot().axes[:2])
    assert -1 < near[0] < 0.5 < near[1] < 2
    assert 499 < far[0] < 500 < far[1] < 501


def test_a_spike_and_a_wide_mode_both_keep_their_shape():
    generator = np.random.default_rng(0)
    found = smoothed(np.append(generator.normal(0, 1, 3000), generator.normal(5, 1e-3, 1000)))
    expected = [0.75 * stats.norm.pdf(0), 0.25 * stats.norm.pdf(0, scale=1e-3)]
    np.testing.assert_allclose(np.interp([0, 5], found.x, found.height), expected, rtol=0.15)


def test_a_density_stops_at_a_bound():
    found = smoothed(np.abs(np.random.default_rng(0).normal(size=4000)), 0)
    assert found.x[0] == 0
    assert found.height[0] == pytest.approx(2 * stats.norm.pdf(0), rel=0.1)


def test_effects_follow_the_variable_through_all_its_terms():
    days = pd.date_range("2020-01-01", periods=len(DATA))
    data = DATA.assign(day=days, grade=np.arange(len(DATA)) % 3)
    fit = pw.fit("y ~ time + I(time**2) + x + C(grade) + I(day > '2020-02-01')", data, seed=1)
    x, middle = fit.plot("effects", "time").axes[0].lines[0].get_xydata().T
    typical = {name: data[name].sort_values().iloc[40] for name in ("x", "grade", "day")}
    expected = fit.predict(pd.DataFrame({"time": x, **typical}))["mean"]
    np.testing.assert_allclose(middle, expected, atol=0.03)
    assert (x[0], x[-1]) == (DATA.time.min(), DATA.time.max())
    assert len(fit.plot("effects", "grade").axes[0].get_xticks()) == 3


def test_the_predictive_check_counts_weighted_rows_and_finds_a_missed_curve():
    x = np.linspace(-2, 2, 100)
    fit = pw.fit("y ~ x", pd.DataFrame({"x": x, "y": x**2 + x, "w": 2}), freq_weights="w", seed=1)
    overall, by_fit = fit.plot("predictive").axes
    assert line(overall, "observed")[1].sum() == 200
    tops = np.array([bar.get_y() + bar.get_height() for bar in by_fit.patches])
    assert (line(by_fit, "observed")[1] > tops)[[0, -1]].all()


def test_group_effects_are_drawn_in_order():
    fit = pw.fit("y ~ x + (1 | farm)", DATA, seed=1, draws=200)
    labels = [
        each.get_text() for each in fit.plot("coefficients", group="farm").axes[0].get_yticklabels()
    ]
    means = [fit.draws[label].mean() for label in labels]
    assert len(means) == 6
    assert means == sorted(means, reverse=True)
    assert "Group effects are zero" in rendered(fit.plot("effects"))


def test_an_average_shows_its_inclusion_probabilities():
    average = pw.average("y ~ x + z + soil", DATA, seed=1)
    bars = [bar.get_width() for bar in pw.plot(average).axes[0].patches]
    assert bars == sorted(average.inclusion, reverse=True)
    assert "soil[T.sand]" in rendered(average.plot("coefficients"))


def test_simulated_studies_get_a_line_for_each_prior_and_a_row_for_each_other_truth():
    truth = pd.DataFrame({"Intercept": [0, 0, 0, 1, 1, 1], "x": [0, 0.2, 0.5] * 2, "sigma": 1})
    priors = {"none": None, ODD: {"x": pw.Normal(0.5, 0.2)}}
    found = pw.simulate("y ~ x", DATA, truth=truth, priors=priors, success="x > 0", studies=20)
    figure = pw.plot(found)
    assert len(figure.axes) == 6
    assert ODD in rendered(figure)
    expected = found.query("priors == 'none' and Intercept == 1")["success_rate"]
    np.testing.assert_array_equal(line(figure.axes[3], "none")[1], expected)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.plot("forest"), "The kinds are"),
        (lambda fit: fit.plot("traces", colour="red"), "no option 'colour'"),
        (lambda fit: fit.plot("traces", []), "1 to"),
        (lambda fit: fit.plot("effects", "y"), "Choose from"),
        (lambda fit: fit.plot("beliefs", "Intercept"), "no belief"),
        (lambda fit: fit.plot("sensitivity"), "key"),
        (lambda fit: fit.plot("coefficients", group="farm"), "no group term"),
        (lambda fit: pw.plot(fit.summary()), "none of those"),
    ],
)
def test_mistakes_are_named(odd, ask, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        ask(odd)


def test_pyplot_and_the_settings_are_left_alone():
    script = (
        "import sys, matplotlib, priorwise as pw;"
        "before = [*dict.items(matplotlib.rcParams)];"
        "pw.fit('poverty ~ urban', pw.example('poverty')).plot()._repr_png_();"
        "assert 'matplotlib.pyplot' not in sys.modules;"
        "assert before == [*dict.items(matplotlib.rcParams)]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
