"""Shrinkage priors on many columns, as users meet them."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.families import resolve
from priorwise.inference.diagnostics import diagnose
from priorwise.inference.driver import warm_up
from priorwise.inference.mcmc.shrinkage.chains import ShrinkageChains
from priorwise.inference.modes.approximation import approximate_modes
from priorwise.inference.modes.separation import Separation
from priorwise.inference.plan import is_wide, plan, shrunk, using
from priorwise.inference.posterior import Parameters
from priorwise.model.build import build_model
from priorwise.numerics.streams import generators_for
from priorwise.numerics.threads import limited
from tests.oracles import LIMIT

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")


def table(rows, width, correlation=0.0, seed=0):
    """y = 3 + 1.5 x0 - x(width/2) + noise. Neighbouring columns have this correlation."""
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, width))
    for j in range(1, width):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    y = 3 + 1.5 * x[:, 0] - x[:, width // 2] + generator.standard_normal(rows)
    return pd.DataFrame(x + 2).add_prefix("x").assign(y=y)


def formula(data):
    return "y ~ " + " + ".join(data.filter(like="x"))


def fit(data, priors, terms="", draws=250, **options):
    return pw.fit(formula(data) + terms, data, priors=priors, draws=draws, seed=1, **options)


def model_of(data, priors, family="gaussian"):
    law = resolve(family)
    prepared = prepare(formula(data), data, binary=law.binary, reduce=law.gaussian)
    return build_model(prepared, law, priors=priors)


def assert_agree(one, other):
    """Two fits' shares of draws below their common quartiles differ by Monte Carlo error only."""
    for name in set(one.draws) & set(other.draws):
        pair = [one.draws[name], other.draws[name]]
        cuts = np.quantile(np.concatenate(pair, axis=None), [0.25, 0.5, 0.75])
        below = [1.0 * (draws[..., None] < cuts) for draws in pair]
        error = np.hypot(*(diagnose(side)["mcse_mean"] for side in below))
        gap = below[0].mean(axis=(0, 1)) - below[1].mean(axis=(0, 1))
        assert np.all(np.abs(gap) < LIMIT * error), name


def by_both_engines(*given, **options):
    for method in ("shrinkage", "dense"):
        with using(method):
            yield fit(*given, **options)


@pytest.mark.parametrize(
    "family", ["gaussian", "laplace", "lptn", "binomial", "negative_binomial", "gamma"]
)
def test_wide_and_dense_agree_on_blocks_beside_beliefs(family):
    data = table(60, 8, 0.7)
    counts = np.random.default_rng(1).poisson(np.exp(data.y / 2))
    responses = {"binomial": data.y > 3, "negative_binomial": counts, "gamma": np.exp(data.y / 2)}
    data["y"] = responses.get(family, data.y)
    priors = {
        "x0": pw.LPTN(1, 0.1),
        "x1 - x2": pw.Normal(0, 0.2),
        ("x3", "x4"): pw.DoublePareto(2, pw.HalfNormal(1)),
        ("x5", "x6", "x7"): pw.Lasso(pw.Gamma(2, 1)),
    }
    assert_agree(*by_both_engines(data, priors, family=family))


def test_rival_sources_bounds_and_a_joint_prior_beside_shrunk_columns():
    rivals = [pw.LPTN(1.3, 0.01), pw.LPTN(1.7, 0.01)]
    priors = {"x0": rivals, "x1": pw.Flat(), ("x2", "x3"): pw.ZellnerSiow(), "*": pw.Lasso()}
    options = {"bounds": {"x1": (0.3, None)}}
    assert_agree(*by_both_engines(table(60, 8, 0.3), priors, **options))


@pytest.mark.parametrize(("count", "far", "noise"), [(4, 8, 0.8), (5, 20, 0.5)])
def test_rows_of_high_leverage_are_weighed_as_outliers_or_as_the_truth(count, far, noise):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((40, 3))
    y = x[:, 0] + noise * generator.standard_normal(40)
    x[:count, 0] = far + 0.3 * generator.standard_normal(count)
    y[:count] = -far + 0.5 * generator.standard_normal(count)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    by_default = fit(data, pw.Horseshoe(), family="lptn")  # by columns, unless those cannot cross
    with using("dense"):
        assert_agree(by_default, fit(data, pw.Horseshoe(), family="lptn"))


@pytest.mark.slow
def test_many_groups_beside_shrunk_columns():
    data, level = table(150, 6), np.arange(150) % 50
    data = data.assign(g=level.astype(str), y=data.y + np.sin(level**2))
    assert_agree(*by_both_engines(data, pw.Lasso(), " + (1 | g)"))


def grouped(levels):
    """Columns that vary mostly between the groups, in which x0's slope varies too."""
    generator, level = np.random.default_rng(0), np.arange(6 * levels) % levels
    x = generator.normal(size=(levels, 3))[level] + 0.2 * generator.normal(size=(len(level), 3))
    effects = generator.normal(size=(2, levels))[:, level]
    y = (1 + 0.4 * effects[0]) * x[:, 0] + effects[1] + 0.3 * generator.normal(size=len(level))
    return pd.DataFrame(x).add_prefix("x").assign(y=y, g=level.astype(str))


@pytest.mark.parametrize(
    ("levels", "term"),
    [
        (12, "(x0 | g)"),
        pytest.param(50, "(1 | g)", marks=pytest.mark.slow),
        pytest.param(50, "(x0 | g)", marks=pytest.mark.slow),
    ],
)
def test_a_slab_too_wide_to_matter_changes_nothing_beside_groups(levels, term):
    priors = pw.Horseshoe(slab=1e4), pw.Horseshoe()
    capped, plain = (fit(grouped(levels), prior, f" + {term}") for prior in priors)
    assert "by columns" in capped.to_dict()["method"]
    assert "by columns" not in plain.to_dict()["method"]
    assert_agree(capped, plain)


@pytest.mark.parametrize(("prior", "method"), [(None, "by_level"), (2, "shrinkage")])
def test_a_small_horseshoe_beside_groups_joins_the_dense_core(prior, method):
    data, law = grouped(50).assign(y=lambda data: data.y > 0), resolve("binomial")
    prepared = prepare(formula(data) + " + (1 | g)", data, binary=True)
    assert plan(build_model(prepared, law, priors=pw.Horseshoe(slab=prior))).method == method


@pytest.mark.parametrize(
    ("prior", "family"),
    [
        (pw.Horseshoe(), "gaussian"),
        pytest.param(pw.Lasso(), "gaussian", marks=pytest.mark.slow),
        pytest.param(pw.Horseshoe(), "student", marks=pytest.mark.slow),
        pytest.param(pw.Horseshoe(), "lptn", marks=pytest.mark.slow),
    ],
)
def test_spectra_mix_within_a_few_iterations(prior, family):
    """Smooth curves at 40 wavelengths, and a response that follows a second difference."""
    generator, grid = np.random.default_rng(0), np.linspace(0, 1, 40)
    peaks = np.exp(-0.5 * ((grid - np.linspace(0, 1, 12)[:, None]) / 0.12) ** 2)
    x = generator.normal(size=(100, 12)) @ peaks + 1e-3 * generator.normal(size=(100, 40))
    y = 20 * (x[:, 12] - 2 * x[:, 15] + x[:, 18]) + 0.3 * generator.normal(size=100)
    model = model_of(pd.DataFrame(x).add_prefix("x").assign(y=y), prior, family)
    generators = generators_for(np.random.SeedSequence(1), 4)
    starts = [approximate_modes(model, generators[0])[0].start] * 4
    chains = warm_up(ShrinkageChains(model, shrunk(model), starts, generators))
    assert chains.collapsed is chains.by_precision is not None
    chains.advance(out := np.empty((4, 500, chains.shape[1])), 1)
    assert 2000 / diagnose(out[..., :43])["ess_bulk"].min() < 25


@pytest.mark.slow
def test_a_wide_lasso_mixes_with_few_sweeps_between_its_updates_by_rows():
    data = table(100, 400, 0.5)
    model = model_of(data.assign(y=data.y + 2 * data.iloc[:, 5:50:9].sum(axis=1)), pw.Lasso())
    generators = generators_for(np.random.SeedSequence(1), 4)
    starts = [approximate_modes(model, generators[0])[0].start] * 4
    chains = warm_up(ShrinkageChains(model, shrunk(model), starts, generators))
    assert chains.collapsed is chains.by_rows is not None
    assert chains.moves.sweep_rate < 1
    chains.advance(out := np.empty((4, 400, chains.shape[1])), round(chains.period))
    assert 1600 / diagnose(out[..., :403])["ess_bulk"].min() < 12


def test_a_few_effects_among_smooth_curves_mix_too():
    """Most columns are shrunk to nothing, and so are far from crowded."""
    generator = np.random.default_rng(3)
    x = 5 * ndimage.gaussian_filter1d(generator.normal(size=(200, 160)), 6, axis=1)[:, 20:140]
    x += 0.01 * generator.normal(size=x.shape)
    y = 2 * x[:, 20] - 3 * x[:, 60] + 2 * x[:, 66] + 0.3 * generator.standard_t(4, size=200)
    found = fit(pd.DataFrame(x).add_prefix("x").assign(y=y), pw.Horseshoe())
    assert found.result.posterior.convergence.steps_per_draw < 10


@pytest.mark.parametrize(("draws", "left"), [(0, True), (3, True), (25, False), (50, False)])
def test_a_mode_is_left_unless_a_chain_stays_in_it(draws, left):
    gap, early = Separation("x", np.ones(1), 0.0, np.full(2, 0.5), True), np.zeros((4, 50, 1))
    early[0, :draws] = 1
    assert gap.unless_left(Parameters(early, early[..., :0])).left == left


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_collapsed_updates_give_the_same_draws_on_any_number_of_cores(family):
    model, found = model_of(table(40, 30, 0.99), pw.Horseshoe(), family), []
    start = approximate_modes(model, np.random.default_rng(0))[0].start
    for jobs in (1, 3):
        generators = generators_for(np.random.SeedSequence(1), 4)
        chains = ShrinkageChains(model, shrunk(model), [start] * 4, generators)
        chains.collapsed = chains._cheaper_update(loose=family == "gaussian")
        if chains.by_precision:
            chains._lean_on(chains.by_precision, 1, chains.thetas, None)
        with limited(jobs):
            chains.advance(out := np.empty((4, 30, chains.shape[1])), 1)
        assert len(chains.batches(30)) == 4
        found.append(out)
    assert np.array_equal(*found)


@pytest.mark.slow
def test_the_update_by_rows_follows_rows_that_are_whitened_afresh(monkeypatch):
    def by_rows(chains, *_):
        chains.collapsed, chains.period = chains._cheaper_update(loose=True), 1

    data = table(25, 30).assign(t=np.arange(25))
    data["y"] += 3 * np.sin(data.t / 3)
    given = data, pw.Horseshoe(), " + ar(t)"
    monkeypatch.setattr(ShrinkageChains, "_choose_collapsed", lambda *_: None)
    by_columns = fit(*given, sigma=pw.InverseGamma(3, 3))
    monkeypatch.setattr(ShrinkageChains, "_choose_collapsed", by_rows)
    assert_agree(by_columns, fit(*given, sigma=pw.InverseGamma(3, 3)))


def test_a_belief_beside_a_horseshoe_has_its_row_in_the_conflict_table():
    data = table(80, 30, 0.9)
    found = fit(data, {"x0": pw.LPTN(-1, 0.05), "*": pw.Horseshoe()}).conflicts().iloc[0]
    without = fit(data, {"x0": pw.Flat(), "*": pw.Horseshoe()}).draws["x0"]
    assert found.verdict == "set aside"
    assert found.without_mean == pytest.approx(without.mean(), abs=0.25 * without.std())


@pytest.mark.parametrize("method", ["shrinkage", "dense"])
def test_the_bayesian_lasso_gives_the_published_penalty(reference, method):
    case = json.loads((reference / "published/diabetes.json").read_text())
    lasso = pw.Lasso(pw.Gamma(1, 1.78, squared=True), standardize="length")
    with using(method):
        found = pw.fit(case["formula"], reference / "published/diabetes.csv", priors=lasso, seed=1)
    published = case["published"]["hyperprior"]["lambda_median"]
    assert np.median(found.draws["penalty"]) == pytest.approx(published, abs=0.02)


@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([None, 1.0]))
def test_conclusions_do_not_depend_on_units(y_power, x_power, slab):
    data, prior = table(40, 6), pw.Horseshoe(slab=slab)
    plain = fit(data, prior)
    scaled = fit(data.assign(y=data.y * 10.0**y_power, x0=data.x0 * 10.0**x_power), prior)
    units = {"x0": y_power - x_power, "x1": y_power, "sigma": y_power, "global_scale": 0}
    restored = {name: scaled.draws[name] / 10.0**power for name, power in units.items()}
    assert_agree(plain, type("Restored", (), {"draws": restored}))


def test_twelve_rows_keep_the_prior_variance_in_unobserved_directions():
    data = table(12, 900)
    found = fit(data, pw.Lasso(5.0), sigma=1.0, draws=100)
    slopes = np.stack([found.draws[f"x{j}"] * data[f"x{j}"].std() for j in range(900)])
    lost = (1 + 3 / 2) * 11 / 900  # by Edgeworth's expansion, for an excess kurtosis of 3
    assert slopes.var(axis=(1, 2)).mean() == pytest.approx(2 / 25 * (1 - lost), rel=0.02)


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_copies_of_a_column_share_its_signal_evenly(family):
    data = table(80, 20)
    data = data.assign(x40=data.x0, x41=-2 * data.x0, x42=1.0)
    found = fit(data, pw.Horseshoe(), family=family).draws
    parts = np.array([found["x0"], found["x40"], -2 * found["x41"]])
    assert parts.sum(axis=0).std() < 0.2
    assert parts.mean(axis=(1, 2)) == pytest.approx(parts.mean(), abs=0.15)


def test_a_nearly_exact_fit_is_found():
    data = table(60, 20, 0.9)
    noise = 1e-7 * np.random.default_rng(1).standard_normal(60)
    found = fit(data.assign(y=data.x0 + data.x2 + noise), pw.Horseshoe()).draws
    assert np.abs(found["x0"] - 1).max() < 1e-6


def test_a_fixed_scale_takes_no_convergence_check():
    assert fit(table(40, 4), pw.Horseshoe(0.1)).converged


@pytest.mark.parametrize(("correlation", "most"), [(0.5, 25), (0.99, 40)])
def test_every_coefficient_mixes_within_a_few_sweeps(correlation, most):
    model = model_of(table(200, 400, correlation), pw.Horseshoe())
    generators = generators_for(np.random.SeedSequence(1), 4)
    starts = [approximate_modes(model, generators[0])[0].start] * 4
    chains = warm_up(ShrinkageChains(model, shrunk(model), starts, generators))
    chains.advance(out := np.empty((4, 250, chains.shape[1])), 4)
    effective = diagnose(out[..., :402])["ess_bulk"]
    assert 4000 / effective.min() < most


def test_the_engine_follows_sizes_and_shapes():
    few, many = table(30, 10), table(30, 150)
    assert is_wide(model_of(few, pw.Horseshoe()))
    assert is_wide(model_of(many, pw.Lasso()))
    assert not is_wide(model_of(few, pw.Lasso()))
    assert not is_wide(model_of(many, pw.Ridge()))


def test_a_model_too_wide_for_any_sampler_is_refused():
    with pytest.raises(pw.PriorwiseError, match=r"1,101 of its coefficients.*Horseshoe"):
        fit(table(20, 1100), pw.Student(0, 1), sigma=1.0)


def test_a_few_shrunk_columns_do_not_stick_at_a_small_learned_scale():
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(20, 3))).add_prefix("x")
    data["y"] = generator.poisson(np.exp(-2 * data.x0))
    options = {"family": "poisson", "priors": pw.DoublePareto(rate=None), "draws": 250}
    fits = (pw.fit("y ~ x0 + x1 + x2", data, **options, seed=seed) for seed in range(8))
    assert max(fit.result.posterior.convergence.steps_per_draw for fit in fits) <= 6
