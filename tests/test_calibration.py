"""Every family with every proper prior, and with groups, smooths and bounds, is calibrated.

A few cases run with the other tests. `pytest -m slow tests/test_calibration.py` runs them all, and
CALIBRATION_EFFORT=10 makes that ten times as long and about three times as keen.
"""

import os
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.inference.solve import solve
from tests.calibration import Case, calibrate, p_value

FALSE_ALARM = 0.01  # the chance that right samplers fail the slow tests, or the quick ones
REPEATS = round(60 * float(os.environ.get("CALIBRATION_EFFORT", 1)))
WITH_SIGMA = ("gaussian", "student", "laplace", "lptn")
FAMILIES = (*WITH_SIGMA, "binomial", "poisson", "negative_binomial", "gamma", "beta")
WITH_ZEROS = (
    *(f"zero_inflated_{name}" for name in ("poisson", "negative_binomial", "binomial")),
    *(f"hurdle_{name}" for name in ("poisson", "negative_binomial", "gamma", "lognormal")),
)
SLOPES, SPREAD, BELIEF = "y ~ x0 + x1 + x2", pw.HalfNormal(0.7), pw.LPTN(0.2, 0.3)

PRIORS = {
    "normal": pw.Normal(0.2, 0.4),
    "student": pw.Student(0.2, 0.3, df=3),
    "lptn": pw.LPTN(0.2, 0.2, rho=0.8),
    "mixture": pw.RobustMixture(0.2, 0.08),
    "rivals": {"*": BELIEF, "x0": [pw.LPTN(-0.3, 0.05), pw.LPTN(0.4, 0.05)], "x1 + x2": BELIEF},
    "ridge": pw.Ridge(),
    "lasso": pw.Lasso(),
    "double pareto": pw.DoublePareto(rate=None),
    "horseshoe": pw.Horseshoe(),
    "slab": pw.Horseshoe(slab=1),
}
PRIORS_IN_SIGMA = {
    "per sigma": pw.LPTN(0.2, 0.3, per_sigma=True),
    "normal gamma": pw.NormalGamma([0.5, 0, 0.2, -0.2], np.eye(4) + 0.5, 6, 4),
    "g": pw.GPrior(),
    "zellner siow": pw.ZellnerSiow(),
    "hyper g": pw.HyperG(),
    "hyper g/n": pw.HyperGN(),
}


def correlated(factor, prefix=""):
    spreads = dict.fromkeys([f"sd({prefix}{factor})", f"sd({prefix}x0 | {factor})"], SPREAD)
    return spreads | {f"cor({prefix}{factor})": pw.LKJ(1.5)}


# The formula's further terms, their priors, the bounds, and the rows.
STRUCTURES = {
    "few levels": ("(1 | few)", {"sd(few)": SPREAD}, None, 20),
    "many levels": ("(1 | many)", {"sd(many)": SPREAD}, None, 90),
    "crossed": ("(1 | many) + (1 | other)", {"sd(many)": SPREAD, "sd(other)": SPREAD}, None, 90),
    "group slopes": (
        "(1 | few) + (0 + x0 | many)",
        {"sd(few)": SPREAD, "sd(x0 | many)": SPREAD},
        None,
        90,
    ),
    "correlated": ("(x0 | many)", correlated("many"), None, 135),
    "few correlated": ("(x0 | few)", correlated("few"), None, 30),
    "smooth": ("s(t)", {"sd(s(t))": SPREAD}, None, 30),
    "bounds": ("x1 + x2", {}, {"x0": (0.3, None), "x2": (-0.2, 0.25)}, 20),
}


def make_case(family, formula, priors, bounds=None, rows=20):
    beliefs = {"priors": priors, "bounds": bounds}
    if not isinstance(priors, pw.NormalGamma):
        priors = priors if isinstance(priors, dict) else {"*": priors}
        beliefs["priors"] = {"Intercept": pw.Normal(0.5, 0.5)} | priors
        if family in WITH_SIGMA:
            beliefs["sigma"] = pw.InverseGamma(3, 2)
    return Case(family, formula, beliefs, rows)


def all_cases():
    for family in FAMILIES:
        for label, prior in (PRIORS | (PRIORS_IN_SIGMA if family in WITH_SIGMA else {})).items():
            yield (family, label), make_case(family, SLOPES, prior)
        for label, (terms, priors, bounds, rows) in STRUCTURES.items():
            given = ({"*": BELIEF} | priors, bounds, rows)
            yield (family, label), make_case(family, f"y ~ x0 + {terms}", *given)
    for label in ("g", "zellner siow", "hyper g", "hyper g/n"):
        priors = {"*": PRIORS_IN_SIGMA[label], "Intercept": pw.Normal(0, 1, per_sigma=True)}
        yield ("gaussian", f"exact {label}"), make_case("gaussian", SLOPES, priors)
    for link in ("probit", "cloglog"):
        yield ("binomial", link), make_case(pw.families.Binomial(link), SLOPES, BELIEF)
    yield ("gaussian", "tall"), make_case("gaussian", SLOPES, pw.LPTN(0, 0.01, rho=0.8), rows=400)
    wide = "y ~ " + " + ".join(f"x{column}" for column in range(90))
    for label in ("lasso", "horseshoe"):
        yield ("gaussian", f"wide {label}"), make_case("gaussian", wide, PRIORS[label], rows=30)
    for family in ("gaussian", "binomial"):
        priors = {"*": pw.Horseshoe(slab=1), "sd(many)": SPREAD}
        case = make_case(family, f"{SLOPES} + (1 | many)", priors, rows=90)
        yield (family, "slab and groups"), replace(case, trials=1)
    yield from correlated_cases()
    yield from error_cases()
    yield from sigma_cases()
    yield from mixture_cases()
    yield from zero_cases()
    yield from censored_cases()
    yield from category_cases()
    yield from curve_cases()


def correlated_cases():
    """Beside other terms and priors; and under the defaults, where those ignore the response."""
    both, smooth = correlated("many") | correlated("other"), {"sd(s(t))": SPREAD}
    sparse = {"*": pw.Horseshoe()}
    for family, label, terms, priors, bounds in (
        ("gaussian", "crossed", "(x0 | many) + (x0 | other)", both, None),
        ("poisson", "nested", "(x0 | few/many)", correlated("few") | correlated("few:many"), None),
        ("gaussian", "smooth", "s(t) + (x0 | many)", correlated("many") | smooth, {"x0": (0, 1)}),
        ("gaussian", "horseshoe", "x1 + (x0 | few)", correlated("few") | sparse, None),
        ("binomial", "default", "(poly(x0, 2) | many)", {}, None),
        ("binomial", "few default", "(poly(x0, 2) | few)", {}, None),
    ):  # fmt: skip
        case = make_case(family, f"y ~ x0 + {terms}", {"*": BELIEF} | priors, bounds, 135)
        yield (family, "correlated", label), case
    own = {"Intercept": pw.Normal(0.5, 0.5), "sigma~Intercept": pw.Normal(0, 0.5), "x0": BELIEF}
    own |= correlated("few", "sigma~")
    formula = "y ~ x0; sigma ~ (x0 | few)"
    yield ("gaussian", "correlated", "sigma"), Case("gaussian", formula, {"priors": own}, 60)


def error_cases():
    few, panel, visits = {"sd(few)": SPREAD}, "ar(week | many)", "unstructured(visit | id)"
    for label, terms, priors, bounds, rows in (
        ("ar", "ar(week)", PRIORS["rivals"], None, 20),
        ("ar smooth", "s(t) + ar(week)", {"sd(s(t))": SPREAD}, {"x0": (0.3, None)}, 30),
        ("ar groups", "(1 | id) + ar(week | id)", {"sd(id)": SPREAD}, None, 120),
        ("ar correlated", f"(x0 | many) + {panel}", correlated("many"), None, 135),
        ("ar slab", "ar(week | few)", {"*": PRIORS["slab"], "ar": pw.Normal(0.5, 0.3)}, None, 30),
        ("visits", visits, {"*": PRIORS_IN_SIGMA["per sigma"], "cor(visit)": pw.LKJ(1)}, None, 30),
        ("visits and groups", f"(1 | few) + {visits}", few | {"cor(visit)": pw.LKJ(2)}, None, 45),
    ):  # fmt: skip
        case = make_case("gaussian", f"{SLOPES} + {terms}", {"*": BELIEF} | priors, bounds, rows)
        if visits in terms:
            case.beliefs["priors"]["sigma(visit)"] = case.beliefs.pop("sigma")
        yield ("gaussian", "errors", label), case


def censored_cases():
    own, sigma = {"Intercept": pw.Normal(0, 0.5), "*": BELIEF}, {"sigma": pw.InverseGamma(3, 2)}
    shape, many = {"shape": pw.Gamma(6, 4)}, {"sd(many)": SPREAD}
    pieces = pw.families.Cox([0.4, 1])
    for name, family, terms, priors, more, rows in (
        ("cox", "cox", "", {}, {}, 40),
        ("cox pieces", pieces, "", {}, {}, 40),
        ("cox frailty", pieces, "+ (1 | many)", many, {}, 90),
        ("weibull", "weibull", "", shape, {}, 30),
        ("weibull horseshoe", "weibull", "", shape | {"*": pw.Horseshoe(slab=1)}, {}, 30),
        ("weibull shape", "weibull", "; shape ~ 0 + x1", {"shape~x1": pw.Normal(0, 0.3)}, {}, 30),
        ("exponential", "exponential", "", {}, {}, 30),
        *((name, name, "", {}, sigma, 30) for name in ("lognormal", "loglogistic", *WITH_SIGMA)),
    ):
        beliefs = {"priors": own | priors, **more}
        yield ("censored", name), Case(family, SLOPES + terms, beliefs, rows, censored=True)


def mixture_cases():
    apart = pw.Mixture([0.4, 0.6], [pw.Normal(-0.4, 0.02), pw.Student(0.5, 0.05)])
    rate = pw.Mixture([0.6, 0.4], [pw.Beta(30, 90), pw.Beta(8, 3)]).robustify()
    for family, level in (("gaussian", apart), ("binomial", rate)):
        for label, terms, priors, rows in (
            ("alone", "", {"*": apart}, 20),
            ("groups", "+ (1 | many)", {"*": BELIEF, "x0": apart, "sd(many)": SPREAD}, 90),
            ("horseshoe", "", {"*": pw.Horseshoe(slab=1), "x0": apart}, 20),
        ):
            case = make_case(family, f"{SLOPES} {terms}", {"Intercept": level} | priors, rows=rows)
            yield (family, "parts apart", label), case


def sigma_cases():
    own = {"Intercept": pw.Normal(0.5, 0.5), "sigma~Intercept": pw.Normal(0, 0.5)}
    own |= {"*": BELIEF, "sigma~x1": pw.Normal(0.2, 0.3)}
    for family in WITH_SIGMA:
        yield (family, "sigma formula"), Case(family, f"{SLOPES}; sigma ~ x1", {"priors": own})
    for label, main, further, priors, rows in (
        ("per sigma", "", "", {"*": PRIORS_IN_SIGMA["per sigma"]}, 20),
        ("horseshoe", "", "", {"*": pw.Horseshoe()}, 20),
        ("groups", "+ (1 | many)", "", {"sd(many)": SPREAD}, 90),
        ("its own groups", "", "+ (1 | many)", {"sd(sigma~many)": pw.HalfNormal(0.4)}, 90),
    ):
        formula = f"{SLOPES} {main}; sigma ~ x1 {further}"
        case = Case("gaussian", formula, {"priors": own | priors}, rows)
        yield ("gaussian", "sigma formula", label), case


def zero_cases():
    """Each family with extra zeros or a further formula, and the other routes for two of them."""
    spread = {"dispersion~Intercept": pw.Normal(-0.5, 0.5), "dispersion~x2": pw.Normal(0, 0.3)}
    zero = {"zero~Intercept": pw.Normal(-0.5, 1), "zero~x1": BELIEF}
    main = {"Intercept": pw.Normal(0.5, 0.5), "*": BELIEF}

    def case(family, terms, priors, rows=30):
        has_sigma = pw.families.resolve(family).has_sigma
        sigma = {"sigma": pw.InverseGamma(3, 2)} if has_sigma else {}
        return Case(family, f"{SLOPES}{terms}", {"priors": main | priors, **sigma}, rows)

    for family in ("lognormal", "beta_binomial"):
        yield (family, "further"), case(family, "", {})
    yield ("student", "further", "df"), case("student", "; df ~ 1", {"df": pw.Gamma(4, 1)})
    for family in ("negative_binomial", "gamma", "beta", "beta_binomial"):
        yield (family, "further", "dispersion"), case(family, "; dispersion ~ x2", spread)
    for family in WITH_ZEROS:
        yield (family, "further"), case(family, "; zero ~ x1", zero)
    both = case("hurdle_gamma", "; dispersion ~ x2; zero ~ x1", spread | zero)
    yield ("hurdle_gamma", "further", "both"), both
    grouped = case(WITH_ZEROS[0], "; zero ~ x1 + (1 | many)", zero | {"sd(zero~many)": SPREAD}, 90)
    yield (WITH_ZEROS[0], "further", "groups"), grouped
    shrunk = case("hurdle_poisson", "; zero ~ x1", zero | {"*": pw.Horseshoe(slab=1)})
    yield ("hurdle_poisson", "further", "shrunk"), shrunk


def category_cases():
    """Both families on each route. With 20 rows a level is often empty."""
    ordinal, categorical = pw.families.Ordinal(levels=range(4)), pw.families.Categorical(range(3))
    cuts, levels = {"cut": pw.Normal(0, 1.5)}, {"Intercept": pw.Normal(0, 0.7)}
    for family, own in ((ordinal, cuts), (categorical, levels)):
        for label in ("lptn", "horseshoe"):
            priors = own | {"*": PRIORS[label]}
            yield (
                (family.name, "categories", f"with {label}"),
                Case(family, SLOPES, {"priors": priors}),
            )
        for label in ("few levels", "many levels", "smooth", "bounds"):
            terms, priors, bounds, rows = STRUCTURES[label]
            beliefs = {"priors": own | {"*": BELIEF} | priors, "bounds": bounds}
            case = Case(family, f"y ~ x0 + {terms}", beliefs, rows)
            yield (family.name, "categories", f"with {label}"), case
    each = {f"cut[{level}]": pw.LPTN(level - 1, 0.5) for level in range(3)}
    probit = Case(ordinal.with_option("link", "probit"), SLOPES, {"priors": each | {"*": BELIEF}})
    yield ("ordinal", "categories", "probit"), probit


def curve_cases():
    stock, emax = "saturate(adstock(spend, row))", "saturate(dose, hill=True)"
    many, tight = {"sd(many)": SPREAD}, {stock: pw.LPTN(2, 0.05, rho=0.8)}
    for family, label, terms, priors, bounds, rows in (
        ("gaussian", "two", f"{stock} + {emax}", tight, {emax: (0, None)}, 30),
        ("gaussian", "ar", f"{stock} + (1 | id) + ar(week | id)", {"sd(id)": SPREAD}, None, 60),
        ("gaussian", "horseshoe", f"{stock} + x1", {"*": pw.Horseshoe()}, None, 30),
        ("gaussian", "product", f"{stock} * saturate(dose)", {}, None, 30),
        ("student", "smooth", f"{stock} + s(t)", {"sd(s(t))": SPREAD}, None, 30),
        ("binomial", "emax", emax, {}, None, 30),
        ("negative_binomial", "stock", stock, tight, None, 30),
        ("poisson", "by level", f"{emax} + (1 | many) + (0 + x1 | other)", many, None, 90),
    ):
        priors = {"*": pw.Normal(0.5, 1.5), "x0": BELIEF} | priors
        priors |= {"sd(x1 | other)": SPREAD} if "other" in terms else {}
        yield (
            (family, "curves", label),
            make_case(family, f"y ~ x0 + {terms}", priors, bounds, rows),
        )
    priors = {"*": pw.Normal(0, 1), "Intercept": pw.Normal(0.5, 0.5)}
    priors |= {f"sigma~{name}": pw.Normal(0, 1) for name in ("Intercept", "saturate(dose)")}
    formula = f"y ~ {stock}; sigma ~ saturate(dose)"
    yield ("gaussian", "curves", "sigma"), Case("gaussian", formula, {"priors": priors}, 40)


CASES = dict(all_cases())
POOLS = [*FAMILIES, *PRIORS, *PRIORS_IN_SIGMA, *STRUCTURES, "sigma formula", "further", "all"]
POOLS += ["errors", "censored", "categories", "curves"]
QUICK = [
    ("gaussian", "lptn"),
    ("gaussian", "exact hyper g"),
    ("gaussian", "many levels"),
    ("student", "bounds"),
    ("binomial", "mixture"),
    ("poisson", "few levels"),
    ("gamma", "normal"),
    ("beta", "normal"),
    ("gaussian", "sigma formula", "per sigma"),
]


@cache
def outcome(key, repeats):
    return calibrate(CASES[key], repeats, zlib.crc32(" ".join(key).encode()))


def assert_calibrated(scores, tests):
    chance, where = p_value(scores)
    assert chance > FALSE_ALARM / tests, where


@pytest.mark.parametrize("key", QUICK, ids=" ".join)
def test_a_few_models_are_calibrated(key):
    scores, warned = outcome(key, 40)
    assert_calibrated(scores, len(QUICK))
    assert not warned


@pytest.mark.slow
@pytest.mark.parametrize("key", CASES, ids=" ".join)
def test_each_model_is_calibrated(key):
    scores, warned = outcome(key, REPEATS)
    assert_calibrated(scores, len(CASES) + len(POOLS))
    assert not warned


@pytest.mark.slow
@pytest.mark.parametrize("pool", POOLS)
def test_models_are_calibrated_together(pool):
    """A fault too slight to show in one model shows in all that share its family or prior."""
    scores = [outcome(key, REPEATS)[0] for key in CASES if pool in (*key, "all")]
    assert_calibrated(pd.concat(scores), len(CASES) + len(POOLS))


def too_narrow(model, *options):
    posterior = solve(model, *options)
    mean = posterior.coefficients.mean(axis=(0, 1))
    return replace(posterior, coefficients=mean + 0.6 * (posterior.coefficients - mean))


def without_a_jacobian(model, *options):
    scales = (model.hyperparameters[0], replace(model.hyperparameters[1], tilt=1.0))
    return solve(replace(model, hyperparameters=scales), *options)


def uncorrelated(model, *options):
    posterior = solve(model, *options)
    shuffled = np.random.default_rng(0).permuted(posterior.coefficients, axis=1)
    return replace(posterior, coefficients=shuffled)


@pytest.mark.parametrize("sampler", [too_narrow, without_a_jacobian, uncorrelated])
def test_a_broken_sampler_is_caught(sampler):
    scores, _ = calibrate(CASES["gaussian", "exact hyper g"], 100, 1, sampler)
    with pytest.raises(AssertionError):
        assert_calibrated(scores, len(CASES) + len(POOLS))
