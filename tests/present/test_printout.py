"""What `print(fit)` and a notebook show."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import priorwise as pw
from priorwise.present.document import Facts, Paragraph, Section, Table
from priorwise.present.terminal import as_text
from priorwise.present.words import beside, number, plus_minus


def width(text):
    lines = text.split("\n")
    return max(sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) for line in lines)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (number(0.00004), "0.0000400"),
        (number(-1.234e-9), "-1.23e-09"),
        (number(0.9996), "1.00"),
        (number(123456.7), "123457"),
        (number(np.inf), "inf"),
        (beside(2001.2345, 0.02), "2001.235"),
        (plus_minus(-0.73531, 0.0789), "-0.735 ± 0.079"),
        (plus_minus(-1e-17, 1.0), "0.0 ± 1.0"),
        (plus_minus(4.7e7, 1.2e7), "4.70e+07 ± 1.2e+07"),
        (plus_minus(3e-9, 1e-9), "3.00e-09 ± 1.0e-09"),
    ],
)
def test_numbers_keep_their_significant_digits(text, expected):
    assert text == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("a 価\x1b\n\u202e-", max_size=8), st.integers(1, 60))
def test_any_text_stays_harmless_and_within_100_columns(piece, times):
    text = piece * times
    table = Table(("", "mean"), [(text, "1.0"), ("x", "2.0")])
    shown = as_text([Section(text, [Paragraph(text), Facts([(text, text), ("x", text)]), table])])
    assert width(shown) <= 100
    assert shown.replace("\n", "").isprintable()


def test_the_printout_states_the_resolved_model():
    data = pw.example("election").assign(tv=lambda d: np.where(d.news_days > 3, "often", "seldom"))
    data.loc[:2, "age"] = np.nan
    options = {"family": "binomial", "event": "Clinton", "priors": {"age": pw.LPTN(0, 0.01)}}
    with pytest.warns(pw.PriorwiseWarning):
        text = " ".join(str(pw.fit("vote ~ age + tv", data, seed=5, **options)).split())
    for phrase in ("logit", "Clinton", "941", "often for tv", "seed 5", "LPTN(0, 0.01)", "default"):
        assert phrase in text


def test_the_floor_under_sigma_is_printed():
    fit = pw.fit("loss ~ air_flow", pw.example("stackloss"), family="lptn", seed=1)
    assert "(default)" in str(fit)
    assert f"above {fit.result.model.hyperparameters[0].floor:.3g}" in str(fit)


def test_users_text_stays_text():
    name, label = "long " * 40 + "name", "<script>\x1b[2J"
    data = pw.example().rename(columns={"urban": name})
    fit = pw.fit(f"poverty ~ `{name}`", data, priors=pw.Normal(1, 0.01, label=label), seed=1)
    assert width(str(fit)) <= 100
    assert "\x1b" not in str(fit) + fit._repr_html_()
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()


def test_a_wide_model_prints_a_few_screens_with_its_largest_effects():
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(400, 150))).add_prefix("x")
    formula = "y ~ " + " + ".join(data)
    data["y"] = 5 * data.x149 + generator.normal(size=400)
    text = str(pw.fit(formula, data, seed=1, draws=100))
    assert text.count("\n") < 80
    assert "\n  x149 " in text
    assert "(151 coefficients in all)" in " ".join(text.split())
    assert "111 more parameters" in text


def test_a_long_factor_does_not_crowd_a_slope_out_of_the_table():
    generator, state = np.random.default_rng(0), np.arange(300) % 50
    x, noise = generator.normal(size=(2, 300))
    data = pd.DataFrame({"state": state, "x": x, "y": state + noise})
    text = str(pw.fit("y ~ x + C(state)", data, seed=1, draws=100))
    assert "\n  x " in text.split("Estimates")[1]
