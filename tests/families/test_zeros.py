"""Fits with extra zeros, a formula for the dispersion or a learned df, against quadrature."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference.plan import using
from tests.families.laws import Law
from tests.oracles import LIMIT

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")

LEVELS = np.array([0.03, 0.15, 0.3, 0.5, 0.7, 0.85, 0.97])


def axis(low, high, points=70, spike=None):
    """Nodes, which also crowd around a spike (centre, scale) if there is one."""
    nodes = np.linspace(low, high, points)
    if spike:
        reach = max(5, np.log(0.2 / spike[1]))
        nodes = np.union1d(nodes, spike[0] + spike[1] * np.sinh(np.linspace(-reach, reach, points)))
    return nodes[(nodes >= low) & (nodes <= high)]


def counted(values, counts, **columns):
    return pd.DataFrame({"y": np.array(values, float), "w": counts, **columns})


def half_student(log_x):
    return stats.t(4).logpdf(np.exp(log_x)) + np.log(2) + log_x


def log_gamma(log_x):
    return stats.gamma(2, scale=10).logpdf(np.exp(log_x)) + log_x


ERRORS = np.append(special.ndtri((np.arange(14) + 0.5) / 14), [7.0, -5.0])
# For each: the formula, the family, the data, and for each parameter its prior and its axis.
# Those named without a ~ or a capital have axes of their logarithms.
CASES = {
    # The zeros are extra ones beside a rate of six, or ordinary ones beside the believed low rate.
    "a low rate": (
        "y ~ 1",
        "zero_inflated_poisson",
        counted([0, 1, 2, 4], [30, 2, 2, 1]),
        {
            "Intercept": (pw.Student(-1.75, 0.001, df=1), axis(-3, 2, 200, (-1.75, 0.001))),
            "zero~Intercept": (pw.Normal(0, 3), axis(-14, 5, 200)),
        },
    ),
    # A few zeros too many: the chance of an extra one has a peak, and then is as low as it may be.
    "perhaps no extra zeros": (
        "y ~ 1",
        "zero_inflated_poisson",
        counted([0, 1, 2, 3, 4, 5, 7], [31, 58, 90, 90, 67, 50, 20]),
        {
            "Intercept": (pw.Normal(1, 2), axis(0.9, 1.35)),
            "zero~Intercept": (pw.Normal(0, 3), axis(-15, -1.5, 300)),
        },
    ),
    # A falling rate or a rising chance of an extra zero: either explains the second arm.
    "either part": (
        "y ~ 0 + x + offset(level); zero ~ x",
        "zero_inflated_poisson",
        counted([0, 3, 4, 6, 0, 1, 3], [1, 5, 6, 4, 24, 2, 1], x=[0] * 4 + [1] * 3, level=1.4),
        {
            "x": (pw.Student(-4.1, 0.01, df=1), axis(-6, 1, 60, (-4.1, 0.01))),
            "zero~Intercept": (pw.Normal(-2, 1), axis(-7, 1, 50)),
            "zero~x": (pw.Normal(0, 3), axis(-12, 11, 70)),
        },
    ),
    "zeros or dispersion": (
        "y ~ 1",
        "zero_inflated_negative_binomial",
        counted([0, 1, 2, 4, 6, 9, 15], [40, 1, 3, 6, 5, 3, 1]),
        {
            "Intercept": (pw.Normal(1, 2), axis(-1.5, 3.5)),
            "zero~Intercept": (
                pw.Student(-5, 0.05, df=1),
                np.append(-np.geomspace(99, 14, 9), axis(-13, 2, 160, (-5, 0.05))),
            ),
            "dispersion": (pw.HalfStudent(1, 4), axis(-8, 2, 90)),
        },
    ),
    "all or nothing": (
        "y ~ 1",
        "zero_inflated_binomial",
        counted([0, 1, 3], [20, 2, 1], n=6),
        {
            "Intercept": (pw.Student(-4.7, 0.01, df=1), axis(-7, 2, 200, (-4.7, 0.01))),
            "zero~Intercept": (pw.Normal(0, 3), axis(-14, 5, 200)),
        },
    ),
    "the log series": (
        "y ~ 1",
        "hurdle_negative_binomial",
        counted([0, 1, 2, 3, 5, 12], [9, 14, 5, 2, 2, 1]),
        {
            "Intercept": (pw.Normal(0, 5), axis(-12, 3, 130)),
            "zero~Intercept": (pw.Normal(0, 1), axis(-3, 1, 40)),
            "dispersion": (pw.HalfStudent(1, 4), axis(-7, 6, 130)),
        },
    ),
    "amounts": (
        "y ~ 1; dispersion ~ 1",
        "hurdle_gamma",
        counted([0, 0.6, 1, 1.3, 2], [5, 2, 3, 2, 1]),
        {
            "Intercept": (pw.Student(1.3, 0.01, df=1), axis(-2, 4, 90, (1.3, 0.01))),
            "dispersion~Intercept": (pw.Normal(0, 1), axis(-2.5, 1.8)),
            "zero~Intercept": (pw.Normal(0, 1), axis(-3, 2, 50)),
        },
    ),
    "lognormal": (
        "y ~ 1",
        "lognormal",
        counted(1e9 * np.exp(ERRORS[:14:2]), 1),
        {
            "Intercept": (pw.Student(22.5, 0.01, df=1), axis(16, 26, 200, (22.5, 0.01))),
            "sigma": (pw.HalfStudent(1, 4), axis(-1.5, 2.5, 150)),
        },
    ),
    "overdispersed successes": (
        "y ~ 1",
        "beta_binomial",
        counted([0, 1, 2, 4], [2, 4, 3, 2], n=12),
        {
            "Intercept": (pw.Student(-0.3, 0.01, df=1), axis(-4, 2, 200, (-0.3, 0.01))),
            "dispersion": (pw.HalfStudent(1, 4), axis(-9, 2, 200)),
        },
    ),
    "heavy tails": (
        "y ~ 1",
        "student",
        counted(ERRORS, 1),
        {
            "Intercept": (pw.Student(1.6, 0.01, df=1), axis(-3, 3, 70, (1.6, 0.01))),
            "sigma": (pw.HalfStudent(1, 4), axis(-2, 1.8)),
            "df": (pw.Gamma(2, 0.1), axis(-1.5, 5.2)),
        },
    ),
}


def far_beliefs():
    """At some distance a further predictor can just keep each belief, by a mode of its own."""
    counts = counted([0, 4, 6, 8, 10], [1, 3, 5, 4, 2], n=20)
    zeros = counted([0, 2, 3, 5], [60, 2, 3, 2], n=20)
    for family, further, data, locations in (
        ("gamma", "dispersion", counts[1:], (0.9, 2.6, 3.2)),
        ("beta", "dispersion", counts[1:].assign(y=counts.y / 20, n=1), (-2.4, 0.4, 1.2)),
        ("negative_binomial", "dispersion", counts, (0.5, 3.2, 4.5)),
        ("beta_binomial", "dispersion", counts, (-2.2, 0.3, 1)),
        ("lognormal", "sigma", counts[1:], (1, 2.5, 3)),
        ("zero_inflated_poisson", "zero", zeros, (-1.2, -0.4, 2.2)),
        ("zero_inflated_binomial", "zero", zeros, (-4, -3.3, -0.6)),
    ):
        for loc in locations:
            parameters = {
                "Intercept": (pw.Student(loc, 1e-4, df=1), axis(-7, 7, 900, (loc, 1e-4))),
                f"{further}~Intercept": (pw.Normal(0, 2), axis(-9, 5, 280)),
            }
            rows = (
                data
                if "binomial" in family and "negative" not in family
                else data.drop(columns="n")
            )
            yield f"{family} {loc}", (f"y ~ 1; {further} ~ 1", family, rows, parameters)


FAR = dict(far_beliefs())
QUICK = (
    "zeros or dispersion",
    "amounts",
    "lognormal",
    "heavy tails",
    "zero_inflated_binomial -3.3",
)


def log_prior(prior, nodes):
    if isinstance(prior, pw.Spread):
        return log_gamma(nodes) if isinstance(prior, pw.Gamma) else half_student(nodes)
    return stats.t(getattr(prior, "df", np.inf), prior.loc, prior.scale).logpdf(nodes)


@cache
def quadrature(case, tilt=0.0):
    """Each parameter's quantiles at LEVELS, and the log evidence."""
    _, family, data, parameters = (CASES | FAR)[case]
    axes = [nodes for _, nodes in parameters.values()]
    at = dict(zip(parameters, np.ix_(*axes), strict=True))
    logs = sum(log_prior(prior, at[name]) for name, (prior, _) in parameters.items())
    scale = np.exp(sum(at[name] for name in at if name.startswith(("sigma", "dispersion"))))
    for row in data.to_dict("records"):
        x, further = row.get("x", 0), {"df": at["df"]} if "df" in at else {}
        if "zero~Intercept" in at:
            further["zero"] = at["zero~Intercept"] + x * at.get("zero~x", 0)
        eta = at.get("Intercept", 0) + x * at.get("x", 0) + row.get("level", 0)
        law = Law(family, eta, scale, row.get("n", 1), **further)
        logs = logs + (1 + tilt) * row["w"] * law.log_density(row["y"])
    mass, found = np.exp(logs - logs.max()), {}
    for widths in np.ix_(*map(np.gradient, axes)):
        mass = mass * widths
    for number, (name, (prior, nodes)) in enumerate(parameters.items()):
        own = np.moveaxis(mass, number, 0).reshape(len(nodes), -1).sum(axis=1) / mass.sum()
        assert own[[0, -1]].max() < 2e-3, name
        cuts = np.interp(LEVELS, own.cumsum() - own / 2, nodes)
        found[name] = np.exp(cuts) if isinstance(prior, pw.Spread) else cuts
    return found, logs.max() + np.log(mass.sum())


@cache
def fitted(case):
    formula, family, data, parameters = (CASES | FAR)[case]
    priors = {name: prior for name, (prior, _) in parameters.items()}
    options = {"sigma": priors.pop("sigma", None), "trials": "n" if "n" in data else None}
    options |= {"family": family, "priors": priors, "freq_weights": "w"}
    return pw.fit(formula, data, draws=2500, seed=1, **options)


def worst_miss(fit, known):
    """In standard errors, of the shares of draws below the quantiles."""
    summary, misses = fit.summary(), []
    for name, cuts in known.items():
        shares = (fit.draws[name].reshape(-1, 1) < cuts).mean(axis=0)
        effective = min(*summary.loc[name, ["ess_bulk", "ess_tail"]], fit.draws[name].size)
        misses.append(np.abs(shares - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / effective))
    return np.max(misses)


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in QUICK else pytest.mark.slow) for c in CASES | FAR]
)
def test_planted_modes_get_their_mass(case):
    assert fitted(case).result.posterior.convergence.steps_per_draw <= 32
    assert worst_miss(fitted(case), quadrature(case)[0]) < LIMIT


def test_a_flat_tail_is_crossed_in_a_few_steps():
    with using("collapsed"):
        fit = fitted.__wrapped__("perhaps no extra zeros")
    assert fit.result.posterior.convergence.steps_per_draw <= 2
    assert worst_miss(fit, quadrature("perhaps no extra zeros")[0]) < LIMIT
    assert worst_miss(fit, quadrature("perhaps no extra zeros", 0.5)[0]) > LIMIT


@pytest.mark.parametrize("case", ["amounts", "lognormal"])
def test_a_wrong_target_is_caught(case):
    assert worst_miss(fitted(case), quadrature(case, 0.2)[0]) > LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_evidence_is_the_whole_mass(case):
    found = fitted(case).log_evidence()
    assert abs(found.value - quadrature(case)[1]) < LIMIT * found.mcse + 0.01


@pytest.mark.parametrize(
    "case",
    [
        "zeros or dispersion",
        pytest.param("the log series", marks=pytest.mark.slow),
        "amounts",
        "heavy tails",
    ],
)
def test_a_new_response_has_the_quantiles_of_the_mixture_over_draws(case):
    fit, family = fitted(case), CASES[case][1]
    draws = {name: values.ravel() for name, values in fit.draws.items()}
    further = {"df": np.log(draws["df"])} if "df" in draws else {"zero": draws["zero~Intercept"]}
    law = Law(family, draws["Intercept"], draws.get("dispersion", draws.get("sigma")), **further)
    for prob, level in ((0.95, 0.975), (0.6, 0.8)):
        end = fit.predict(CASES[case][2][:1], prob).iloc[0][f"new_{100 * level:g}%"]
        assert law.cdf(end).mean() > level - 0.004
        assert law.cdf(end - ("negative" in family)).mean() < level + 0.004


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "terms"),
    [
        ("zero_inflated_poisson", "(1 | g); zero ~ x + (1 | g)"),
        ("hurdle_lognormal", "(1 | g); zero ~ (1 | g); sigma ~ s(x)"),
        ("negative_binomial", "1; dispersion ~ (1 | g)"),
        ("hurdle_gamma", "1; zero ~ s(x); dispersion ~ (1 | g)"),
        (pw.families.Student(pw.Gamma(2, 0.1)), "(1 | g)"),
    ],
)
def test_effects_by_level_agree_with_effects_as_columns(family, terms):
    generator, g = np.random.default_rng(0), np.arange(360) % 12
    x, effects = generator.normal(size=360), generator.normal(0, 0.6, (2, 12))[:, g]
    y = generator.gamma(3, np.exp(1 + 0.3 * x + effects[0]) / 3)
    y = generator.poisson(y) if "poisson" in str(family) or "negative" in str(family) else y
    data = {"x": x, "g": g, "y": y * (generator.logistic(size=360) > x + effects[1] - 1)}
    tables = []
    for route in ("dense", "by_level"):
        with using(route):
            tables.append(pw.fit(f"y ~ x + {terms}", data, family=family, seed=1).summary())
    errors = np.hypot(*(table["mcse_mean"] for table in tables))
    assert ((tables[0]["mean"] - tables[1]["mean"]).abs() / errors).max() < LIMIT


def test_a_vague_dispersion_does_not_hold_up_the_chance_of_a_zero():
    """Three amounts leave the dispersion free over decades. The zeros' error must not follow."""
    generator = np.random.default_rng(2)
    data = pd.DataFrame(generator.normal(size=(30, 3)), columns=[*"abc"])
    data["y"] = [1.5, 2.2, 0.9] + [0] * 27
    priors = {"*": pw.LPTN(0.2, 0.3), "Intercept": pw.Normal(0.5, 0.5)}
    fit = pw.fit("y ~ a + b + c; zero ~ a", data, family="hurdle_gamma", priors=priors, seed=1)
    assert fit.result.posterior.convergence.steps_per_draw <= 16
