"""Correlated group terms: their names and keys, and defaults that ignore how they are written."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.families import resolve
from priorwise.model.build import build_model
from priorwise.model.existence import check_existence
from priorwise.numerics.compiler import kernel
from priorwise.structures.effect_factors import fill_factor, pull_back

_RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(_RANDOM.normal(size=(60, 3)), columns=["x", "z", "y"]).assign(
    g=np.arange(60) // 6, f=_RANDOM.choice(list("abcd"), 60), h=_RANDOM.choice(list("uv"), 60)
)


def model_of(terms, data=DATA, **options):
    prepared = prepare(f"y ~ x + {terms}", data, reduce=True)
    return build_model(prepared, resolve("gaussian"), **options)


def log_prior_of_rows(model, covariance_of_rows):
    """The prior's density, on a measure that no linear change of the effects alters."""
    own = model.groups[0].covariance
    size, columns = own.size, np.array([each.value for each in model.rows.groups]).T
    lengths = np.linalg.norm(columns, axis=0)
    root = np.linalg.lstsq(columns / lengths, covariance_of_rows)[0] / lengths[:, None]
    free = model.unconstrain(np.append(1, own.values_for(root)))
    assert np.allclose(
        *(m @ m.T for m in (columns @ own.root(model.constrain(free)), covariance_of_rows)),
        atol=1e-6,
    )
    steps, (i, j) = 1e-5 * np.eye(len(free))[1:], np.tril_indices(size)
    ends = [
        np.linalg.solve(root, own.root(model.constrain(free + step))) for step in (steps, -steps)
    ]
    change = (ends[0] @ ends[0].mT - ends[1] @ ends[1].mT)[:, i, j]
    priors = zip(model.hyperparameters[1:], free[1:], strict=True)
    return sum(s.prior.log_density(at) for s, at in priors) - np.linalg.slogdet(change)[1]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(["x", "x + z", "f", "x + f + h", "x * h", "x + I(x**2)", "x * z"]),
    st.floats(-30, 30),
    st.sampled_from([1e-4, -1, 250]),
    st.permutations("abcd"),
    st.booleans(),
)
def test_defaults_ignore_origins_units_and_reference_levels(slopes, origin, unit, labels, full):
    other = DATA.assign(
        x=(DATA.x - origin) * unit,
        z=DATA.z + origin,
        f=DATA.f.map(dict(zip("abcd", labels, strict=True))),
        h=DATA.h.map({"u": "w", "v": "v"}),
    )
    first = model_of(f"({slopes} | g)")
    second = model_of(f"({'0 + ' * (full and 'f' in slopes)}{slopes} | g)", other)
    columns = np.array([each.value for each in first.rows.groups]).T
    root = columns @ np.random.default_rng(1).normal(size=(len(first.groups),) * 2)
    assert log_prior_of_rows(second, root) == pytest.approx(
        log_prior_of_rows(first, root), abs=1e-3
    )


@pytest.mark.parametrize(
    "slopes", ["x + z", "x + f + z", "x + I(x**2) + I(x**3) + z", "x + z + x:z", "x + np.exp(z)"]
)
def test_defaults_ignore_the_order_of_the_slopes(slopes):
    data = DATA.assign(z=DATA.z + 2 * DATA.x + 1, x=DATA.x / 2 + 1)
    first = model_of(f"({slopes} | g)", data)
    second = model_of(f"({' + '.join(slopes.split(' + ')[::-1])} | g)", data)
    columns = np.array([each.value for each in first.rows.groups]).T
    root = np.linalg.qr(columns)[0] @ np.random.default_rng(1).normal(size=(len(first.groups),) * 2)
    assert log_prior_of_rows(second, root) == pytest.approx(
        log_prior_of_rows(first, root), abs=1e-3
    )


def test_stated_priors_are_on_the_terms_as_written():
    far = DATA.assign(x=100 + DATA.x)
    values = np.array([1, 0.7, 0.2, 0.4, 0.5, -0.3, 0.1])
    for key, at in (("sd(g)", 0), ("sd(x | g)", 1), ("sd(z | g)", 2), ("cor(g)", 3)):
        model = model_of("(x + z | g)", far, priors={key: 0.5})
        assert model.hyperparameters[1 + at].prior == 0.5
        assert model.groups[0].covariance.reported(values)[at] == pytest.approx(values[1 + at])


def test_a_prior_on_a_slopes_sd_leaves_the_rest_free_of_its_origin():
    priors = {"sd(x | g)": pw.HalfNormal(1)}
    models = [model_of("(x | g)", DATA.assign(x=DATA.x + at), priors=priors) for at in (0, 50)]
    root = np.column_stack([np.ones(60), DATA.x]) @ [[1, 0], [0.3, 0.5]]
    assert np.ptp([log_prior_of_rows(model, root) for model in models]) < 1e-4


@kernel
def _factor_and_gradient(sets, values, lower, slopes, out):
    fill_factor(sets, values, lower)
    pull_back(sets, values, lower, slopes, out)


def test_compiled_factors_and_their_gradients():
    model = model_of("(f + x | g)", priors={"sd(f[T.c] | g)": 1})
    own, generator = model.groups[0].covariance, np.random.default_rng(2)
    free, slopes = generator.normal(0, 0.7, 16), np.tril(generator.normal(size=(5, 5)))
    lower, gradient = np.zeros((5, 5)), np.zeros(15)
    _factor_and_gradient(own.sets, free[1:], lower, slopes, gradient)

    def factor(at):
        return np.linalg.solve(own.basis, own.root(model.constrain(at)))

    steps = 1e-6 * np.eye(16)[1:]
    change = np.sum((factor(free + steps) - factor(free - steps)) * slopes, axis=(1, 2)) / 2e-6
    assert lower == pytest.approx(factor(free))
    assert gradient == pytest.approx(change, abs=1e-6)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("(x | g)", ["sd(g)", "sd(x | g)", "cor(Intercept, x | g)"]),
        ("(0 + h | g)", ["sd(h[u] | g)", "sd(h[v] | g)", "cor(h[u], h[v] | g)"]),
        ("(h || g)", ["sd(g)", "sd(h[T.v] | g)"]),
        ("(0 + h || g) + (1 | g)", ["sd(h[u] | g)", "sd(h[v] | g)", "sd(g)"]),
        ("(x | g) + (1 + x | g)", ["sd(g)", "sd(x | g)", "cor(Intercept, x | g)"]),
        ("(1 | g) + (1 | h) + (x | g)", ["sd(h)", "sd(g)", "sd(x | g)", "cor(Intercept, x | g)"]),
        ("(x | g) + (x + z || g)", ["sd(g)", "sd(x | g)", "cor(Intercept, x | g)", "sd(z | g)"]),
        ("(0 + x + z | h)", ["sd(x | h)", "sd(z | h)", "cor(x, z | h)"]),
        ("z; sigma ~ (x | h)", ["sd(sigma~h)", "sd(sigma~x | h)", "cor(sigma~Intercept, x | h)"]),
    ],
)
def test_names(terms, names):
    assert [scale.name for scale in model_of(terms).hyperparameters[1:]] == names


@pytest.mark.parametrize(
    ("terms", "priors", "message"),
    [
        ("(z | g) + (x | g)", None, "Two group terms correlate the effect of the intercept"),
        ("(x + I(2 * x) | g)", None, r"x, I\(2 \* x\) in `g` cannot be told apart"),
        ("(f * h * x | g)", None, "at most 12 correlated effects"),
        ("(" + " + ".join(f"x{n}" for n in range(5000)) + " | g)", None, "at most 12 correlated"),
        ("(s(x) | g)", None, "cannot be a smooth"),
        ("(x | g)", {"cor(g)": pw.HalfNormal(1)}, "known number or LKJ"),
        ("(x | g)", {"cor(g)": 1}, "above -1 and below 1"),
        ("(x | g)", {"sd(g)": pw.LKJ(2)}, "one prior for a spread"),
        ("(x || g)", {"cor(g)": pw.LKJ(2)}, "Nothing in the model is named"),
        ("(x + z | g)", {"cor(g)": -0.6}, "between -0.5 and 1"),
        ("(x + z | g)", {"cor(x, z | g)": 0.2}, r"apart from cor\(g\)"),
    ],
    ids=range(11),
)
def test_refusals(terms, priors, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        model_of(terms, priors=priors)


@pytest.mark.parametrize("bar", ["|", "||"])
def test_two_rows_and_two_effects_in_each_group_leave_sigma_no_posterior(bar):
    data = DATA.assign(g=np.arange(60) // 2)
    with pytest.raises(pw.NoPosteriorError, match="2 effects"):
        check_existence(model_of(f"(x {bar} g)", data))
    check_existence(model_of(f"(x {bar} g)", data, sigma=pw.HalfNormal(1)))


@pytest.mark.parametrize(
    ("terms", "noted"),
    [
        ("(year || g)", True),
        ("(1 | g) + (0 + year | g)", True),
        ("x; sigma ~ (year || g)", True),
        ("(year | g)", False),
        ("(0 + year | g)", False),
        ("(x + h || g)", False),
    ],
)
def test_a_far_origin_is_noted_where_the_answer_rests_on_it(terms, noted):
    notes = prepare(f"y ~ {terms}", DATA.assign(year=2000 + DATA.x)).notes
    assert any("rests on that origin" in note for note in notes) == noted
