"""Formulas against formulaic's own matrices, and what they refuse."""

import contextlib

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from priorwise.data.prepare import prepare
from priorwise.errors import PriorwiseError

random = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "y": random.normal(size=60),
        "x": random.uniform(1, 5, 60),
        "z": random.normal(size=60),
        "n": random.integers(1, 4, 60),
        "flag": random.random(60) < 0.5,
        "a": random.choice(["oak", "elm", "pine"], 60),
        "b": random.choice(["u", "v"], 60),
        "c": pd.Categorical(random.choice(["low", "mid", "high"], 60), ["low", "mid", "high"]),
        "net pay": random.uniform(1, 2, 60),
        "größe": random.normal(size=60),
        "C": random.normal(size=60),
    }
)


def assert_as_formulaic(formula, data=DATA):
    expected = formulaic.model_matrix(formula, data, context={})
    found = prepare(formula, data)
    assert found.design.names == tuple(expected.rhs.columns)
    assert_allclose(found.rows.matrix, expected.rhs.to_numpy(float), atol=1e-10)
    assert_allclose(found.rows.response, expected.lhs.to_numpy(float)[:, 0])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ x + z + n + flag",
        "np.log(x) ~ 0 + a + b",
        "y ~ -1 + x:a + c",
        "y ~ a*b*c - a:b:c",
        "y ~ a:b",
        "y ~ 0 + a:b:c",
        "y ~ x:a:b + a",
        "y ~ a/b/x",
        "y ~ b %in% a",
        "y ~ (x + z + a)**2",
        "y ~ (x + z + a + b)^3 - 1",
        "y ~ I(x**2) + {x*z+1} + log(x) + np.sqrt(x) + I(x>2)",
        "y ~ `net pay` + log(`net pay`):größe + Q('net pay'):x",
        "y ~ C(n) + C(x > 3) + C(flag)",
        "y ~ C(a, contr.treatment('oak')) * C(c, contr.sum)",
        'y ~ C(a, Treatment(reference="pine")) + C(n, contr.poly) + C(c, contr.helmert)',
        "y ~ 0 + C(a, contr.diff) + C(c, contr.SAS) + C(b, levels=['v', 'u'])",
        "y ~ C(a, {'first': [1, -1, 0]})",
        "scale(y) ~ scale(x) + center(log(x)) + standardize(z) + scale(center(z)**2)",
        "y ~ I(x - x.mean()) + I(z / z.std()) + I(x / np.std(x)) + I(x - np.median(x))",
        "y ~ poly(x, 3) + poly(z, degree=2, raw=True):a",
        "y ~ bs(x, df=6) + bs(z, knots=[0], degree=2)",
        "y ~ bs(x, df=5, include_intercept=True)",
        "y ~ 0 + cr(x, df=5)",
        "y ~ 0 + cc(x, df=4)",
        "y ~ cr(x, df=4, constraints='center')",
        "y ~ I((a == 'oak') & (x < 3)) + np.where(z > 0, z, 0) + np.sin(2 * np.pi * x)",
    ],
)
def test_names_and_columns_are_formulaics(formula):
    assert_as_formulaic(formula, DATA.drop(columns="C"))


TERMS = st.recursive(
    st.sampled_from(["x", "z", "a", "b", "c"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("++*:/"), inner),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore::priorwise.PriorwiseWarning")  # of parts without effect
@settings(derandomize=True, deadline=None, max_examples=120)
@given(TERMS, st.sampled_from(["", " - 1", " - a"]))
def test_term_algebra_is_formulaics(terms, ending):
    try:
        assert_as_formulaic(f"y ~ {terms}{ending}")
    except PriorwiseError as error:
        if "crossed with itself" not in str(error):
            raise


def test_caret_is_a_power_with_the_precedence_of_one():
    found = prepare("y ~ I(x^2 + 1) + I((x + 1)^2) + I(-x^2)", DATA)
    assert found.design.names[1:] == ("I(x ^ 2 + 1)", "I((x + 1) ^ 2)", "I(-x ^ 2)")
    x = DATA["x"]
    assert_allclose(found.rows.matrix[:, 1:].T, [x**2 + 1, (x + 1) ** 2, -(x**2)])


def test_columns_may_be_named_like_functions_and_keywords():
    data = DATA.assign(**{"yield": DATA.x, "Sepal.Length": DATA.x, "µg": DATA.x})
    found = prepare("log(yield) ~ C + C(n) + log(Sepal.Length) + sqrt(µg)", data)
    assert found.design.variables == ("C", "n", "Sepal.Length", "µg")
    assert_allclose(found.rows.response, np.log(DATA.x))


def test_dot_is_every_column_without_another_role():
    data = DATA[["y", "x", "z", "n", "a", "b", "net pay"]]
    design = prepare("y ~ . - b + offset(z) + (1 | a)", data, freq_weights="n").design
    assert design.names == ("Intercept", "x", "net pay")


def test_small_integers_are_widened_before_arithmetic():
    data = {"y": [1.0, 2.0], "k": np.array([60000, 2], dtype=np.int32)}
    assert prepare("y ~ I(k * k)", data).rows.matrix[0, 1] == 3.6e9


def test_thousands_of_terms_parse():
    names = [f"x{at}" for at in range(5000)]
    data = pd.DataFrame(random.normal(size=(12, 5001)), columns=["y", *names])
    found = prepare("y ~ " + " + ".join(names), data, reduce=True)
    assert (found.rows.matrix[:, 1:] == data[names].to_numpy()).all()
    assert found.triangle.factor.shape == (12, 5002)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x^3", r"I\(x\*\*3\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ net pay", "backticks: `net pay`"),
        ("y ~ flga", "Did you mean `flag`"),
        ("y ~ x - flga", "no column `flga`"),
        ("y ~ bs(x, df=size)", "write each setting out"),
        ("y ~ bs(x, df=1000000000)", "df must be"),
        ("y ~ scale(x, centre=False)", "center, scale, ddof"),
        ("y ~ x:(1 | a)", "stand alone"),
        ("y ~ " + "(1 | " * 45 + "a" + ")" * 45, "needs an effect and a column"),
        ("y ~ " + "+".join(f"s(x+{k})" for k in range(1001)), "1,000 splines"),
        ("y ~ " + "+".join(f"C(x+{k})" for k in range(340)), "20,000 columns in a formula's fac"),
        ("y ~ x + (z", r"never closed in `\(z`"),
        ("y ~ (x + z]", "Unexpected `]`"),
        ("y ~ bs(x, knots=[None])", "distinct knots"),
        ("b ~ x", 'family="binomial"'),
        ("y ~ x:offset(z)", "stand alone"),
        ("y ~ s(x):a", "fixed basis"),
        ("y ~ log(poly(x, 2))", "inside another"),
        ("y ~ log(z)", r"Row \d+ of `log\(z\)` is nan"),
        ("y ~ I(log(z) > 0)", r"`log\(z\)` is nan"),
        ("y ~ log(a)", "where a number is needed"),
        ("y ~ I(x > 1 & z < 2)", "bracket each"),
        ("y ~ C(a, contr.treatment('ash'))", "elm, oak, pine"),
        ("y ~ factor(n)", r"C\(x\)"),
        ("y ~ y + x", "both sides"),
        ("y + z ~ x", "one response"),
        ("x + z", "one response"),
        ("", "one response"),
        ("y ~", "ends too soon"),
        ("y ~ 0", "no coefficients"),
        ("y ~ I(9**9**9**9)", "inf"),
        ("y ~ I(x * 1e200)", "too large"),
        ("y ~ " + "(" * 99 + "x" + ")" * 99, "brackets"),
        ("y ~ I(" + "-" * 2000 + "x)", "Cannot use"),
        ("y ~ (" + "+".join(f"I(x+{k})" for k in range(40)) + ")**20", "too many terms"),
        ("y ~ " + "x + " * 200_000, "characters"),
        ("y ~ I(__import__('os'))", "not one of the functions"),
        ("y ~ I(x.__class__)", "no column"),
        ("y ~ I((x).__class__)", "only columns"),
        ("y ~ np.load('file')", "not one of the functions"),
        ("y ~ I([v for v in x])", "Cannot use"),
        ("y ~ I('a' * 999999999)", "where a number is needed"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals_name_the_cause(formula, message):
    with pytest.raises(PriorwiseError, match=message):
        prepare(formula, DATA)


def test_a_formula_runs_no_code(tmp_path):
    made = tmp_path / "made"
    for call in (f"open('{made}', 'w')", f"x.to_csv('{made}')", f"C(a, open('{made}', 'w'))"):
        with pytest.raises(PriorwiseError):
            prepare(f"y ~ {call}", DATA)
    assert not made.exists()


PIECES = (
    "x z a n flag 0 1 2 1e400 . + - * / : ** ^ | || ~ ( ) ( ) [ ] { } , = ` ' 'oak' == > & in "
    "None True I( C( s( bs( cr( cc( poly( log( scale( offset( Q( .mean() df= knots= levels= "
    "contr.sum contr.poly( contr.treatment( \\ # é"
)
SETTINGS = "0 1 3 -1 2.5 1e300 None True 'oak' [] [2] [[1]] [None] {} x"
OPENINGS = (
    "s(@, bs(@, cr(@, cc(@, poly(@, scale(@, C(@, clip(@, std(@, Q(@, C(@,levels= I(@== "
    "bs(@,knots= C(@,contr.treatment( C(@,contr.poly( C(@,contr.helmert( C(@,contr.custom("
)
CALLS = st.builds(
    lambda start, column, rest: start.replace("@", column) + rest + ")" * start.count("("),
    st.sampled_from(OPENINGS.split()),
    st.sampled_from(["x", "a", "n", "1", "'t'"]),
    st.lists(st.sampled_from(SETTINGS.split()), max_size=4).map(",".join),
)


@pytest.mark.filterwarnings("error", "ignore::priorwise.PriorwiseWarning")
@settings(derandomize=True, deadline=None, max_examples=600)
@given(st.lists(st.sampled_from(PIECES.split()), max_size=9).map("".join) | st.text() | CALLS)
def test_any_text_gives_finite_columns_or_a_clear_error(text):
    with contextlib.suppress(PriorwiseError):
        assert np.isfinite(prepare(f"y ~ {text}", DATA).rows.matrix).all()


@pytest.mark.parametrize("digits", [-1, 0, 2])
def test_rounding_to_digits_is_numpys(digits):
    x = np.random.default_rng(0).normal(0, 50, 30)
    rows = prepare(f"y ~ round(x, {digits})", {"x": x, "y": x}).rows
    np.testing.assert_array_equal(rows.matrix[:, 1], x.round(digits))
    with pytest.raises(PriorwiseError, match="whole number of digits"):
        prepare(f"y ~ round(x, {digits}.5)", {"x": x, "y": x})
