import io
import subprocess
import sys
from dataclasses import replace

import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from matplotlib.text import Text
from scipy import stats

import priorwise as pw
from priorwise.data.files import delimited
from priorwise.storage import saving
from priorwise.studies.densities import smoothed
from tests.storage.sample import table

DATA = table()
ODD = r"_cost $x^$ \frac"


def rendered(figure):
    """All the words in a figure, once it has been drawn."""
    figure.savefig(io.BytesIO(), dpi=30)
    words = (word for text in figure.findobj(Text) for word in text.get_text().split())
    return " ".join(words).replace(r"\$", "$")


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


def marks(axes, label):
    """(x, y) of the rows, the means or the crosses, for each line."""
    return [each.get_offsets().data.T for each in axes.collections if each.get_label() == label]


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def settings(axes):
    return [float(label.split()[0].replace(",", "")) for label in legend(axes)]


def skewed(rows):
    generator = np.random.default_rng(0)
    x, z, noise = generator.normal(size=(3, rows))
    soil = generator.choice(["clay", "loam"], rows)
    return pd.DataFrame({"x": x, "z": np.exp(z), "soil": soil, "y": x * np.exp(z) + noise})


QUICK = {"seed": 1, "draws": 200, "chains": 2}


@pytest.mark.parametrize("response", ["y", "log(y + 5)"])
def test_with_one_variable_the_dots_are_the_data(response):
    axes = pw.fit(f"{response} ~ time + I(time**2)", DATA, **QUICK).plot("effects").axes[0]
    data = DATA.sort_values("time")
    y = data.y if response == "y" else np.log(data.y + 5)
    np.testing.assert_allclose(marks(axes, "_rows")[0], [data.time, y])


def test_beside_other_variables_the_dots_are_partial_residuals_sized_by_weight():
    data = DATA.assign(w=1 + np.arange(80) % 3, k=pd.array(np.arange(80) % 7, "Int64"))
    fit = pw.fit("y ~ x + k", data, var_weights="w", **QUICK)
    axes, data = fit.plot("effects").axes, data.sort_values("x")
    partial = data.y - fit.summary().loc["k", "mean"] * (data.k.astype(float) - 3)
    np.testing.assert_allclose(marks(axes[0], "_rows")[0], [data.x, partial])
    sizes = next(c for c in axes[0].collections if c.get_label() == "_rows").get_sizes()
    np.testing.assert_allclose(sizes / sizes.min(), data.w)
    assert axes[1].get_xlabel() == "k"


def test_a_gross_outlier_is_a_cross_at_the_edge():
    data = DATA.assign(y=DATA.y.where(DATA.index != 3, -999))
    figure = pw.fit("y ~ x", data, priors={"x": pw.Normal(0.5, 0.01)}, **QUICK).plot("effects")
    assert marks(figure.axes[0], "_beyond")[0][0] == data.x[3]
    assert figure.axes[0].get_ylim()[0] > -100
    assert "A cross" in rendered(figure)


def test_trials_frequencies_and_single_rows_give_the_same_observed_shares():
    doses = pd.DataFrame({"dose": [1, 2, 3, 5], "n": [10, 30, 20, 5], "dead": [0, 12, 15, 4]})
    counted = pd.concat(
        [doses.assign(y=1, w=doses.dead), doses.assign(y=0, w=doses.n - doses.dead)]
    )
    single = counted.iloc[np.repeat(np.arange(8), counted.w)]
    for fit in (
        pw.fit("dead ~ dose", doses, family="binomial", trials="n", **QUICK),
        pw.fit("y ~ dose", counted, family="binomial", freq_weights="w", **QUICK),
        pw.fit("y ~ dose", single, family="binomial", **QUICK),
    ):
        (found,) = marks(fit.plot("effects").axes[0], "_means")
        np.testing.assert_allclose(found, [doses.dose, doses.dead / doses.n], atol=1e-9)


def test_means_of_counts_allow_for_exposure_and_lie_on_a_curve_that_fits():
    x = np.exp(np.linspace(-3, 1.3, 240))
    data = pd.DataFrame({"x": x, "days": np.where(x > 1, 500, 100)})
    data["y"] = np.round(data.days * np.exp(2 * x))
    fit = pw.fit("y ~ x + offset(log(days))", data, family="poisson", **QUICK)
    axes = fit.plot("effects").axes[0]
    ((x, y),) = marks(axes, "_means")
    assert (len(x), axes.get_yscale()) == (12, "log")
    np.testing.assert_allclose(y, 100 * np.exp(2 * x), rtol=0.01)


def test_many_rows_are_thinned_but_all_count_in_the_means():
    data = skewed(6000)
    axes = pw.fit("y ~ x", data, **QUICK).plot("effects").axes[0]
    assert sum(each.shape[1] for each in marks(axes, "_rows") + marks(axes, "_beyond")) == 1000
    means = data.sort_values("x").y.to_numpy().reshape(12, -1).mean(axis=1)
    np.testing.assert_allclose(marks(axes, "_means")[0][1], means)
    assert tuple(axes.lines[0].get_xdata()[[0, -1]]) == (data.x.min(), data.x.max())


@pytest.mark.parametrize("rows", [False, True])
def test_an_interaction_is_drawn_at_percentiles_before_and_after_saving(rows, tmp_path):
    data = skewed(3000)
    fit = pw.fit("y ~ x * z", data, **QUICK)
    fit.save(tmp_path / "fit.pw", rows=rows)
    before, after = (each.plot("effects", "x") for each in (fit, pw.load(tmp_path / "fit.pw")))
    quantiles = np.quantile(data.z, [0.1, 0.5, 0.9])
    for axes in (before.axes[0], after.axes[0]):
        np.testing.assert_allclose(settings(axes), quantiles, rtol=0.01)
        slopes = [np.polyfit(*each.get_xydata().T, 1)[0] for each in axes.lines]
        np.testing.assert_allclose(slopes, quantiles, atol=0.06)
    np.testing.assert_equal(marks(after.axes[0], "_means"), marks(before.axes[0], "_means") * rows)
    assert ("saved without its rows" in rendered(after)) != rows


def test_true_and_false_keep_their_names_among_many_rows():
    fit = pw.fit("y ~ x * wet", skewed(1500).eval("wet = z > 1"), **QUICK)
    assert legend(fit.plot("effects", "x").axes[0]) == ["False", "True"]


def test_a_partner_that_is_mostly_zero_still_gets_two_lines():
    data = DATA.assign(z=np.append(np.zeros(75), [1, 2, 3, 4, 5]))
    assert settings(pw.fit("y ~ x * z", data, **QUICK).plot("effects", "x").axes[0]) == [0, 3]


@pytest.mark.parametrize("source", ["file", "dask"])
def test_a_sorted_stream_gives_the_percentiles_and_data_of_all_its_parts(
    source, tmp_path, monkeypatch
):
    data = skewed(8000).sort_values("z")
    if source == "dask":
        stream = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=7, sort=False)
    else:
        monkeypatch.setattr(delimited, "STREAM_BYTES", 1000)
        monkeypatch.setattr(delimited, "PART_CELLS", 3000)
        data.to_csv(stream := tmp_path / "rows.csv", index=False)
    fit = pw.fit("y ~ x * z + soil", stream, **QUICK)
    assert fit.result.model.rows is None
    figure = fit.plot("effects", ["x", "soil"])
    shares = [(data.z < value).mean() for value in settings(figure.axes[0])]
    np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.02)
    clay = (marks(figure.axes[1], "_rows")[0][0] < 0.2).mean()
    assert clay == pytest.approx(0.5, abs=0.05)
    assert "1,000 rows across the stream" in rendered(figure)


@pytest.mark.parametrize("rows", [False, True])
def test_a_file_that_has_no_percentiles_still_gets_lines_among_the_data(
    rows, tmp_path, monkeypatch
):
    """As from release 0.1.0."""
    fit, data = pw.fit("y ~ x * z", skewed(3000), **QUICK), skewed(3000)
    bare = {name: replace(each, quantiles=()) for name, each in saving.extents(fit.result).items()}
    monkeypatch.setattr(saving, "extents", lambda _: bare)
    fit.save(tmp_path / "fit.pw", rows=rows)
    axes = pw.load(tmp_path / "fit.pw").plot("effects", "x").axes[0]
    shares = [(data.z < value).mean() for value in settings(axes)]
    if rows:
        np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.005)
    else:  # only the median is known
        assert 0.1 < shares[0] < 0.49 < shares[1] < 0.51 < shares[2] < 0.9


@pytest.mark.parametrize("mean", [3, 300])
def test_zeros_have_a_bar_of_their_own(mean):
    generator = np.random.default_rng(0)
    y = generator.negative_binomial(1, 1 / (1 + mean), 200) * (np.arange(200) % 3 > 0)
    data = pd.DataFrame({"y": np.append(y, [1, 1, 2, 90]), "w": 2})
    fit = pw.fit("y ~ 1", data, family="poisson", freq_weights="w", **QUICK)
    axes = fit.plot("predictive").axes[0]
    labels, counts = [t.get_text() for t in axes.get_xticklabels()], line(axes, "observed")[1]
    assert (labels[0], counts.sum()) == ("0", 408)
    for label, count in zip(labels, counts, strict=True):
        ends = [float(end or "inf") for end in label.replace("+", "–").replace(",", "").split("–")]
        assert count == 2 * data.y.between(ends[0], ends[-1]).sum()
    assert axes.patches[0].get_y() + axes.patches[0].get_height() < counts[0]


def luminance(colours):
    """WCAG's, plus the 0.05 that its contrast ratio adds."""
    rgb = np.asarray(colours)[..., :3]
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722] + 0.05


CLEAR = {"figure.facecolor": "none", "axes.facecolor": "none", "savefig.transparent": True}


@pytest.mark.parametrize(
    "look", ["default", "dark_background", CLEAR, ["dark_background", CLEAR]], ids=str
)
def test_every_word_and_line_stands_out_from_an_opaque_background(odd, look):
    kinds = ["beliefs", "coefficients", "effects", "predictive", "residuals", "traces"]
    with matplotlib.style.context(look):
        figures = [odd.plot(kind) for kind in (kinds if look == "dark_background" else kinds[1:2])]
        assert (imread(io.BytesIO(figures[0]._repr_png_(20)))[..., 3] == 1).all()
    for figure in figures:  # the style has ended, as it has when a notebook shows the figure
        paper = luminance(figure.get_facecolor())
        assert (paper < 0.1) == ("dark" in str(look))
        words = [text.get_color() for text in figure.findobj(Text) if text.get_text()]
        lines = [each.get_markeredgecolor() for axes in figure.axes for each in axes.lines]
        for colours, least in ((words, 4.5), (lines, 3)):
            ratios = luminance(matplotlib.colors.to_rgba_array(colours)) / paper
            assert np.maximum(ratios, 1 / ratios).min() > least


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
