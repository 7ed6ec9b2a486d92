"""Each shrinkage prior against quadrature on two coefficients, through each way to sample it."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.families import resolve
from priorwise.inference.diagnostics import diagnose
from priorwise.inference.driver import warm_up
from priorwise.inference.mcmc.gibbs import Gibbs
from priorwise.inference.mcmc.shrinkage.chains import ShrinkageChains
from priorwise.inference.mcmc.shrinkage.collapsed_update import CollapsedUpdate
from priorwise.inference.mcmc.shrinkage.precision_update import PrecisionUpdate
from priorwise.inference.modes.approximation import approximate_modes
from priorwise.inference.plan import shrunk, using
from priorwise.inference.solve import solve
from priorwise.model.build import build_model
from priorwise.numerics.streams import generators_for
from tests.oracles import LIMIT, Marginal, assert_matches, log_rows, log_standard, misses

SIGMA, SLOW = pw.HalfNormal(2), pytest.mark.slow


@functools.cache
def table(family, correlation=0.6, rows=14):
    generator = np.random.default_rng(5)
    a, noise = generator.standard_normal((2, rows))
    b = correlation * a + np.sqrt(1 - correlation**2) * noise
    a, b = a / a.std(ddof=1), b / b.std(ddof=1)
    if family == "binomial":
        y = generator.binomial(1, special.expit(a))
    elif family == "poisson":
        y = generator.poisson(np.exp(0.8 * a))
    else:
        y = 1.2 * a + 0.7 * generator.standard_normal(rows)
    return pd.DataFrame({"a": a, "b": b, "y": y})


def density(prior, beta, sigma, scale):
    """(values, scales): the prior as its documentation defines it."""
    b = np.abs(beta[:, None]) / sigma
    if isinstance(prior, pw.Ridge):
        return stats.norm.pdf(b, 0, scale) / sigma
    if isinstance(prior, pw.Lasso):
        return stats.laplace.pdf(b, 0, scale) / sigma
    if isinstance(prior, pw.DoublePareto):
        return stats.lomax.pdf(b, prior.shape, 0, scale) / (2 * sigma)
    if isinstance(prior, pw.Horseshoe):
        widths = np.exp(np.arange(-16, 16, 0.5))
        variance = 1 / ((scale[:, None] * widths) ** -2 + (prior.slab or np.inf) ** -2)
        normal = np.exp(-0.5 * b[..., None] ** 2 / variance) / np.sqrt(2 * np.pi * variance)
        return normal @ (widths / (np.pi * (1 + widths**2))) / sigma
    z = (beta[:, None] - prior.loc) / prior.scale
    return np.exp(log_standard(type(prior).__name__.lower(), z, prior)) + 0 * scale


def quadrature(data, first, second, family="gaussian", fixed=None, below=np.inf):
    """Marginals of a, b, sigma and the shared scale, which is half-Cauchy unless it is fixed."""
    even = np.linspace(-1, 1, 280)
    grids = [getattr(p, "loc", 0) + 1e-4 * np.sinh(12 * even) for p in (first, second)]
    sigmas = np.exp(np.linspace(-1.6, 1.4, 32)) if resolve(family).location_scale else np.ones(1)
    scales = np.exp(np.linspace(-9, 7, 48)) if fixed is None else np.array([fixed])
    eta = grids[0][:, None, None] * data.a.values + grids[1][:, None] * data.b.values
    masses = {"a": 0, "b": 0, "scale": 0, "sigma": []}
    for sigma in sigmas:
        rows = np.exp(log_rows(family, data.y.values, eta, sigma).sum(axis=-1))
        rows *= np.outer(*[np.cosh(12 * even)] * 2) * sigma * np.exp(-(sigma**2) / 8)
        rows *= (grids[0] < below)[:, None]
        one = density(first, grids[0], sigma, scales)
        two = one if first == second else density(second, grids[1], sigma, scales)
        one = one * scales / (1 + scales**2)
        by_a = one * (rows @ two)
        masses["a"] += by_a.sum(axis=1)
        masses["b"] += (two * (rows.T @ one)).sum(axis=1)
        masses["scale"] += by_a.sum(axis=0)
        masses["sigma"].append(by_a.sum())
    values = {"a": grids[0], "b": grids[1], "scale": np.log(scales), "sigma": sigmas}
    return {
        name: Marginal(values[name], np.divide(mass, np.sum(mass)))
        for name, mass in masses.items()
        if len(mass) > 1
    }


def without_small_moves(moves):
    return moves._replace(**{n: getattr(moves, n)[:0] for n in ("order", "swaps", "trades")})


def by_precision_alone(chains):
    """Only sigma and the sites' components are left to the other moves."""
    chains.advance(pilot := np.empty((4, 10, chains.shape[1])), 5)
    target, local_scales = chains.target, chains.local_scales
    chains.collapsed, chains.period = PrecisionUpdate(chains.problem, target, 4), 1
    chains.collapsed.adapt(chains.moves.swaps, local_scales, np.vstack(list(pilot)), None)
    chains.collapsed.walks[["step", "yielding"]] = 1, 1
    of_sigma = target.scale_moves[target.scale_moves[:, target.dense.sigma] == 1][:1]
    chains.target = target._replace(scale_moves=of_sigma)
    chains.moves = without_small_moves(chains.moves)._replace(block_rate=0.0)
    return 6


def one_kind_of_move(chains, engine):
    """Switch off all but the moves under test. Returns the iterations for each draw."""
    chains.collapsed = None
    if engine == "columns":
        chains.moves = chains.moves._replace(block_rate=0.0)
    if engine == "block alone":
        chains.moves = without_small_moves(chains.moves)
    if engine == "precision":
        return by_precision_alone(chains)
    if engine == "walks":  # of the λ, which no member's move then helps
        by_precision_alone(chains)
        chains.collapsed.moves[0].presence[:], chains.collapsed.moves[0].large[:] = 0, np.inf
        chains.moves = chains.moves._replace(sweep_rate=0.0)
        return 12
    if engine not in ("collapsed", "mixed", "light"):
        return 20
    chains.collapsed, chains.period = CollapsedUpdate(chains.target, chains.generators), 1
    chains.collapsed.steps[:] = 1
    chains.target = chains.target._replace(scale_moves=chains.target.scale_moves[:0])
    if engine == "collapsed":
        chains.moves = without_small_moves(chains.moves)._replace(block_rate=0.0)
    if engine == "light":  # tails, whose λ only walk
        chains.moves = chains.moves._replace(sweep_rate=0.0, block_rate=0.0)
        for own in chains.collapsed.chains:
            own.visits = 0
    return 3


def draw(engine, data, priors, family="gaussian", draws=2000, **options):
    law, seed = resolve(family), np.random.SeedSequence(3)
    prepared = prepare("y ~ 0 + a + b", data, binary=law.binary, reduce=law.gaussian)
    sigma = SIGMA if law.location_scale else None
    model = build_model(prepared, law, priors=priors, sigma=sigma, **options)
    if engine == "dense":
        with using("dense"):
            posterior = solve(model, draws // 2, 4, seed)
        coefficients, scales = posterior.coefficients, posterior.hyperparameters
    else:
        generators = generators_for(seed, 4)
        starts = [approximate_modes(model, generators[0])[0].start] * 4
        kind = Gibbs if engine == "gibbs" else ShrinkageChains
        chains = warm_up(kind(model, shrunk(model), starts, generators))
        thin = 3 if engine == "gibbs" else one_kind_of_move(chains, engine)
        fewer = {"gibbs": 2, "precision": 4, "walks": 2, "light": 4, "collapsed": 8, "mixed": 8}
        out = np.empty((4, draws // fewer.get(engine, 1), chains.shape[1]))
        chains.advance(out, thin)
        coefficients, log_scales, _ = chains.parameters(out)
        scales = np.exp(log_scales)
    found = {"sigma": scales[..., 0], "scale": np.log(scales[..., -1])}
    return {"a": coefficients[..., 0], "b": coefficients[..., 1], **found}


@functools.cache
def truth(prior, family="gaussian"):
    return quadrature(table(family), prior, prior, family)


SMOOTH = [pw.Lasso(), pw.DoublePareto(2, None), pw.Ridge()]
POLES = [pw.Horseshoe(), pw.Horseshoe(slab=0.7)]


@pytest.mark.parametrize("engine", ["columns", "block", pytest.param("collapsed", marks=SLOW)])
@pytest.mark.parametrize("prior", SMOOTH + POLES, ids=repr)
def test_each_prior_matches_quadrature(prior, engine):
    assert_matches(draw(engine, table("gaussian"), prior), truth(prior), efficiency=0.4)


@pytest.mark.parametrize("prior", [*SMOOTH, POLES[0]], ids=repr)
def test_the_dense_sampler_matches_it_too(prior):
    assert_matches(draw("dense", table("gaussian"), prior), truth(prior))


@pytest.mark.parametrize("engine", ["columns", "block"])
@pytest.mark.parametrize(
    ("family", "prior"),
    [("binomial", POLES[1]), ("poisson", POLES[0]), pytest.param("student", SMOOTH[0], marks=SLOW)],
    ids=repr,
)
def test_other_families_are_exact_on_few_rows(family, prior, engine):
    assert_matches(draw(engine, table(family), prior, family), truth(prior, family), 0.4)


@pytest.mark.parametrize("engine", ["block", pytest.param("precision", marks=SLOW)])
@pytest.mark.parametrize("wrong", [pw.Lasso(), pw.Horseshoe(slab=2), pw.DoublePareto(1, None)])
def test_a_wrong_target_fails(wrong, engine):
    found = draw(engine, table("gaussian"), wrong)
    assert max(misses(found, truth(pw.Horseshoe()), 0.4).values()) > 2 * LIMIT


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_near_copies_share_a_signal_under_a_sharp_prior(family):
    data, prior = table(family, 0.995, 30), pw.Horseshoe(0.01)
    oracle = quadrature(data, prior, prior, family, fixed=0.01)
    assert 0.2 < oracle["a"].mass[oracle["a"].values > 0.3].sum() < 0.8
    assert_matches(draw("columns", data, prior, family), oracle, 0.4)


@pytest.mark.parametrize(
    ("engine", "family"),
    [("columns", "gaussian"), ("block", "poisson"), ("gibbs", "gaussian")],
)
def test_a_belief_is_weighed_against_a_shrunk_neighbour(engine, family):
    shape, scale = ((0.98, 14), 0.003) if family == "gaussian" else ((0.9, 70), 0.001)
    data, belief, prior = table(family, *shape), pw.LPTN(0, 0.02), pw.Horseshoe(scale)
    oracle = quadrature(data, belief, prior, family, fixed=scale)
    assert 0.1 < oracle["a"].mass[np.abs(oracle["a"].values) < 0.1].sum() < 0.9
    assert_matches(draw(engine, data, {"a": belief, "b": prior}, family), oracle)


@pytest.mark.parametrize("engine", ["block", pytest.param("collapsed", marks=SLOW)])
def test_a_belief_beside_a_learned_scale(engine):
    data, belief, prior = table("gaussian"), pw.LPTN(0.4, 0.2), pw.Horseshoe()
    found = draw(engine, data, {"a": belief, "b": prior})
    assert_matches(found, quadrature(data, belief, prior))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_block_move_alone_weighs_a_belief_against_a_shrunk_neighbour(family):
    data, belief, prior = table(family, 0.9), pw.LPTN(0, 0.1), pw.Horseshoe()
    found = draw("block alone", data, {"a": belief, "b": prior}, family)
    assert_matches(found, quadrature(data, belief, prior, family), 0.4)


def test_data_that_press_on_a_bound():
    data, prior = table("gaussian"), pw.Horseshoe()
    found = draw("block", data, prior, bounds={"a": (None, 0)})
    assert_matches(found, quadrature(data, prior, prior, below=0))


def test_the_collapsed_update_takes_turns_with_the_other_moves():
    assert_matches(draw("mixed", table("gaussian"), POLES[0]), truth(POLES[0]))


@SLOW
def test_walks_take_turns_with_the_collapsed_update():
    found = draw("light", table("gaussian"), pw.Lasso())
    assert_matches(found, truth(pw.Lasso()))
    assert max(misses(found, truth(pw.Horseshoe())).values()) > LIMIT


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        ("gaussian", POLES[1]),
        ("poisson", POLES[0]),
        *(pytest.param("gaussian", prior, marks=SLOW) for prior in [*SMOOTH, POLES[0]]),
        pytest.param("binomial", POLES[1], marks=SLOW),
        ("student", SMOOTH[0]),
        pytest.param("lptn", POLES[0], marks=SLOW),
        pytest.param("laplace", POLES[1], marks=SLOW),
    ],
    ids=repr,
)
def test_the_update_by_precision_is_exact(family, prior):
    assert_matches(draw("precision", table(family), prior, family), truth(prior, family), 0.1)


def test_local_scales_may_walk_in_place_of_a_sweep():
    assert_matches(draw("walks", table("gaussian"), POLES[1]), truth(POLES[1]))


@SLOW
def test_drawn_weights_take_weighted_rows_and_an_absurd_outlier():
    data = table("student").assign(v=np.linspace(0.3, 3, 14), n=np.arange(14) % 3 + 1)
    data.loc[0, "y"] = 1e30
    law, found = resolve("student"), []
    prepared = prepare("y ~ 0 + a + b", data, var_weights="v", freq_weights="n")
    model = build_model(prepared, law, priors=pw.Horseshoe(), sigma=SIGMA)
    for engine in ("block", "precision"):
        generators = generators_for(np.random.SeedSequence(1), 4)
        starts = [approximate_modes(model, generators[0])[0].start] * 4
        chains = warm_up(ShrinkageChains(model, shrunk(model), starts, generators))
        thin = one_kind_of_move(chains, engine)
        chains.advance(out := np.empty((4, 4000, chains.shape[1])), thin)
        found.append(
            diagnose(chains.monitored(out)[1]) | {"mean": chains.monitored(out)[1].mean((0, 1))}
        )
    assert chains.collapsed.mixture.size
    assert chains.collapsed.acceptance > 0.5
    error = np.hypot(*(each["mcse_mean"] for each in found))
    assert np.all(np.abs(found[0]["mean"] - found[1]["mean"]) < LIMIT * error)


@SLOW
def test_the_update_by_precision_keeps_beliefs_and_bounds():
    data, belief, prior = table("gaussian"), pw.LPTN(0.4, 0.2), pw.Horseshoe()
    found = draw("precision", data, {"a": belief, "b": prior})
    assert_matches(found, quadrature(data, belief, prior))
    found = draw("precision", data, prior, bounds={"a": (None, 1)})
    assert_matches(found, quadrature(data, prior, prior, below=1), 0.1)


@SLOW
def test_a_difference_of_collinear_columns_passes_between_pairs():
    """Against importance sampling of the variances from their prior, with a known sigma of 1."""
    generator = np.random.default_rng(2)
    x = np.cumsum(generator.standard_normal((30, 6)) * [1, *[0.1] * 5], axis=1)
    x /= x.std(axis=0, ddof=1)
    y = 5 * (x[:, 1] - x[:, 4]) + generator.standard_normal(30)
    log_scale, log_local = (np.log(np.abs(generator.standard_cauchy((400_000, k)))) for k in (1, 6))
    sd = np.exp(log_scale + log_local)
    precision, pull = np.eye(6) + sd[:, None] * (x.T @ x) * sd[..., None], sd * (x.T @ y)
    squares = np.vecdot(pull, np.linalg.solve(precision, pull[..., None])[..., 0])
    weight = special.softmax(0.5 * (squares - np.linalg.slogdet(precision)[1]))

    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    prepared = prepare("y ~ 0 + " + " + ".join(data.columns[:-1]), data, reduce=True)
    model = build_model(prepared, resolve("gaussian"), priors=pw.Horseshoe(), sigma=1.0)
    generators = generators_for(np.random.SeedSequence(1), 4)
    starts = [approximate_modes(model, generators[0])[0].start] * 4
    chains = warm_up(ShrinkageChains(model, shrunk(model), starts, generators))
    by_precision_alone(chains)
    moves = chains.collapsed.moves[0]
    moves.large[:], moves.presence[:] = 1, np.linspace(0.2, 0.9, 6)
    found, out = np.empty((4, 10_000, 7)), np.empty((4, 1, chains.shape[1]))
    for at in range(found.shape[1]):
        chains.advance(out, 2)
        found[:, at, 0] = chains.parameters(out).log_scales[:, 0, -1]
        found[:, at, 1:] = np.log(chains.local_scales)
    for cut in (-1, 0, 1, 2):
        ours, theirs = 1.0 * (found < cut), np.hstack([log_scale, log_local]) < cut
        expected = weight @ theirs
        error = np.hypot(diagnose(ours)["mcse_mean"], np.sqrt(weight**2 @ (theirs - expected) ** 2))
        assert np.all(np.abs(ours.mean(axis=(0, 1)) - expected) < LIMIT * error)
        assert error.max() < 0.007


@pytest.mark.parametrize("prior", [pw.Lasso(), pw.DoublePareto(0.3), pw.DoublePareto(40), POLES[0]])
def test_a_shape_is_the_mixture_that_it_claims(prior):
    prepared = prepare("y ~ 0 + a + b", table("gaussian"), reduce=True)
    shape = build_model(prepared, resolve("gaussian"), priors=prior).blocks[0].shape
    logs, z = np.arange(-40, 40, 0.02), np.geomspace(1e-3, 8, 9)
    terms = stats.norm.logpdf(z[:, None], 0, np.exp(logs)) + shape.log_mixing(logs)
    mixed = special.logsumexp(terms, axis=1) + np.log(0.02)
    assert mixed == pytest.approx(shape.log_density(z), abs=1e-7)
