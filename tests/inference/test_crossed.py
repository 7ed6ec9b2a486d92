"""The Gibbs sampler's shorter forms of the rows, each against the rows themselves."""

from dataclasses import replace
from itertools import product

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import priorwise as pw
from priorwise.data.triangle import reduce_rows
from priorwise.inference.diagnostics import diagnose
from priorwise.inference.driver import warm_up
from priorwise.inference.mcmc import gibbs
from priorwise.inference.mcmc.dense import conditional_chains, repeated_rows
from priorwise.inference.mcmc.groups import chains as group_chains
from priorwise.inference.mcmc.groups.cross_products import CrossProductChains
from priorwise.inference.modes.approximation import approximate_modes
from priorwise.inference.plan import using
from priorwise.inference.reductions.equal_rows import merge_equal_rows
from priorwise.inference.target.density import evaluate
from priorwise.model.predictors import linear_predictors
from priorwise.numerics.streams import generators_for
from tests.inference.test_groups import gram, log_normal, marginals, simulate
from tests.oracles import LIMIT, assert_matches, misses

pytestmark = pytest.mark.filterwarnings("ignore::priorwise.PriorwiseWarning")


def model_of(formula, data, **options):
    """Without waiting for its chains."""

    def stop(chosen, *_):
        raise StopIteration(chosen.rewritten.model)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("priorwise.inference.solve._by_plan", stop)
        with pytest.raises(StopIteration) as stopped:
            pw.fit(formula, data, **options)
    return stopped.value.value


def sampler(model):
    generators = generators_for(np.random.SeedSequence(1), 2)
    return gibbs.Gibbs(
        model, [], [approximate_modes(model, generators[0])[0].start] * 2, generators
    )


def crossed(family, seed=0, rows=600):
    data, rng = simulate(family, 60, rows, 0.7, seed), np.random.default_rng(seed)
    more = {"k": rng.integers(45, size=rows), "item": np.arange(rows) * 12 // rows}
    return data.assign(**more, w=rng.random(rows) + 0.5, n=rng.integers(3, size=rows) + 1)


@pytest.mark.parametrize(
    "terms",
    ["(1 | k) + (1 | h)", "(1 | top) + (1 | item) + (1 | g:item)", "(x | k)", "(0 + w | g)"],
)
def test_cross_products_keep_the_residuals_of_the_rows(terms):
    data = crossed("gaussian").assign(y=lambda d: d.y + 1e6)
    with using("by_level"):
        formula = f"y ~ x + z + offset(w) + (1 | g) + {terms}"
        chains = sampler(model_of(formula, data, var_weights="w", freq_weights="n"))
    core, groups = chains.updates
    assert isinstance(groups, CrossProductChains)
    for _ in range(20):
        chains.step()
    state, rows = chains.state, chains.state.model.rows
    errors = rows.response - state.predictors(state.draw)[:, 0]
    triangle, matrix = core.problem.model.triangle, core.problem.model.rows.matrix
    short = triangle.factor[:, -1] - state.eta[:, 0]
    weight = rows.size * rows.frequency
    assert np.allclose(np.square(short).sum(axis=1), errors**2 @ weight, rtol=1e-8)
    assert np.allclose(short @ triangle.factor[:, :-1], errors * weight @ matrix, atol=1e-4)


def test_effects_far_above_the_errors_keep_their_rows():
    data = crossed("gaussian")
    data["y"] += 1e7 * data.z
    chains = sampler(model_of("y ~ x + (1 | g) + (1 | k)", data))
    assert not isinstance(chains.updates[1], CrossProductChains)
    warm_up(chains)
    assert np.all(np.abs(chains.state.log_scales[:, 0]) < 0.15)


def test_three_crossed_terms_and_sigma_match_the_marginal_likelihood():
    data = simulate("gaussian", 16, 48, 1.0).assign(k=np.arange(48) % 7)
    slope, sd, sigma = np.linspace(-3, 3, 121), np.geomspace(1e-4, 5, 50), np.geomspace(0.4, 3, 45)
    known, first = 1 + gram(data, "h") / 4 + gram(data, "k"), gram(data, "g")
    y, z, unit = data.y.to_numpy(), data.z.to_numpy(), np.eye(48)
    total = [
        [log_normal(y, z, slope, known + a * a * first + b * b * unit) for b in sigma] for a in sd
    ]
    total = total - 0.5 * (slope**2 + sd[:, None, None] ** 2)
    priors = dict.fromkeys(("Intercept", "z"), pw.Normal(0, 1))
    priors |= {"sd(g)": pw.HalfNormal(1), "sd(h)": 0.5, "sd(k)": 1.0}
    with using("by_level"):
        fit = pw.fit("y ~ z + (1 | g) + (1 | h) + (1 | k)", data, priors=priors, seed=1)
    right, wrong = (
        dict(zip(("sd(g)", "sigma", "z"), marginals(logs, a=sd, b=sigma, c=slope), strict=True))
        for power in (1, 5)  # Jeffreys's prior, and four rows too many
        for logs in [total - power * np.log(sigma)[:, None]]
    )
    assert_matches(fit.draws, right)
    assert misses(fit.draws, wrong)["sigma"] > LIMIT


def awkward_levels():
    """Two blocks that share no level, with one large level and several of one row."""
    rng = np.random.default_rng(4)
    g, k = np.repeat(np.arange(7), [9, 1, 3, 1, 5, 2, 1]), np.arange(22) % 3
    data = pd.DataFrame({"g": g, "k": np.where(g < 3, k, 3 + k % 2), "x": rng.normal(size=22)})
    data.loc[21, "k"] = 5
    more = {"w": rng.uniform(0.3, 3, 22), "n": rng.integers(1, 4, 22), "o": rng.normal(0, 0.5, 22)}
    eta = more["o"] + 0.5 * data.x + rng.normal(0, 0.7, 7)[g] + rng.normal(0, 0.5, 6)[data.k]
    return data.assign(**more, gaussian=eta + rng.normal(size=22), poisson=rng.poisson(np.exp(eta)))


def by_importance(data, family, count=150_000):
    """Log weights, and draws of the intercept, the slope, the effects and both sds.

    The sds are from their priors, on a grid. Given those the rest is from a t law at its mode.
    """
    rng, y, n = np.random.default_rng(0), data[family].to_numpy(), data.n.to_numpy()
    matrix = np.column_stack([np.ones(len(y)), data.x, np.eye(7)[data.g], np.eye(6)[data.k]])
    sds, offset = stats.halfnorm.ppf((np.arange(30) + 0.5) / 30), data.o.to_numpy()
    law, logs, draws = stats.multivariate_t(np.zeros(15), df=20), [], []
    for pair in product(sds, sds):
        sd, mode = np.repeat([1, *pair], [2, 7, 6]), np.zeros(15)
        for _ in range(12):
            eta = offset + matrix @ mode
            weight = n * (np.exp(eta) if family == "poisson" else data.w.to_numpy())
            pull = n * y - weight if family == "poisson" else weight * (y - eta)
            hessian = matrix.T * weight @ matrix + np.diag(sd**-2)
            step = np.linalg.solve(hessian, pull @ matrix - mode / sd**2)
            mode += step / max(1, np.abs(step).max())
        root, noise = np.linalg.cholesky(np.linalg.inv(hessian)), law.rvs(count // 900, rng)
        eta = offset + (drawn := mode + noise @ root.T) @ matrix.T
        rows = (
            y * eta - np.exp(eta) if family == "poisson" else -0.5 * data.w.values * (y - eta) ** 2
        )
        prior = stats.norm.logpdf(drawn, 0, sd).sum(axis=1)
        logs.append(rows @ n + prior - law.logpdf(noise) + np.log(root.diagonal()).sum())
        draws.append(np.column_stack([drawn, np.tile(pair, (len(drawn), 1))]))
    return np.concatenate(logs), np.vstack(draws)


@pytest.mark.parametrize("family", ["gaussian", pytest.param("poisson", marks=pytest.mark.slow)])
def test_disconnected_and_lone_levels_with_weights_and_offsets(family):
    data, priors = awkward_levels(), dict.fromkeys(("Intercept", "x"), pw.Normal(0, 1))
    priors |= dict.fromkeys(("sd(g)", "sd(k)"), pw.HalfNormal(1))
    options = {"var_weights": "w", "sigma": 1.0} if family == "gaussian" else {"draws": 5000}
    with using("by_level"):
        formula = f"{family} ~ x + offset(o) + (1 | g) + (1 | k)"
        fit = pw.fit(
            formula, data, family=family, priors=priors, freq_weights="n", seed=1, **options
        )
    found, sds = fit.result.posterior, np.stack([fit.draws["sd(g)"], fit.draws["sd(k)"]], axis=-1)
    ours = np.concatenate([found.coefficients, *found.effects, sds], axis=-1)
    ours = np.concatenate([ours, ours**2], axis=-1)

    def worst(data):
        logs, draws = by_importance(data, family)
        weight, draws = special.softmax(logs), np.hstack([draws, draws**2])
        mean = weight @ draws
        error = np.hypot(diagnose(ours)["mcse_mean"], np.sqrt(weight**2 @ (draws - mean) ** 2))
        return np.max(np.abs(ours.mean(axis=(0, 1)) - mean) / error)

    assert worst(data) < LIMIT < worst(data.assign(n=1))


def test_a_level_with_no_rows_keeps_the_law_of_correlated_effects():
    """A refit without a level's only row has one."""
    with using("by_level"):
        priors = {"sd(g)": 1.0, "sd(x | g)": 1.0, "cor(g)": 0.8}
        model = model_of("y ~ x + (x | g)", simulate("gaussian", 6, 40, 1.0), priors=priors)
    rows = model.rows.take(np.flatnonzero(model.rows.groups[0].level != 3))
    chains = warm_up(sampler(replace(model, rows=rows, triangle=reduce_rows(rows))))
    chains.advance(out := np.empty((2, 500, chains.shape[1])), 1)
    first, second = (effects[..., 3].ravel() for effects in chains.parameters(out).effects)
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.8, abs=LIMIT * 0.36 / np.sqrt(1000))


@pytest.mark.parametrize("family", ["binomial", "negative_binomial"])
def test_repeated_rows_give_the_density_and_the_draws_of_all_columns(family, monkeypatch):
    options = {"family": family, "freq_weights": "n", "bounds": {"x": (-1, None)}}
    model, found = model_of("y ~ x + z + (1 | g) + (1 | item)", crossed(family), **options), []
    monkeypatch.setattr(repeated_rows, "_LOOK_UP", 1)
    for least in (np.inf, 0):
        monkeypatch.setattr(repeated_rows, "_LEAST_SAVING", least)
        chains = sampler(model)
        core = chains.updates[0]
        assert bool(core.repeated) == (least == 0)
        chains.advance(out := np.empty((2, 5, chains.shape[1])), 1)
        assert np.allclose(chains.state.eta, chains.state.predictors(chains.state.draw))
        component = core.chains.chains[0].components[0]
        found.append((out, *evaluate(core.chains.target, core.thetas(out[0]), component)))
    for whole, short in zip(*found, strict=True):
        assert np.allclose(whole, short, atol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "negative_binomial"])
@pytest.mark.parametrize("bounds", [None, {"x": (0, None)}])
def test_two_factors_are_looked_up_with_the_density_of_all_columns(family, bounds, monkeypatch):
    rng, kept = np.random.default_rng(0), []
    data = pd.DataFrame({"x": rng.normal(size=3000), "s": rng.integers(2, size=3000)})
    data = data.assign(a=rng.integers(50, size=3000), b=rng.integers(40, size=3000))
    data["y"] = rng.logistic(data.x) > 0 if family == "binomial" else rng.geometric(0.3, 3000) - 1

    def keep(problem):
        kept.append(repeated_rows.repeated_rows(problem))
        return kept[-1]

    monkeypatch.setattr("priorwise.inference.mcmc.dense.choice.repeated_rows", keep)
    options = {"family": family, "bounds": bounds, "seed": 1}
    one, two = (pw.fit("y ~ s + C(a) + x + C(b)", data, jobs=jobs, **options) for jobs in (1, 2))
    assert one.summary().equals(two.summary())
    whole, short = kept[0].problem, kept[0].posed()
    assert [len(columns) for _, columns in kept[0].parts] == [40, 49]  # the first has the intercept
    thetas = whole.guess + 0.1 * np.abs(rng.normal(size=(3, len(whole.guess)))) * (
        np.arange(len(whole.guess)) < whole.free
    )
    for each in zip(evaluate(whole.target, thetas), evaluate(short.target, thetas), strict=True):
        assert np.allclose(*each)
    monkeypatch.setattr(repeated_rows, "_LEAST_SAVING", np.inf)
    plain, own = pw.fit("y ~ s + C(a) + x + C(b)", data, **options).summary(), one.summary()
    error = plain["sd"] * np.sqrt(1 / plain["ess_bulk"] + 1 / own["ess_bulk"])
    assert np.all(np.abs(own["mean"] - plain["mean"]) < LIMIT * error)


@settings(derandomize=True, max_examples=5, deadline=None)
@given(st.integers(0, 99))
def test_merged_rows_have_the_same_likelihood(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.integers(2, size=(900, 6)), columns=["y", "x", "z", "t", "n", "v"])
    data = data.assign(g=rng.integers(3, size=900), n=data.n + 1)
    with using("by_level"):
        formula = "y ~ x + offset(t) + (0 + v | g); zero ~ z"
        model = model_of(formula, data, family="zero_inflated_poisson", freq_weights="n")
    merged, beta, effects = merge_equal_rows(model), rng.normal(size=4), [rng.normal(size=3)]
    assert len(merged.rows.size) <= 96
    totals = [
        model.family.evaluate(eta[None], rows.response, rows.size, np.zeros(1))[0] @ rows.frequency
        for rows in (model.rows, merged.rows)
        for eta in [linear_predictors(model, rows, beta, effects)]
    ]
    assert totals[0] == pytest.approx(totals[1])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_specialised_kernels_always_get_the_same_types(family, monkeypatch):
    made = []

    def checked(kernel):
        made.append(kinds := set())
        return lambda *given: kinds.add(tuple(map(numba.typeof, given))) or kernel(*given)

    for module in (conditional_chains, group_chains):
        monkeypatch.setattr(module, "specialised", checked)
    chains = sampler(
        model_of("y ~ x + (x | g) + (1 | k) + (1 | item)", crossed(family), family=family)
    )
    for _ in range(3):
        chains.advance(out := np.empty((2, 3, chains.shape[1])), 1)
        chains.adapt([out])
    assert [len(kinds) for kinds in made] == [1, 1, 1]


@pytest.mark.parametrize(("dear_rows", "tries"), [(0, [1, 2]), (5000, [2, 2])])
def test_only_spreads_that_mix_well_in_many_rows_are_tried_once(dear_rows, tries, monkeypatch):
    monkeypatch.setattr("priorwise.inference.mcmc.groups.chains._DEAR_ROWS", dear_rows)
    groups = sampler(
        model_of("y ~ (1 | g) + (1 | k)", crossed("poisson"), family="poisson")
    ).updates[1]
    noise = np.random.default_rng(0).normal(size=(2, 2, 100))
    groups._choose_tries(np.stack([noise[0], noise[1].cumsum(axis=1)], axis=-1))
    assert np.bincount(np.concatenate([t.moved for t in groups.targets])).tolist() == tries


def test_cross_products_take_more_columns_than_rows():
    data, fits = simulate("gaussian", 6, 12, 1.0), []
    data = data.join(pd.DataFrame(np.random.default_rng(0).normal(size=(12, 12))).add_prefix("v"))
    priors = {f"v{at}": pw.Normal(0, 0.2) for at in range(12)}
    formula = f"y ~ {' + '.join(priors)} + (1 | g) + (1 | h)"
    for method in ("dense", "by_level"):
        with using(method):
            fit = pw.fit(formula, data, priors=priors, sigma=1.0, draws=400, seed=1)
        fits.append(fit.summary(effects=True))
    error = np.hypot(fits[0]["mcse_mean"], fits[1]["mcse_mean"])
    assert np.all(np.abs(fits[0]["mean"] - fits[1]["mean"]) < LIMIT * error)
