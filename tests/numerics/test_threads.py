"""Threads: how many there are, and what they may not change."""

import threading
import time

import joblib
import numpy as np
import pytest

from priorwise.numerics.threads import cores, limited, on_cores


def test_answers_come_in_order_and_few_items_are_read_ahead():
    read = []

    def slower_first(item):
        time.sleep(0.002 * (item % 3 == 0))
        return item

    with limited(3):
        for answer in on_cores(slower_first, (read.append(i) or i for i in range(20))):
            assert answer == read[answer]
            assert len(read) <= answer + 4
    assert len(read) == 20


def test_calls_run_at_once_and_start_no_threads_of_their_own():
    meeting = threading.Barrier(3, timeout=30)
    with limited(3):
        assert list(on_cores(lambda _: (meeting.wait(), cores())[1], range(3))) == [1, 1, 1]


def test_one_job_stays_in_the_calling_thread():
    with limited(1), limited(None):
        assert set(on_cores(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}


def test_an_error_surfaces_under_the_callers_numpy_settings_and_leaves_no_thread():
    with limited(2), np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        list(on_cores(lambda x: np.ones(1) / x, [1, 0, 2, 3, 4]))
    assert not [each for each in threading.enumerate() if each.name.startswith("priorwise")]


def test_the_default_is_every_core_unless_openmp_is_limited(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert cores() == 6
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert cores() == 2
    with limited(-1):
        assert cores() == 6


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_a_worker_of_joblib_takes_one_core(backend):
    with joblib.parallel_config(backend):
        assert joblib.Parallel(2)(joblib.delayed(cores)() for _ in range(2)) == [1, 1]


def test_an_error_also_ends_the_threads_that_feed_the_map():
    with limited(3), pytest.raises(ZeroDivisionError) as kept:
        list(on_cores(lambda item: 1 / (item - 5), on_cores(abs, range(100))))
    assert kept.traceback
    assert not [each for each in threading.enumerate() if each.name.startswith("priorwise")]
