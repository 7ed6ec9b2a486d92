"""No fit passes its convergence check with a planted mode missed or weighed wrongly."""

import contextlib
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference.plan import METHODS
from tests.oracles import quadrature
from tests.planted import oracle
from tests.planted.judge import DEFAULT, ERROR, FLAGGED, RIGHT, ROUTES, SILENT_MISS, compare, judge
from tests.planted.kinds import KINDS, draw
from tests.planted.problems import COMPARABLE, DOMINANT, numbered, problem


def outcome(chosen, route):
    """None if the route cannot take the problem."""
    verdict = judge(known := problem(*chosen), route)
    assert not verdict or verdict.outcome not in (SILENT_MISS, ERROR), f"{known}: {verdict}"
    return verdict and verdict.outcome


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_by_default(kind):
    assert outcome((kind, 0), DEFAULT) == RIGHT


@pytest.mark.parametrize("route", METHODS)
def test_each_route_until_it_is_right_twice(route):
    """The first two problems have a dominant mode, which chains with no jumps can get right."""
    order = [("scale", 3), ("belief+shrinkage", 3), *numbered(3 * len(KINDS))]
    outcomes = (outcome(chosen, route) for chosen in order)
    assert len(list(islice(filter(RIGHT.__eq__, filter(None, outcomes)), 2))) == 2


@pytest.mark.parametrize("route", ["by_level", pytest.param("shrinkage", marks=pytest.mark.slow)])
def test_chains_with_no_jumps_flag_modes_of_like_weight(route):
    assert FLAGGED in (outcome(chosen, route) for chosen in numbered(len(KINDS))[::-1])


@pytest.mark.slow
def test_no_silent_miss_in_500_problems():
    assert {outcome(chosen, route) for chosen in numbered(500) for route in ROUTES} >= {RIGHT}


def exact_draws(planted, seed=1):
    """Draws in the shape of a fit's, resampled from a run of the oracle with other numbers."""
    generator = np.random.default_rng(seed)
    draws, log_weights = oracle.weighted_draws(planted, generator)
    picks = generator.choice(len(log_weights), (4, 1000), p=special.softmax(log_weights))
    return {name: values[picks] for name, values in draws.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_the_judge_passes_true_draws_and_fails_either_mode_alone(kind):
    known = problem(kind, 0)
    assert abs(known.answer["log_odds"]) < COMPARABLE
    draws = exact_draws(known.planted)
    right, detail = compare(draws, known.planted, known.answer)
    assert right, detail
    inside = known.planted.holds(draws["a"])
    for kept in (inside, ~inside):
        alone = {name: np.resize(values[kept], kept.shape) for name, values in draws.items()}
        assert not compare(alone, known.planted, known.answer)[0]


@pytest.mark.slow
def test_a_second_run_of_the_oracle_agrees_in_500_problems():
    """So the oracle's errors are honest, and the judge raises no false alarm."""
    compared = 0
    for known in (problem(*chosen) for chosen in numbered(500)):
        with contextlib.suppress(oracle.UnreliableError):
            right, detail = compare(exact_draws(known.planted), known.planted, known.answer)
            assert right, f"{known}: {detail}"
            compared += 1
    assert compared > 480


def test_the_judge_fails_a_few_draws_in_a_negligible_mode():
    known = problem("leverage", 3)
    assert known.answer["log_odds"] > DOMINANT
    draws = exact_draws(known.planted)
    assert compare(draws, known.planted, known.answer)[0]
    draws["a"][0, :40] = 0
    assert not compare(draws, known.planted, known.answer)[0]


def wider_beliefs(model):
    sources = [source.replace(scale=3 * source.scale) for source in model.beliefs["a"]]
    return replace(model, beliefs=model.beliefs | {"a": sources})


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("belief", wider_beliefs),
        ("leverage", lambda model: replace(model, family=pw.families.Student(2))),
        ("scale", lambda model: replace(model, shrinkage=pw.Ridge(pw.Lomax(1, 1)))),
        ("spread", lambda model: replace(model, spread=pw.HalfNormal(1))),
    ],
)
def test_the_judge_fails_a_wrong_target(kind, change):
    known = problem(kind, 0)
    draws = exact_draws(replace(known.planted, model=change(known.planted.model)))
    assert not compare(draws, known.planted, known.answer)[0]


def test_the_oracle_refuses_to_answer_beside_a_spike_that_it_was_not_told_of():
    planted = problem("belief", 0).planted
    beta, effects = planted.modes[0]
    untold = replace(planted, modes=[(beta, effects), (beta + 0.01, effects)])
    with pytest.raises(oracle.UnreliableError, match="worth only"):
        oracle.answer(untold, np.random.default_rng(1))


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("belief", "gaussian"),
        ("belief", "poisson"),
        ("rivals", "binomial"),
        ("belief-sigma", "gaussian"),
        pytest.param("belief-sigma", "student", marks=pytest.mark.slow),
        pytest.param("belief-sigma", "gamma", marks=pytest.mark.slow),
        pytest.param("belief-sigma", "negative_binomial", marks=pytest.mark.slow),
    ],
)
def test_the_oracle_agrees_with_quadrature(kind, family):
    problems = (problem(kind, seed) for seed in range(50) if seed % 4 < 3)
    known = next(p for p in problems if p.planted.model.family.name == family)
    model = known.planted.model
    beliefs = model.beliefs | {"Intercept": model.beliefs["Intercept"][0]}
    options = {"sigma": getattr(model.family, "dispersion", model.sigma), "size": model.trials}
    exact = quadrature(model.arguments()[1], model.names, beliefs, family=model.family, **options)
    share, mean = known.answer["share"], known.answer["quantities"]["a"]
    for found, values in (
        (share, known.planted.holds(exact["a"].values)),
        (mean, exact["a"].values.clip(*mean["limits"])),
    ):
        error = np.sqrt(found["variance"] / found["effective"])
        assert found["mean"] == pytest.approx(exact["a"].mass @ values, abs=4 * error)


def test_the_oracle_agrees_with_dense_algebra_under_a_ridge_beside_groups():
    """Given the scales the response is normal, so a grid over them gives their posterior."""
    drawn = (draw("scale+groups", np.random.default_rng(seed), 0.0) for seed in range(100))
    planted = next(p for p in drawn if np.isscalar(p.model.sigma) and len(p.model.shrunk) < 6)
    priors = {"shrinkage": pw.Ridge(pw.Lomax(0.5, 1)), "spread": pw.HalfCauchy(1)}
    model = replace(planted.model, beliefs={"Intercept": [pw.Normal(0, 20)]}, **priors)
    known = oracle.answer(replace(planted, model=model), np.random.default_rng(1))["quantities"]
    x = np.hstack([model.x, model.by_row(np.eye(model.groups)).T]) / model.sigma
    grid = np.stack(np.meshgrid(np.arange(-18, 20, 0.25), np.arange(-3, 4, 0.05))).reshape(2, -1)
    gram, cross, heights = x.T @ x, x.T @ model.y / model.sigma, []
    for penalty, sd in np.exp(grid.T):
        slopes = penalty * model.x[:, 1:].var(axis=0, ddof=1) / model.sigma**2
        prior = np.concatenate([[20.0**-2], slopes, np.full(model.groups, sd**-2)])
        precision = gram + np.diag(prior)
        fit = cross @ np.linalg.solve(precision, cross)
        heights.append((fit + np.log(prior).sum() - np.linalg.slogdet(precision)[1]) / 2)
    log_priors = stats.lomax.logpdf(np.exp(grid[0]), 0.5) + stats.halfcauchy.logpdf(np.exp(grid[1]))
    mass = special.softmax(heights + log_priors + grid.sum(axis=0))
    for values, found in zip(grid, (known["log penalty"], known["log sd(g)"]), strict=True):
        error = np.sqrt(found["variance"] / found["effective"])
        assert found["mean"] == pytest.approx(mass @ values.clip(*found["limits"]), abs=4 * error)
