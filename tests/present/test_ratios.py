"""Beliefs stated as ratios, and estimates shown as ratios by name."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.priors.parse import parse_prior
from priorwise.priors.table import priors_from_table


@pytest.mark.parametrize("kind", [pw.Normal, pw.Student, pw.LPTN, pw.RobustMixture, pw.CTN])
@pytest.mark.parametrize(("on", "link"), [("log", np.log), ("logit", special.logit)])
def test_an_interval_is_stated_on_a_link(kind, on, link):
    found, known = (
        kind.from_interval(0.6, 0.9, 0.8, on=on),
        kind.from_interval(*link([0.6, 0.9]), 0.8),
    )
    assert (found.loc, found.scale) == pytest.approx((known.loc, known.scale))
    assert parse_prior(f"{kind.__name__}.from_interval(0.6, 0.9, 0.8, on={on})") == found
    row = {"key": "x", "prior": kind.__name__, "low": 0.6, "high": 0.9, "prob": 0.8, "on": on}
    assert priors_from_table(pd.DataFrame([row])) == {"x": found}


@pytest.mark.parametrize(
    ("ends", "on", "words"),
    [
        ((-0.5, 0.9), "log", "As a ratio"),
        ((0.6, 1.2), "logit", "As a probability"),
        ((0.6, 0.9), "odds", '"log" for ratios'),
        ((0.9, 0.6), "log", "above 0.9"),
    ],
)
def test_ends_that_the_link_cannot_take(ends, on, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        pw.LPTN.from_interval(*ends, on=on)


def fit(formula, family, **options):
    generator = np.random.default_rng(1)
    x, arm = generator.normal(size=300), np.resize([*"abc"], 300)
    data = pd.DataFrame({"x": x, "arm": arm, "y": generator.poisson(np.exp(0.3 * x))})
    data = data.assign(
        hit=data.y > 0, amount=data.y + 0.5, one=1.0 * (arm == "a"), rest=1.0 * (arm != "a")
    )
    return pw.fit(formula, data, family=family, draws=200, seed=1, **options)


ARMS, ODDS, RATE = ["arm[T.b]", "arm[T.c]"], "odds ratio", "rate ratio"


@pytest.mark.parametrize(
    ("formula", "family", "names"),
    [
        ("hit ~ x", "binomial", {"x": ODDS}),
        ("hit ~ x", pw.families.Binomial("probit"), {}),
        ("hit ~ x", pw.families.Binomial("cloglog"), {}),
        ("y ~ x", "gaussian", {}),
        ("amount ~ x", "gamma", {"x": "ratio of means"}),
        ("y ~ s(x) + arm", "poisson", dict.fromkeys(ARMS, RATE)),
        ("y ~ bs(x, df=4) + C(arm, contr.poly)", "poisson", {}),
        ("y ~ 0 + arm + x", "poisson", {"x": RATE}),
        ("y ~ 0 + one + rest", "poisson", {}),
        ("y ~ arm:x", "poisson", {f"arm[{arm}]:x": RATE for arm in "abc"}),
        ("y ~ x * one", "poisson", {"x": RATE, "one": RATE, "x:one": "ratio of rate ratios"}),
        ("Surv(amount, hit) ~ x + arm", "cox", dict.fromkeys(["x", *ARMS], "hazard ratio")),
        ("Surv(amount, hit) ~ x", "weibull", {"x": "hazard ratio"}),
        ("Surv(amount, hit) ~ x", "lognormal", {"x": "time ratio"}),
        ("y ~ x", "ordinal", {"x": ODDS}),
        ("arm ~ x", "categorical", {"b~x": ODDS, "c~x": ODDS}),
        ("y ~ x; zero ~ one", "zero_inflated_poisson", {"x": RATE, "zero~one": ODDS}),
    ],
)
def test_only_ratios_are_named(formula, family, names):
    fitted = fit(formula, family)
    found, text = fitted.to_dict()["ratios"], " ".join(repr(fitted).split())
    assert {key: each["name"] for key, each in found.items()} == names
    assert all(name in text for name in names.values())
    assert ("95% interval" in text) == bool(names)
    for key, each in found.items():
        assert each["97.5%"] == pytest.approx(np.exp(fitted.summary()["97.5%"][key]))


def test_beliefs_are_shown_as_they_were_stated(tmp_path):
    priors = {
        "x": pw.LPTN.from_interval(1.2, 1.6, on="log"),
        "arm[b] - arm[a]": pw.CTN.from_interval(0.6, 0.9, on="log"),
        "arm[c]": pw.LPTN.from_interval(0.5, 2, on="log"),
    }
    fitted = fit("y ~ 0 + arm + x", "poisson", priors=priors)
    fitted.save(tmp_path / "fit.pw")  # without its rows, a report has no refits to make
    pw.load(tmp_path / "fit.pw").report(tmp_path / "report.html")
    for text in (repr(fitted), (tmp_path / "report.html").read_text()):
        assert "1.39 (1.20 to 1.60)" in text
        assert "0.735 (0.600 to 0.900)" in text
        assert "(0.500 to 2.00)" not in text  # a rate, and no ratio
    first, _, level = fitted.to_dict()["conflicts"]
    assert first["ratio"]["without"]["median"] == pytest.approx(np.exp(first["without_mean"]))
    assert level["ratio"] is None
    assert "ratio" not in fitted.conflicts().columns
