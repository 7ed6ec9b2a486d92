"""Tasks give the same answers wherever they run."""

import os
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.progress import stage
from priorwise.studies import parallel
from priorwise.studies.parallel import spread


@pytest.fixture(scope="module")
def curve():
    """A curve whose belief is so tight that most settings are refitted."""
    a, noise = np.random.default_rng(1).normal(size=(2, 40))
    data = pd.DataFrame({"a": a, "y": noise})
    fit = pw.fit("y ~ a", data, priors={"a": pw.LPTN(0, 1e-4)}, seed=1)
    return lambda jobs: fit.sensitivity("a", values=np.linspace(-0.5, 0.5, 12), jobs=jobs)


@pytest.fixture(scope="module")
def simulation():
    """Studies that are answered together, and others that each get a full fit."""
    plan = {
        "truth": {"Intercept": [0, 0.5], "a": 0.4, "sigma": 1},
        "priors": {"robust": {"Intercept": pw.LPTN(0, 0.1)}, "g": pw.HyperG()},
        "success": "a > 0",
    }
    design = {"a": [0, 1] * 20}
    return lambda jobs: pw.simulate("y ~ a", design, **plan, studies=24, seed=1, jobs=jobs)


def test_an_interrupt_stops_the_rest():
    started = []

    def task(number):
        started.append(number)
        if number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        spread(task, [(number,) for number in range(50)], 1, "")
    assert started == [0, 1, 2]


def test_two_processes_give_the_table_of_one(curve):
    alone = curve(1)
    assert (alone["method"] == "refitted").sum() > 4
    pd.testing.assert_frame_equal(curve(2), alone, check_exact=True)


@pytest.mark.parametrize("job", [pytest.param("curve", marks=pytest.mark.slow), "simulation"])
def test_a_cluster_gives_the_same_table_though_it_loses_a_worker(job, request, tmp_path):
    table = request.getfixturevalue(job)
    distributed = pytest.importorskip("distributed")
    mark, parent = tmp_path / "lost", os.getpid()

    class Crash(distributed.WorkerPlugin):
        """Ends the first worker that starts a task."""

        def transition(self, key, start, finish, **details):
            if finish == "executing" and os.getpid() != parent:
                try:
                    mark.touch(exist_ok=False)
                except FileExistsError:
                    return
                os._exit(1)

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(Crash())
        with joblib.parallel_config(backend="dask"):
            spread_out = table(-1)
    assert mark.exists()
    pd.testing.assert_frame_equal(spread_out, table(1), check_exact=True)


@pytest.fixture(scope="module")
def plans():
    """Each tool that plans a trial, by the words of its progress bar. Each has several tasks."""
    design = pd.DataFrame({"t": [0, 1] * 30, "time": 9.0})
    plan = {"priors": {"own": None}, "success": "t < 0", "family": "exponential", "seed": 1}
    seen = design.assign(time=np.linspace(1, 5, 60), died=[1, 0, 1] * 20)

    def run(tool, effect, jobs, studies):
        truth = {"Intercept": [-1.5, -1], "t": effect}
        found = tool(
            "Surv(time, died) ~ t", design, truth=truth, studies=studies, jobs=jobs, **plan
        )
        return found.to_dict()

    fit = pw.fit("Surv(time, died) ~ t", seen, family="exponential", seed=1)
    return {
        "Calibrating": partial(run, pw.calibrate, 0),
        "Trying a size": partial(run, pw.sample_size, -1),
        "Completing the study": lambda jobs, studies: fit.probability_of_success(
            design, "t < 0", follow_up=4, studies=studies, jobs=jobs
        ),
    }


def test_every_planning_tool_shows_progress(plans, monkeypatch):
    labels = []
    monkeypatch.setattr(parallel, "stage", lambda *given: labels.append(given[0]) or stage(*given))
    for words, tool in plans.items():
        tool(1, 200)
        assert words in " ".join(labels)


@pytest.mark.slow
def test_every_planning_tool_gives_the_same_answer_on_a_cluster(plans, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster),
    ):
        for tool in plans.values():
            alone, before = tool(1, 2600), cluster.scheduler.n_tasks
            with joblib.parallel_config(backend="dask"):
                assert tool(-1, 2600) == alone
            assert cluster.scheduler.n_tasks > before


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        spread(divmod, [(1, 1), (1, 0)], 2, "dividing")
