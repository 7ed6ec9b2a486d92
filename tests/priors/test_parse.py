"""Priors from text and from tables."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priorwise import priors as p
from priorwise.errors import PriorwiseError
from priorwise.priors.parse import parse_prior, prior_classes
from priorwise.priors.table import priors_from_table

EVERY = [
    p.Normal(-1e-300, 1e22, label='it\'s "ours"\n 1.0'),
    p.Student(0.1, 1 / 3, 7),
    p.LPTN.from_interval(-0.5, -0.3),
    p.CTN(0, 1, 0.9, per_sigma=True, correct_trace=True),
    p.RobustMixture(0, 1, 0.5, 20),
    p.Beta(11, 32, label="history"),
    p.Mixture([0.3, 0.7], [p.Beta(2, 5).robustify(), p.LPTN(1, 2)], label="both").robustify(0.1),
    p.Flat(label="none"),
    p.Jeffreys(joint=True),
    p.InverseGamma(1, 2),
    p.HalfNormal(1),
    p.HalfCauchy(1),
    p.HalfStudent(1, 3),
    p.NormalGamma(np.array([0, -1]), np.array([[2, 1], [1, 2]]), 1, 2),
    p.UnitInformation(),
    p.GPrior(p.Lomax(1, 2), mean=[1]),
    p.ZellnerSiow(0.5),
    p.HyperG(4),
    p.HyperGN(),
    p.Ridge([1, 2], standardize="length"),
    p.Ridge("cv"),
    p.Ridge(p.Exponential(1), each=True),
    p.Lasso(p.Gamma(1, 1.78, squared=True), standardize=False),
    p.DoublePareto(2, None),
    p.Horseshoe(p.HalfCauchy(0.1), slab=2),
]


@pytest.mark.parametrize("prior", EVERY, ids=lambda prior: type(prior).__name__)
def test_a_priors_repr_reads_back_exactly(prior):
    assert {parse_prior(repr(prior))} == {prior}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  lptn(-.4, 5e-2)\n", p.LPTN(-0.4, 0.05)),
        ("PW.Lptn.From_Interval(0, 1, PROB=0.9)", p.LPTN.from_interval(0, 1, 0.9)),
        ("[Normal(0, 1), priorwise.CTN(+1, 2)]", [p.Normal(0, 1), p.CTN(1, 2)]),
        ("normal(0, 1, per_sigma=TRUE)", p.Normal(0, 1, per_sigma=True)),
        ("beta(11, 32).Robustify(0.3, Beta(1, 1))", p.Beta(11, 32).robustify(0.3, p.Beta(1, 1))),
        ("horseshoe", p.Horseshoe()),
        ("Ridge(cv)", p.Ridge("cv")),
        ("2.5", 2.5),
    ],
)
def test_the_ways_that_people_write_priors(text, expected):
    assert parse_prior(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "True",
        "Normal",
        "Normal(0, 1",
        "Normal(0, 1/2)",
        "Normal(0, 1j)",
        "Normal(0, 1e999)",
        "Normal(*[0, 1])",
        "Normal(**{'loc': 0, 'scale': 1})",
        "Normal(0, scale=1, SCALE=2)",
        "Normal(0, 1).cdf(0)",
        "Normal.from_interval(0)",
        "Normal.from_interval(0, 1, cls=1)",
        "Normal(0, 1, self=1)",
        "Ridge.from_interval(0, 1)",
        "Belief(0, 1)",
        "Ridge().robustify()",
        "\0\ud800",
        "Jeffreys(0x" + "f" * 9000 + ")",
        "(" * 5000,
        "-" * 100_000 + "1",
        "a" + ".a" * 100_000,
        "1" + "+1" * 100_000,
        "[" * 50 + "]" * 50,
        " " * 3_000_000,
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_other_text_is_refused(text):
    with pytest.raises(PriorwiseError):
        parse_prior(text)


def test_text_is_never_run(tmp_path):
    path = tmp_path / "made"
    with pytest.raises(PriorwiseError, match="no prior named 'open'"):
        parse_prior(f"Normal(0, open({str(path)!r}, 'w'))")
    assert not path.exists()


def test_a_misspelt_prior_gets_the_nearest():
    with pytest.raises(PriorwiseError, match="Did you mean 'Horseshoe'"):
        parse_prior("horshoe()")


def _calls(values):
    options = ["", "", "", "label=", "rho=", "mean=", "standardize=", "each=", "wide_scale="]
    arguments = st.lists(st.builds("{}{}".format, st.sampled_from(options), values), max_size=4)
    names = [*sorted(prior_classes()), "LPTN.from_interval", "RobustMixture.from_interval"]
    calls = st.builds("{}({})".format, st.sampled_from(names), arguments.map(", ".join))
    return calls | st.lists(values, max_size=3).map(lambda items: f"[{', '.join(items)}]")


PLAIN = st.sampled_from(["0", "1", "3", "0.9", "-1", "1e308", "5e-324", "None", "True", "'cv'"])


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.text(max_size=30) | _calls(st.recursive(PLAIN, _calls, max_leaves=4)))
def test_any_text_gives_a_prior_or_a_refusal(text):
    with contextlib.suppress(PriorwiseError):
        parsed = parse_prior(text)
        assert parse_prior(repr(parsed)) == parsed


def test_a_table_gives_each_key_its_sources():
    table = pd.DataFrame(
        [
            [" promo", "LPTN(0.1, 0.02)", 2021, None, None, None, None, "x"],
            ["promo", "normal", None, 0.2, 0.05, None, None, None],
            [None, " ", None, None, None, None, None, "a note alone"],
            ["price", None, 2019, None, None, -0.5, -0.3, None],
            ["sd(g)", "HalfNormal(1)", 2020, None, None, None, None, None],
        ],
        columns=[" Key ", "PRIOR", "Source", "loc", "Scale", "Lower", "upper", "Notes"],
    )
    expected = {
        "promo": [p.LPTN(0.1, 0.02, label="2021"), p.Normal(0.2, 0.05)],
        "price": p.LPTN.from_interval(-0.5, -0.3, label="2019"),
        "sd(g)": p.HalfNormal(1),
    }
    assert priors_from_table(table) == expected
    assert priors_from_table(table.convert_dtypes()) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"prior": ["Flat()"]}, "needs a column 'key'"),
        ({"key": [], "prior": []}, "no rows"),
        ({"key": ["a", None], "prior": ["Flat()"] * 2}, "Row 2 .* no key"),
        ({"key": ["a"], "prior": [None]}, "no prior"),
        ({"key": ["a"], "loc": [0], "scale": ["?"]}, "Row 1 .* scale must be"),
        ({"key": ["a"], "loc": [0]}, "scale"),
        ({"key": ["a"], "low": [0]}, "both low and high"),
        ({"key": ["a"], "low": [0], "high": [1], "loc": [0]}, "interval sets loc"),
        ({"key": ["a"], "prior": ["LPTN(0, 1)"], "scale": [2]}, "bare name"),
        ({"key": ["a"], "prior": ["Flat()"], "Per Sigmas": [1]}, "Did you mean 'per_sigma'"),
        ({"key": ["a"], "scale": [1], "SD": [1]}, "mean the same"),
    ],
)
def test_a_faulty_table_is_refused(columns, message):
    with pytest.raises(PriorwiseError, match=message):
        priors_from_table(pd.DataFrame(columns))
