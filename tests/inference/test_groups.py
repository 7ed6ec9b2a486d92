"""Group effects, by both routes, against integration on a grid."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, special, stats

import priorwise as pw
from priorwise.inference.diagnostics import diagnose
from priorwise.inference.driver import warm_up
from priorwise.inference.mcmc.gibbs import Gibbs
from priorwise.inference.mcmc.groups import nested_cholesky as nests
from priorwise.inference.mcmc.groups.effect_priors import effect_priors
from priorwise.inference.modes.approximation import approximate_modes
from priorwise.inference.plan import plan, using
from priorwise.model.model import Group
from priorwise.numerics.streams import generators_for
from priorwise.structures.effects import EffectCovariance
from tests.oracles import LIMIT, Marginal, assert_matches, log_rows, log_standard, misses

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")

FAMILIES = [
    "gaussian",
    "student",
    "laplace",
    "lptn",
    "binomial",
    "poisson",
    "negative_binomial",
    "gamma",
]


@pytest.fixture
def by_level():
    """Even a few levels take the route of many, with no fallback."""
    with using("by_level"):
        yield


@pytest.fixture(params=["marginalised", "by_level"])
def gaussian_route(request):
    with using(request.param):
        yield


@pytest.fixture(params=["dense", "by_level"])
def route(request):
    with using(request.param):
        yield


def simulate(family, levels, rows, sd, seed=0):
    """`g` lies within `top`, and `h` is crossed with both. `z` is constant within g."""
    rng = np.random.default_rng(seed)
    g = np.append(np.arange(levels), rng.integers(levels, size=rows - levels))
    data = pd.DataFrame({"g": g, "top": g // 4, "h": rng.integers(max(levels // 2, 1), size=rows)})
    data["x"], data["z"] = rng.normal(1, 1, rows), rng.normal(size=levels)[g]
    eta = 0.3 + sd * rng.normal(size=levels)[g]
    data["y"] = {
        "binomial": rng.binomial(1, special.expit(eta)),
        "poisson": rng.poisson(np.exp(np.minimum(eta, 20))),
        "negative_binomial": rng.poisson(np.exp(np.minimum(eta, 20)) * rng.gamma(4, 0.25, rows)),
        "gamma": np.exp(np.minimum(eta, 20)) * rng.gamma(4, 0.25, rows),
        "gaussian": eta + rng.normal(size=rows),
    }.get(family, eta + rng.standard_t(3, rows))
    return data


def marginals(log_density, **axes):
    """From a log density on the product of these grids."""
    mass = np.exp(log_density - log_density.max())
    for axis, values in enumerate(axes.values()):
        mass = np.moveaxis(np.moveaxis(mass, axis, -1) * np.gradient(values), -1, axis)
    others = [tuple(set(range(mass.ndim)) - {axis}) for axis in range(mass.ndim)]
    return [
        Marginal(values, mass.sum(axis=rest) / mass.sum())
        for values, rest in zip(axes.values(), others, strict=True)
    ]


def around(centre, width, reach, points):
    return centre + width * np.sinh(np.linspace(-1, 1, points) * np.arcsinh(reach / width))


def gram(data, by, value=1.0):
    return (data[by].to_numpy()[:, None] == data[by].to_numpy()) * np.outer(
        *[value + 0 * data.y] * 2
    )


def log_normal(y, x, coefficient, covariance):
    """log N(y; x × coefficient, covariance) for each coefficient."""
    solved = np.linalg.solve(covariance, np.column_stack([y, x]))
    square = y @ solved[:, 0] - 2 * coefficient * (x @ solved[:, 0])
    return -0.5 * (square + coefficient**2 * (x @ solved[:, 1]) + np.linalg.slogdet(covariance)[1])


def one_term_oracle(data, family, scale=1.0, low=-4.0):
    """The intercept under N(0, 1), and the spread under a half-N(0, 1.5²)."""
    level, intercept, sd = (
        np.linspace(-45, 45, 9001),
        np.linspace(low, 4, 101),
        np.geomspace(1e-4, 6, 90),
    )
    z = np.linspace(-6, 6, 161)
    at = intercept[:, None, None] + sd[:, None] * z
    total = stats.norm.logpdf(intercept)[:, None] + stats.norm.logpdf(sd, 0, 1.5)
    for _, rows in data.groupby("g"):
        with np.errstate(all="ignore"):
            curve = np.nan_to_num(
                log_rows(family, rows.y.to_numpy()[:, None], level, scale).sum(axis=0), nan=-1e300
            )
        likelihood = np.interp(at, level, np.exp(curve - curve.max()))
        total = total + np.log(likelihood @ stats.norm.pdf(z) + 1e-300)
    return dict(zip(("Intercept", "sd(g)"), marginals(total, a=intercept, b=sd), strict=True))


def fit_one_term(data, family, spread=1.5, **options):
    law = {"negative_binomial": pw.families.NegativeBinomial(0.5), "gamma": pw.families.Gamma(0.5)}
    priors = {"Intercept": pw.Normal(0, 1), "sd(g)": pw.HalfNormal(spread)}
    options |= {"sigma": 1.0} if family in FAMILIES[:4] else {}
    chosen = law.get(family, family)
    return pw.fit("y ~ (1 | g)", data, family=chosen, priors=priors, draws=2000, seed=1, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_matches_quadrature(family, route):
    data = simulate(family, 12, 36, 1.0)
    oracle = one_term_oracle(data, family, 0.5 if family in FAMILIES[6:] else 1.0)
    assert_matches(fit_one_term(data, family).draws, oracle)


def test_the_comparison_notices_a_wrong_prior(by_level):
    data = simulate("binomial", 12, 36, 1.0)
    draws = fit_one_term(data, "binomial", spread=0.9).draws
    assert misses(draws, one_term_oracle(data, "binomial"))["sd(g)"] > LIMIT


def test_a_bound_holds_beside_groups(route):
    data = simulate("poisson", 12, 36, 0.7)
    draws = fit_one_term(data, "poisson", bounds={"Intercept": (0.6, None)}).draws
    oracle = one_term_oracle(data, "poisson", low=0.6)["sd(g)"]
    assert draws["Intercept"].min() >= 0.6
    assert_matches(draws, {"sd(g)": oracle})


def test_frequencies_repeat_rows(by_level):
    data = simulate("binomial", 12, 36, 1.0).assign(count=np.arange(36) % 3 + 1)
    oracle = one_term_oracle(data.loc[data.index.repeat(data["count"])], "binomial")
    assert_matches(fit_one_term(data, "binomial", freq_weights="count").draws, oracle)


SECOND_TERMS = {
    "crossed": ("(1 | h)", "sd(h)", "h", False),
    "nested": ("(1 | top)", "sd(top)", "top", False),
    "slopes": ("(0 + x | g)", "sd(x | g)", "g", True),
}


@pytest.mark.parametrize("family", ["gaussian", pw.families.Student(1e6)], ids=["exact", "tested"])
@pytest.mark.parametrize("kind", SECOND_TERMS)
def test_two_terms_match_the_marginal_likelihood(kind, family, by_level):
    term, key, by, sloped = SECOND_TERMS[kind]
    data = simulate("gaussian", 16, 48, 1.0).assign(w=np.arange(48) % 3 + 0.5)
    slope, sd = np.linspace(-3, 3, 121), np.geomspace(1e-4, 5, 60)
    first, second = gram(data, "g"), gram(data, by, data.x if sloped else 1.0)
    y, z, noise = data.y.to_numpy(), data.z.to_numpy(), np.diag(1 / data.w) + 1
    total = np.array(
        [[log_normal(y, z, slope, noise + a * a * first + b * b * second) for b in sd] for a in sd]
    )
    total += stats.norm.logpdf(slope) - 0.5 * (sd[:, None, None] ** 2 + sd[:, None] ** 2)
    oracle = dict(zip(("sd(g)", key, "z"), marginals(total, a=sd, b=sd, c=slope), strict=True))
    priors = dict.fromkeys(("Intercept", "z"), pw.Normal(0, 1))
    priors |= dict.fromkeys(("sd(g)", key), pw.HalfNormal(1))
    options = {"priors": priors, "sigma": 1.0, "var_weights": "w", "draws": 2000, "seed": 1}
    assert_matches(
        pw.fit(f"y ~ z + (1 | g) + {term}", data, family=family, **options).draws, oracle
    )


@pytest.mark.slow
def test_nested_binary_effects_agree_between_the_routes():
    data, fits = simulate("binomial", 16, 64, 1.5), []
    for method in ("dense", "by_level"):
        formula = "y ~ x + (1 | g) + (1 | top) + (0 + x | g) + (1 | h)"
        priors = {f"sd({name})": pw.HalfNormal(1) for name in ("g", "top", "x | g", "h")}
        with using(method):
            fit = pw.fit(formula, data, family="binomial", priors=priors, draws=2500, seed=1)
        fits.append(fit.summary(effects=True))
    error = np.hypot(fits[0]["mcse_mean"], fits[1]["mcse_mean"])
    assert np.all(np.abs(fits[0]["mean"] - fits[1]["mean"]) < LIMIT * error)
    assert np.allclose(fits[0]["sd"], fits[1]["sd"], rtol=0.08)


def conflict(data, key, kind, places, tightness):
    """A fit and its oracle. Places and tightness are in units of the data's standard error."""
    values, vectors = np.linalg.eigh(gram(data, "g"))
    x, y = data.assign(Intercept=1.0)[[key, "y"]].to_numpy().T @ vectors
    weighted, error = x / (1 + 4 * values), 2 / np.sqrt(data.g.nunique())
    middle = weighted @ y / (weighted @ x)
    locs, width = middle + error * np.array(places), error * tightness
    coefficient = np.arange(middle - 12 * error, locs.max() + 12 * error, width / 5)
    sd, sigma = np.geomspace(0.2, 60, 90), np.geomspace(0.5, 2.5, 30)
    inverse = 1 / (sigma[:, None] ** 2 + sd[:, None, None] ** 2 * values)
    a, b, c = (inverse @ product for product in (x * x, x * y, y * y))
    total = (np.log(inverse).sum(axis=2) - c) / 2 - np.log(sigma) - sd[:, None] ** 2 / 200
    total = total[..., None] + coefficient * (b[..., None] - a[..., None] * coefficient / 2)
    beliefs = [{"lptn": pw.LPTN, "ctn": pw.CTN}[kind](loc, width) for loc in locs]
    total += sum(log_standard(kind, (coefficient - b.loc) / width, b) for b in beliefs)
    found = marginals(total, a=sd, b=sigma, c=coefficient)
    formula = "y ~ (1 | g)" if key == "Intercept" else "y ~ 0 + z + (1 | g)"
    priors = {key: beliefs, "sd(g)": pw.HalfNormal(10)}
    fit = pw.fit(formula, data, priors=priors, draws=2000, seed=1)
    return fit, dict(zip(("sd(g)", "sigma", key), found, strict=True))


CONFLICTS = {
    "spike": ("lptn", [3.2], 0.02),
    "constant tails": ("ctn", [1.2], 0.02),
    "camps": ("lptn", [-1.5, -1.5, 1.6, 1.6], 0.05),
}


@pytest.mark.parametrize("levels", [pytest.param(8, marks=pytest.mark.slow), 60])
@pytest.mark.parametrize("key", ["Intercept", "z"])
@pytest.mark.parametrize("kind", CONFLICTS)
def test_beliefs_in_conflict_carry_the_effects_along(kind, key, levels, gaussian_route):
    fit, oracle = conflict(simulate("gaussian", levels, 4 * levels, 2.0), key, *CONFLICTS[kind])
    assert_matches(fit.draws, oracle)


WIDENING = {"few": (8, [18.0]), "many": (50, [17.0] * 3), "shallow": (50, [10.5] * 2)}


@pytest.mark.parametrize("method", [None, "marginalised", "dense"])
@pytest.mark.parametrize("case", WIDENING)
def test_a_belief_is_either_dropped_or_kept_by_a_wider_spread(case, method):
    levels, places = WIDENING[case]
    data = simulate("gaussian", levels, 4 * levels, 2.0)
    with using(method):
        fit, oracle = conflict(data, "Intercept", "lptn", places, 0.05)
    intercept = oracle["Intercept"]
    assert 0.1 < intercept.mass[intercept.values > intercept.mean].sum() < 0.9
    assert_matches(fit.draws, oracle)


def test_modes_that_cannot_be_joined_fail_the_check(by_level):
    with pytest.warns(pw.PriorwiseWarning, match=r"Intercept.*cannot move between") as caught:
        fit, _ = conflict(simulate("gaussian", 50, 200, 2.0), "Intercept", "lptn", [17.0] * 3, 0.05)
    assert not fit.converged
    assert not any(words in str(caught[0].message) for words in ("R-hat", "more draws"))


def test_an_absurd_outlier_leaves_no_trace():
    data = simulate("gaussian", 60, 400, 0.5)
    data.loc[3, "y"] = 1e30
    fits = [pw.fit("y ~ (1 | g)", d, family="lptn", seed=1) for d in (data, data.drop(3))]
    with_it, without = (fit.summary() for fit in fits)
    assert np.all(np.abs(with_it["mean"] - without["mean"]) < 0.15 * without["sd"])


def test_the_intercept_follows_the_spread_of_rare_counts(by_level):
    data = simulate("poisson", 20, 40, 1.5).assign(y=lambda d: d.y // 3)
    assert_matches(fit_one_term(data, "poisson").draws, one_term_oracle(data, "poisson"))


def test_eight_schools(reference, route):
    data = pd.read_csv(reference / "published" / "eight-schools.csv")
    known = json.loads((reference / "published" / "eight-schools.json").read_text())["published"]
    priors = {"Intercept": pw.Normal(0, 5), "sd(school)": pw.HalfCauchy(5)}
    options = {"priors": priors, "sigma": 1, "var_weights": "w", "draws": 2500, "seed": 1}
    draws = pw.fit("y ~ (1 | school)", data.assign(w=data.se**-2.0), **options).draws
    found = {"mu": draws["Intercept"], "tau": draws["sd(school)"]}
    for number, school in enumerate(data.school, 1):
        found[f"theta[{number}]"] = draws["Intercept"] + draws[f"school[{school}]"]
    for name, values in found.items():
        assert values.mean() == pytest.approx(known[name]["mean"], abs=0.08 * known[name]["sd"])
        assert values.std() == pytest.approx(known[name]["sd"], rel=0.08)


def test_many_groups_agree_with_restricted_maximum_likelihood(gaussian_route):
    statsmodels = pytest.importorskip("statsmodels.formula.api")
    data = simulate("gaussian", 300, 2000, 0.8)
    known = statsmodels.mixedlm("y ~ x + z", data, groups="g").fit()
    fit = pw.fit("y ~ x + z + (1 | g)", data, seed=1)
    table, errors = fit.summary(), known.bse_fe
    assert np.all(np.abs(table["mean"][errors.index] - known.fe_params) < 0.1 * errors)
    assert np.allclose(table["sd"][errors.index], errors, rtol=0.06)
    assert table["mean"]["sd(g)"] == pytest.approx(np.sqrt(known.cov_re.iloc[0, 0]), rel=0.01)
    effects = [fit.draws[f"g[{g}]"].mean() - u.iloc[0] for g, u in known.random_effects.items()]
    assert np.abs(effects).max() < 0.05


@pytest.mark.parametrize(
    "family", ["gaussian", pytest.param("binomial", marks=pytest.mark.slow), "poisson"]
)
@pytest.mark.parametrize("sd", [0.0, 2.0])
@pytest.mark.parametrize("extra", ["", "+ (1 | h)", "+ (1 | top)"])
def test_tiny_and_large_spreads_mix_well(family, sd, extra):
    data = simulate(family, 180, 1500, sd)
    fit = pw.fit(f"y ~ x + z + (1 | g) {extra}", data, family=family, draws=250, seed=1)
    assert fit.converged
    # Unthinned chains, since thinned draws cannot show more than one effective draw each.
    model, generators = (
        plan(fit.result.model).rewritten.model,
        generators_for(np.random.SeedSequence(1), 4),
    )
    starts = [approximate_modes(model, generators[0])[0].start] * 4
    chains = warm_up(Gibbs(model, [], starts, generators))
    chains.advance(out := np.empty((4, 500, chains.shape[1])), 1)
    coefficients, log_scales, _ = chains.parameters(out)
    draws = np.concatenate([coefficients[..., :3], log_scales[..., 1:]], axis=2)
    assert diagnose(draws)["ess_bulk"].min() > 0.12 * 2000


def test_ten_thousand_groups(gaussian_route):
    data = simulate("gaussian", 10_000, 30_000, 0.5)
    fit = pw.fit("y ~ x + z + (1 | g)", data, draws=150, seed=1)
    assert fit.result.posterior.effects[0].shape == (4, 150, 10_000)
    assert fit.draws["sd(g)"].mean() == pytest.approx(0.5, abs=0.03)


def test_predictions_and_conflicts(route):
    data = simulate("gaussian", 20, 400, 1.0)
    priors = {"x": pw.LPTN(0, 0.1), "z": pw.LPTN(5, 0.1)}
    fit = pw.fit("y ~ x + z + (1 | g)", data, priors=priors, seed=1)
    new = data.groupby("g", as_index=False)[["x", "z", "y"]].mean()
    seen, unseen = fit.predict(new), fit.predict(new.assign(g=99))
    assert np.abs(seen["mean"] - new.y).max() < 0.25
    widths = [table["mean_97.5%"] - table["mean_2.5%"] for table in (seen, unseen)]
    assert np.all(widths[1] > 2.5 * widths[0])
    assert list(fit.conflicts()["verdict"]) == ["agrees", "set aside"]


@pytest.mark.parametrize("prior", [pw.Ridge(), pw.Lasso(), pw.Horseshoe()], ids=repr)
def test_blocks_and_smooths_agree_between_the_routes(prior):
    data, fits = simulate("gaussian", 16, 120, 1.0), []
    data["t"] = np.linspace(0, 6, 120)
    data["y"] += np.sin(data.t) + 0.5 * data.x
    for method in ("dense", "by_level"):
        with using(method):
            fit = pw.fit("y ~ x + z + s(t) + (1 | g)", data, priors={("x", "z"): prior}, seed=1)
        fits.append(fit.summary(effects=True))
    error = np.hypot(fits[0]["mcse_mean"], fits[1]["mcse_mean"])
    assert np.all(np.abs(fits[0]["mean"] - fits[1]["mean"]) < LIMIT * error)


def test_a_seed_repeats_the_draws(by_level):
    data = simulate("poisson", 12, 36, 1.0)
    fits = [pw.fit("y ~ (1 | g)", data, family="poisson", draws=200, seed=3) for _ in range(2)]
    assert np.array_equal(*(fit.result.posterior.effects[0] for fit in fits))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4), st.integers(0, 99))
def test_nests_cover_the_terms_and_solve_their_equations(widths, seed):
    rng, widths = np.random.default_rng(seed), np.sort(widths)
    starts = np.cumsum([0, *(12 // widths)])
    level = np.arange(36) % 12 // widths[:, None] + starts[:-1, None]
    spans = np.column_stack([starts[:-1], starts[1:]])
    groups, log_scales, priors = [], [], []
    for width, size in zip(*np.unique(widths, return_counts=True), strict=True):
        first, basis = len(log_scales), rng.normal(size=(size, size))  # equal terms are correlated
        joint = EffectCovariance("", first, np.arange(size), basis, basis) if size > 1 else None
        groups += [Group("", (), first + at, joint) for at in range(size)]
        log_scales = np.append(log_scales, rng.normal(size=len(groups[-1].scales)))
        values = np.append(np.exp(log_scales[: first + size]), np.tanh(log_scales[first + size :]))
        root = joint.root(values) if joint else values[None, -1:]
        priors.append(np.kron(np.linalg.inv(root @ root.T), np.eye(12 // width)))
    terms = nests.Terms(level, rng.normal(size=level.shape), spans, effect_priors(groups))
    weight = rng.random(36)
    found = nests.find_nests(terms)
    assert {term for nest in found for term in nest.terms} == set(range(len(widths)))
    for nest in found:
        matrix, pulls = np.zeros((starts[-1], 36)), np.zeros((1, starts[-1]))
        for term in nest.terms:
            matrix[level[term], np.arange(36)] = terms.value[term]
        pulls[0], means = matrix @ rng.normal(size=36), np.zeros_like(pulls)
        nests.inform(nest, weight)
        nests.solve_means(nest, 1.0, pulls, log_scales, means)
        precision = matrix * weight @ matrix.T + linalg.block_diag(*priors)
        assert np.allclose(np.linalg.solve(precision, pulls[0]), means[0], atol=1e-6)


@pytest.mark.parametrize("family", ["student", "laplace", "lptn"])
def test_outliers_alone_in_their_groups_feign_no_second_mode(family):
    data = simulate(family, 450, 700, 0.2)
    priors = {"x": pw.Normal(0, 1)}
    fit = pw.fit("y ~ x + (1 | g)", data, family=family, priors=priors, draws=200, seed=1)
    assert fit.converged
