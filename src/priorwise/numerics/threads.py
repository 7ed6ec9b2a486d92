"""Which cores the library uses: threads of its own for whole chains and chunks, and none of BLAS's.

Waking BLAS's threads costs more than a small matrix product, and their number changes the rounding.
Our own tasks are cut alike on any number of cores, so the answers are the same to the bit.
"""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from numbers import Integral
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which must be found)
from threadpoolctl import ThreadpoolController

from priorwise.errors import PriorwiseError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MOST_THREADS = 8  # each holds a chunk's scratch, and more only wait for memory or for Python

_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)
_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_blas_limit = ExitStack()
_users = 0


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS. The last caller to leave restores the setting that the first one found."""
    global _users
    with _lock:
        if not _users:
            _blas_limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _blas_limit.close()


@contextmanager
def limited(jobs: Any) -> Iterator[None]:
    """Use so many cores within, or all of them for -1. None changes nothing."""
    if jobs is not None and (
        isinstance(jobs, bool) or not isinstance(jobs, Integral) or int(jobs) < -1 or not jobs
    ):
        raise PriorwiseError(
            f"jobs must be a number of cores, or -1 for all of them; it is {jobs!r}."
        )
    token = _jobs.set(_jobs.get() if jobs is None else int(jobs))
    try:
        yield
    finally:
        _jobs.reset(token)


def limit() -> int | None:
    """The one that is in force, for an object whose later calls are to keep to it."""
    return _jobs.get()


def cores() -> int:
    """How many may be used now.

    Unless told, a thread or process that another started takes one, as it probably has siblings:
    that is how joblib, scikit-learn and Dask run their tasks.
    """
    if (jobs := _jobs.get()) and jobs > 0:
        return jobs
    from multiprocessing import parent_process

    if not jobs and (parent_process() or threading.current_thread() is not threading.main_thread()):
        return 1
    asked = "" if jobs else os.environ.get("OMP_NUM_THREADS", "")
    if (most := int(asked) if asked.isdecimal() else sys.maxsize) <= 1:
        return 1  # without waiting for the import
    from joblib import cpu_count  # which knows of affinity, and of a container's quota

    return min(int(cpu_count()), most)


def on_cores(
    function: Callable[[Item], Answer], items: Iterable[Item], most: int = MOST_THREADS
) -> Iterator[Answer]:
    """`map`, by threads. It reads one item more than it has threads ahead of its answers.

    The calls must share no scratch. An error in one, or Ctrl-C, waits only for those under way.
    """
    source = iter(items)
    first = deque(islice(source, 2))
    count = min(cores(), most) if len(first) == 2 else 1
    items = chain((first.popleft() for _ in range(len(first))), source)
    if count == 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool, pending = ThreadPoolExecutor(count, "priorwise"), deque[Future[Answer]]()
    try:
        for item in items:  # a context carries NumPy's error state
            pending.append(pool.submit(copy_context().run, _on_one_core, function, item))
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        if isinstance(source, Generator):  # or a traceback that is kept would keep its threads
            source.close()


def _on_one_core(function: Callable[[Item], Answer], item: Item) -> Answer:
    with limited(1):
        return function(item)
