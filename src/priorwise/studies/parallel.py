"""Independent tasks, spread over cores or a cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from priorwise.numerics.threads import one_thread
from priorwise.progress import stage

Answer = TypeVar("Answer")


def spread(
    function: Callable[..., Answer], tasks: Sequence[tuple[Any, ...]], jobs: int | None, label: str
) -> list[Answer]:
    """function(*task) for each task, in order, under whichever joblib backend is in force.

    A task must carry its own seed, since it may run anywhere, and again if its worker is lost.
    An error in a task, or Ctrl-C, cancels the rest. A terminal shows `label` and the progress.
    """
    if not tasks:
        return []
    from joblib import Parallel, delayed

    # Dask scatters a large bare argument, and loses it with its worker. In a tuple it is safe.
    calls = (delayed(_on_one_thread)(function, task) for task in tasks)
    pool, answers = Parallel(jobs or 1, return_as="generator"), []
    with stage(label, len(tasks)) as progress, closing(pool(calls)) as arriving:
        for answer in arriving:
            answers.append(answer)
            progress.done += 1
    return answers


def _on_one_thread(function: Callable[..., Answer], task: tuple[Any, ...]) -> Answer:
    with one_thread():
        return function(*task)
