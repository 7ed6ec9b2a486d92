"""The same draws on any number of cores, and no more threads than were asked for."""

import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.cli import main
from priorwise.data import chunks
from priorwise.inference import thresholds
from priorwise.inference.mcmc import updates
from priorwise.inference.plan import gibbs_samplers, using
from priorwise.sklearn import BayesianClassifier

BELIEF = {"x": pw.LPTN(2, 0.05)}
ROUTES = {
    "one mode": ("count ~ x + z", {"family": "poisson"}),
    "collapsed moves": ("y ~ x + z", {"priors": {"x": pw.CTN(0.8, 0.01)}, "family": "student"}),
    "correlated effects": ("y ~ x + (x | g)", {"priors": BELIEF}),
    "dependent errors": ("y ~ x + ar(week)", {"priors": BELIEF}),
    "curves": ("y ~ x + saturate(adstock(spend, week))", {}),
    "curves and dependent errors": ("y ~ x + saturate(spend) + ar(week)", {}),
    "shrunk columns": ("y ~ x + z + spend", {"priors": pw.Horseshoe()}),
    "effects by level": ("count ~ x + (1 | g)", {"family": "poisson"}),
}


def table(rows=300):
    generator = np.random.default_rng(0)
    x, z, noise = generator.normal(size=(3, rows))
    g, spend = np.arange(rows) % 50, generator.gamma(2, size=rows)
    eta = 0.5 * x + 0.5 * generator.normal(size=50)[g] + spend / (1 + spend)
    columns = {"y": eta + noise, "count": generator.poisson(np.exp(eta)), "week": np.arange(rows)}
    return pd.DataFrame({"x": x, "z": z, "g": g, "spend": spend, **columns})


@pytest.fixture
def started(monkeypatch):
    """The threads that start, now that any work is enough for one."""
    for name in ("THREAD_WORK", "CALL_WORK", "PARALLEL_WORK"):
        monkeypatch.setattr(thresholds, name, 1e3)
    monkeypatch.setattr(thresholds, "PARALLEL_CLIMB_CELLS", 1)
    found, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda own: (found.append(own), start(own))[1])
    return found


def draws(fit):
    return np.array(list(fit.draws.values()))


@pytest.mark.parametrize("route", ROUTES)
def test_the_draws_are_the_same_on_any_number_of_cores(route, started):
    formula, options = ROUTES[route]
    alone = pw.fit(formula, table(), **options, draws=150, seed=1, jobs=1)
    assert not started
    shared = pw.fit(formula, table(), **options, draws=150, seed=1, jobs=3)
    assert started
    assert np.array_equal(draws(alone), draws(shared))


@pytest.mark.parametrize("route", ROUTES)
def test_chains_that_run_apart_have_the_posterior_of_those_that_run_together(route, request):
    formula, options = ROUTES[route]
    together = pw.fit(formula, table(), **options, draws=300, seed=1, jobs=1).summary()
    request.getfixturevalue("started")
    apart = pw.fit(formula, table(), **options, draws=300, seed=2, jobs=2).summary()
    error = np.sqrt(1 / together["ess_bulk"] + 1 / apart["ess_bulk"]) * together["sd"]
    assert ((together["median"] - apart["median"]).abs() < 5 * 1.25 * error).all()


def test_long_columns_are_built_alike_on_any_number_of_cores(started):
    data = table(chunks.CHUNK_ROWS + 1)
    fit = partial(pw.fit, "count ~ x * z + log(spend)", family="poisson", draws=100, seed=1)
    alone = fit(data, jobs=1)
    assert not started
    assert np.array_equal(draws(alone), draws(fit(data, jobs=3)))
    with pytest.raises(pw.PriorwiseError, match="`x:z` is too large to square"):
        fit(data.assign(x=1e100 * data.x, z=1e100 * data.z), jobs=3)


@pytest.mark.usefixtures("started")
def test_chains_that_sweep_several_beliefs_can_run_in_any_order(monkeypatch):
    """A race shows only by luck, but what one chain leaves for the next always does."""
    priors = {"x": pw.CTN(0.7, 0.01), "z": pw.CTN(0.2, 0.01), "spend": pw.CTN(0.25, 0.01)}
    fit = partial(pw.fit, "y ~ x + z + spend", table(), priors=priors, draws=150, seed=1, jobs=1)
    forwards = fit()
    assert "collapsed moves" in forwards.to_dict()["method"]
    monkeypatch.setattr(updates, "on_cores", lambda run, each: map(run, each[::-1]))
    assert np.array_equal(draws(forwards), draws(fit()))


@pytest.mark.usefixtures("started")
def test_samplers_copy_the_rows_only_as_far_as_there_is_room(monkeypatch):
    model = pw.fit("count ~ x + (1 | g)", table(), family="poisson", draws=100, seed=1).result.model
    for cells, count in ((1e9, 4), (600, 2), (599, 1)):
        monkeypatch.setattr(thresholds, "MOST_COPIED_CELLS", cells)
        assert gibbs_samplers(model, [], 4, 1000) == count


def test_delayed_acceptance_is_the_same_on_any_number(started, monkeypatch):
    monkeypatch.setattr(thresholds, "POLYNOMIAL_BIAS", 1e-12)
    with using("dense"):
        fits = [
            pw.fit("count ~ x", table(5000), family="poisson", draws=100, seed=1, jobs=jobs)
            for jobs in (1, 3)
        ]
    assert "delayed acceptance" in fits[0].to_dict()["method"]
    assert np.array_equal(*map(draws, fits))


@pytest.mark.parametrize(("jobs", "threads"), [(1, False), (2, True)])
def test_later_calls_keep_to_the_fits_limit(jobs, threads, started):
    fit = pw.fit("count ~ x", table(), family="poisson", priors=BELIEF, seed=1, jobs=jobs)
    started.clear()
    str(fit.update(". ~ . + z"))
    assert bool(started) == threads
    started.clear()
    fit.update(jobs=3 - jobs)
    assert bool(started) != threads


@pytest.mark.parametrize(
    ("own", "given", "threads"), [(1, None, False), (2, None, True), (2, 1, False)]
)
def test_a_comparison_keeps_to_each_fits_limit_or_its_own(own, given, threads, started):
    fit = pw.fit("count ~ x", table(), family="poisson", draws=200, seed=1, jobs=own)
    started.clear()
    pw.compare({"one": fit, "other": fit}, refit=0, jobs=given)
    assert bool(started) == threads


@pytest.mark.parametrize(("jobs", "threads"), [(1, False), (2, True)])
def test_the_command_line_and_scikit_learn_take_a_limit(jobs, threads, started):
    data = table()
    BayesianClassifier(n_jobs=jobs, draws=100).fit(data[["x", "z"]], data.y > 0)
    assert bool(started) == threads
    started.clear()
    options = ["--family", "student", "--jobs", str(jobs)]
    assert main(["fit", "example:poverty", "poverty ~ urban", *options]) == 0
    assert bool(started) == threads


@pytest.mark.parametrize("jobs", [0, -2, 1.5, True, "all"])
def test_jobs_is_a_number_of_cores(jobs):
    with pytest.raises(pw.PriorwiseError, match="jobs must be a number of cores"):
        pw.fit("y ~ x", table(), jobs=jobs)
