"""What a report says of a trial: its counts, its effect, its priors and its design."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import priorwise as pw
from priorwise.cli import main
from priorwise.present.page import Image
from priorwise.present.report import images
from priorwise.results.arms import arms_of
from priorwise.results.counts import by_arm, totals

COUNTS = {"family": "binomial", "trials": "n", "seed": 1}
TRIAL = pd.DataFrame({"arm": ["placebo", "drug"], "r": [1, 14], "n": [6, 24]})
GAIN = "mean(arm='drug') - mean(arm='placebo')"
NUMBER = r"(-?[\d.]+)"
MARKUP = "<script>"


@pytest.fixture(autouse=True)
def _undrawn(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("image", "tipping"):
        monkeypatch.setattr(images, name, lambda words, *_: Image(b"", words))


def read(path="page.html"):
    """The page's words, with a bar after each cell."""
    with open(path, encoding="utf-8") as file:  # noqa: PTH123
        body = file.read().partition("<body>")[2]
    assert MARKUP not in body
    return html.unescape(re.sub("<[^>]*>", "", re.sub("</t[dh]>", "|", body)))


def words(fit, **options):
    fit.report("page.html", **options)
    return read()


def numbers(pattern, text):
    return [float(each) for each in re.search(pattern.replace("#", NUMBER), text).groups()]


def test_a_trial_is_counted_in_patients_and_leads_with_its_effect():
    parts = [pw.Beta(11, 32), pw.Beta(1, 1)]
    belief = pw.Mixture([0.8, 0.2], parts, vague=True, label=MARKUP)
    priors = {"at(arm='placebo')": belief, "at(arm='drug')": pw.Beta(1, 1)}
    fit = pw.fit("r ~ 0 + arm", TRIAL, priors=priors, **COUNTS)
    text = words(fit, event=f"{GAIN} > 0.1", threshold=0.9)
    assert "Given 30 patients with 15 events" in text
    assert "placebo|6|1 (16.7%)|drug|24|14 (58.3%)|all|30|15 (50.0%)|" in text
    assert not re.search(r"2 rows|Rows\|", text)

    # Each arm's law is conjugate, and flat log odds are Beta(0, 0).
    generator, size = np.random.default_rng(0), 200_000
    shares = np.array([0.8 * stats.betabinom.pmf(1, 6, 11, 32), 0.2 / 7])
    shares /= shares.sum()
    kept = generator.random(size) < shares[0]
    placebo = np.where(kept, generator.beta(12, 37, size), generator.beta(2, 6, size))
    flat = generator.beta([[14], [1]], [[10], [5]], (2, size))
    default = stats.norm.pdf(np.subtract(*stats.logistic.ppf(flat)), 0, 2.02)  # one event in an arm
    gains = (
        generator.beta(15, 11, size) - placebo,
        generator.choice(np.subtract(*flat), size, p=default / default.sum()),
    )
    lead = r"The difference in risk, drug minus placebo, is # points .*? and # points"
    assert numbers(lead, text) == pytest.approx(100 * np.median(gains, axis=1), abs=1.5)
    assert "odds ratio, drug against placebo|" in text
    assert "difference in risk (95% interval)|probability|" in text  # the sensitivity's

    assert f"Source|{MARKUP}|" in text
    found = numbers(r"Beta\(11, 32\)\|informative\|0.8\|#\|Beta\(1, 1\)\|vague\|0.2\|#", text)
    assert found == pytest.approx(shares, abs=0.02)
    worth = fit.prior_sample_size("at(arm='placebo')")
    assert f"Worth|{worth:.0f} patients, or 43 without its vague part|" in text


def test_the_tipping_point_on_the_weight_matches_the_closed_form():
    belief = pw.Normal(1.4, 0.35).robustify(0.2, pw.Normal(0, 5))
    fit = pw.from_estimates({"gain": 1.0}, se={"gain": 1.4}, priors={"gain": belief}, seed=1)
    loc, variance = np.array([1.4, 0]), np.array([0.35, 5]) ** 2

    def margin(weight):
        shares = [1 - weight, weight] * stats.norm.pdf(1, loc, np.sqrt(variance + 1.4**2))
        precision = 1 / variance + 1.4**-2
        chances = stats.norm.cdf((loc / variance + 1.4**-2) / np.sqrt(precision))
        return shares @ chances / shares.sum() - 0.9

    text = words(fit, event="gain > 0", threshold=0.9)
    (found,) = numbers("crosses 90% where the vague part's weight is #;", text)
    assert found == pytest.approx(optimize.brentq(margin, 0, 1), abs=0.03)
    assert "So the conclusion rests on the beliefs." in text
    assert "times the data's own information" in text
    assert "patient" not in text


def scores(size, gain, seed):
    arm = np.resize(["control", "new"], size)
    noise = np.random.default_rng(seed).normal(size=size // 2)
    return pd.DataFrame({"arm": arm, "y": gain * (arm == "new") + noise.repeat(2) - noise.mean()})


def test_a_history_is_counted_apart_and_tips_on_its_weight():
    history = pw.History(scores(200, 0.5, 2), drift=0, weight=0.5, label=MARKUP)
    fit = pw.fit("y ~ arm", scores(40, 0.5, 1), history=history, sigma=1, seed=1)
    text = words(fit, event="arm[T.new] > 0", threshold=0.99)
    assert "Given 40 patients, and" in text
    assert re.search(rf"this trial\|control\|20\|.*earlier: {MARKUP}\|control\|100\|", text)
    # The variance of the difference is 4 / (40 + 200 × weight).
    lead = (
        r"The difference in y, new against control, is 0.500 \(95% interval # to .*? and 0.500 \(#"
    )
    lows = 0.5 - 1.96 * np.sqrt(4 / np.array([140, 40]))
    assert numbers(lead, text) == pytest.approx(lows, abs=0.001)
    exact = (4 * (stats.norm.ppf(0.99) / 0.5) ** 2 - 40) / 200
    assert numbers("study's weight is about #;", text) == pytest.approx([exact], abs=0.006)
    assert "depend on the default prior" not in text
    assert "is pooled with today's, however far its level drifts" in text

    fit.save("fit.pw")
    text = words(pw.load("fit.pw"))
    assert "The analysis is of 40 patients." in text
    assert "has 200 patients, at a weight of 0.5" in text
    assert "The difference in y, new against control, is 0.500" in text


def test_a_single_arm_has_no_effect_without_its_history():
    today, old = scores(40, 0.5, 1)[1::2], scores(100, 0, 2)[::2]
    history = pw.History(old, drift=pw.Normal(0, 0.1))
    text = words(pw.fit("y ~ arm", today, history=history, sigma=1, seed=1))
    assert "this trial|new|20|" in text
    assert "earlier|control|50|" in text
    assert "Without, it cannot be given: today's rows alone cannot estimate that." in text
    assert "however far its level drifts" not in text


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 9), min_size=4, max_size=4))
def test_counts_do_not_depend_on_the_layout(cells):
    weighted = pd.DataFrame({"treated": [0, 0, 1, 1], "y": [0, 1, 0, 1], "w": cells})
    summed = {"treated": [0, 1], "y": cells[1::2], "n": [sum(cells[:2]), sum(cells[2:])]}
    layouts = [
        (weighted, {"freq_weights": "w"}),
        (weighted.loc[weighted.index.repeat(cells)], {}),
        (summed, {"trials": "n"}),
    ]
    for data, options in layouts:
        result = pw.fit("y ~ treated", data, family="binomial", draws=200, seed=1, **options).result
        assert totals(result) == [{"observations": sum(cells), "events": sum(cells[1::2])}]
        (arms,) = by_arm(result, arms_of(result, None))
        assert arms["treated = 1"] == {"observations": sum(cells[2:]), "events": cells[3]}


def test_survival_counts_events_and_time_at_risk():
    data = pw.example("lung_cancer")
    text = words(pw.fit("Surv(days, died) ~ treatment", data, family="exponential", seed=1))
    assert "The hazard ratio, test against standard, is" in text
    for arm, own in data.groupby("treatment"):
        share = f"{own.died.sum()} ({own.died.mean():.1%})"
        assert f"{arm}|{len(own)}|{share}|{own.days.sum():,}|" in text


def test_arms_that_are_summed_up_count_their_events():
    data = {"arm": ["a", "b"], "k": [30, 18], "years": [100, 110]}
    text = words(pw.fit("k ~ arm + offset(log(years))", data, family="poisson", seed=1))
    assert "The analysis is of 48 events in an exposure of 210." in text
    assert "a|30|100|b|18|110|" in text


def test_other_fits_get_other_words():
    data = scores(40, 0.5, 1).assign(treated=lambda frame: frame.arm == "new")
    fit = pw.fit("y ~ treated", data, priors={"Intercept": pw.Normal(0, 1)}, sigma=1, seed=1)
    text = words(fit)
    assert "40 observations" in text
    assert not re.search("patient|trial|borrowing", text)
    assert "treated = 1|20|" in text
    assert f"Worth|1.0 {MARKUP}|" in words(fit, unit=MARKUP)
    with pytest.raises(pw.PriorwiseError, match="plural noun"):
        words(fit, unit=3)


def test_a_design_reaches_the_report_from_python_and_from_the_command_line(capsys):
    data = scores(40, 0.5, 1)
    data.to_csv("trial.csv", index=False)
    truth, event = {"Intercept": 0.0, "arm[T.new]": [0.0, 0.8]}, "arm[T.new] > 0"
    plan = {"priors": {MARKUP: None}, "success": event, "sigma": 1, "seed": 1, "studies": 200}
    rates = pw.simulate("y ~ arm", data, truth=truth, **plan)
    cut = pw.calibrate("y ~ arm", data, truth=truth | {"arm[T.new]": [0.0]}, **plan)
    size = pw.sample_size("y ~ arm", data, truth=truth | {"arm[T.new]": [0.8]}, **plan)
    fit = pw.fit("y ~ arm", data, sigma=1, seed=1)
    text = words(fit, event=event, threshold=0.975, design=[rates, cut, size])
    error, power = (f"{row.success_rate:.1%} ± {row.mcse:.1%}" for row in rates.itertuples())
    summary = f"{MARKUP}|{error}|{power}|{power}|"
    for cells in (summary, f"|{cut.threshold.iloc[0]:g}|", f"{MARKUP}|{size['size'].iloc[0]}|"):
        assert cells in text
    assert "not those of this analysis" not in text
    text = words(pw.fit("y ~ arm", data[:30], sigma=1), event=event, threshold=0.9, design=rates)
    assert "they are for a size of 40 and another threshold" in text

    model = ["trial.csv", "y ~ arm", "--sigma", "1", "--seed", "1"]
    more = ["--truth", "Intercept=0", "--truth", "arm[T.new]=0,0.8", "--prior", f"{MARKUP}:"]
    assert main(["simulate", *model, *more, "--success", event, "--studies", "200", "--json"]) == 0
    with open("rates.json", "w", encoding="utf-16") as file:  # noqa: PTH123, as PowerShell does
        file.write(capsys.readouterr().out)
    assert main(["fit", *model, "--report", "page.html", "--design", "rates.json"]) == 0
    assert summary in read()
    assert main(["fit", *model, "--design", "rates.json"]) != 0
    assert "--design needs --report" in capsys.readouterr().err
    assert main(["fit", *model, "--report", "rates.json", "--design", "rates.json"]) != 0
    assert "overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("design", [TRIAL, 3, "none.json", "other.json", [TRIAL[:0]], "."])
def test_what_is_no_design_is_refused(design, tmp_path):
    (tmp_path / "other.json").write_text(json.dumps({"rows": [{"priors": "a"}]}))
    with pytest.raises(pw.PriorwiseError, match="design takes tables"):
        words(pw.fit("y ~ arm", scores(10, 0, 1), sigma=1), design=design)
    assert not (tmp_path / "page.html").exists()


@pytest.mark.slow
def test_a_vague_beta_is_not_moved_to_where_no_sampler_can_follow():
    priors = dict.fromkeys(["arm[drug]", "arm[placebo]"], pw.Beta(1, 1))  # no default ties the two
    fit = pw.fit("r ~ 0 + arm", TRIAL, priors=priors, **COUNTS)
    found = fit.tipping_point("arm[drug]", event="arm[drug] > 0", threshold=0.5)
    assert max(map(abs, found.searched)) < 20
    moved = pw.Beta(1, 1).replace(loc=found.value)
    assert stats.beta.sf(0.5, moved.a + 14, moved.b + 10) == pytest.approx(0.5, abs=0.04)


def test_a_design_names_a_vague_part_that_is_left_to_the_fit():
    data, truth = scores(40, 0.5, 1), {"Intercept": 0.0, "arm[T.new]": [0.0]}
    priors = {"robust": {"arm[T.new]": pw.Normal(0.5, 0.2).robustify()}}
    plan = {"priors": priors, "success": "arm[T.new] > 0", "sigma": 1, "seed": 1, "studies": 20}
    rates = pw.simulate("y ~ arm", data, truth=truth, **plan)
    text = words(pw.fit("y ~ arm", data, sigma=1), design=rates)
    assert "[Normal(0.5, 0.2), the default vague part]" in text
    assert "None" not in text
