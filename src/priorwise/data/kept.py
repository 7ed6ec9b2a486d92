"""A stream's usable rows, parsed once and kept outside this process's memory for further passes."""

from __future__ import annotations

import contextlib
import pickle
import shutil
import sys
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from priorwise.data.chunks import map_chunks, with_progress
from priorwise.data.opening import DaskSource
from priorwise.data.selection import RowCounts
from priorwise.data.source import Source
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError

Select = Callable[[Table], tuple[Table, RowCounts]]


class Kept(ABC):
    counts: list[RowCounts]  # of each part

    @abstractmethod
    def map(self, function: Callable[[Table, int], Any]) -> Iterable[Any]:
        """The function's result on each part that has rows, and its number. In order."""


def keep(source: Source, select: Select, names: Sequence[str]) -> Kept:
    """On the workers if the source is on a Dask cluster, and otherwise in temporary files."""
    if isinstance(source, DaskSource) and (client := _client()):
        return OnWorkers(source, select, names, client)
    return InFiles(source, select, names)


class InFiles(Kept):
    """In a private folder, which goes when this object does."""

    def __init__(self, source: Source, select: Select, names: Sequence[str]) -> None:
        with _writing():
            folder = tempfile.mkdtemp(prefix="priorwise-")
        remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        try:
            written = list(source.map(partial(_write, folder, select), names))
        except BaseException:  # whose traceback, which a notebook keeps, would keep the folder
            remove()
            raise
        self.paths, self.counts = [path for path, _ in written], [each for _, each in written]
        self.starts = _starts(self.counts) * isinstance(source, DaskSource)

    def map(self, function: Callable[[Table, int], Any]) -> Iterable[Any]:
        def work(number: int) -> Any:
            return function(_read(self.paths[number]).after(self.starts[number]), number)

        numbers = [number for number, counts in enumerate(self.counts) if counts.used]
        return with_progress(map_chunks(work, numbers), len(numbers))


class OnWorkers(Kept):
    """Dask makes a lost partition again, and all of them if the cluster has closed."""

    def __init__(self, source: DaskSource, select: Select, names: Sequence[str], client: Any):
        import dask

        self.tasks = source.tasks(select, names)
        self.client, self.held = client, client.persist(self.tasks)
        self.counts = list(dask.compute(*(dask.delayed(itemgetter(1))(at) for at in self.held)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "client": None, "held": None}

    def map(self, function: Callable[[Table, int], Any]) -> Iterable[Any]:
        import dask

        counts, starts = self.counts, _starts(self.counts)

        # The function rides in a closure, so that Dask does not look for collections inside it.
        def work(selected: tuple[Table, RowCounts], number: int) -> Any:
            if selected[1].used != counts[number].used:
                raise PriorwiseError(
                    f"Partition {number} has changed since it was read. Fit again."
                )
            return function(selected[0].after(starts[number]), number)

        running, task = self.client and self.client.status == "running", dask.delayed(work)
        parts = enumerate(self.held if running else self.tasks)
        jobs = [task(part, number) for number, part in parts if counts[number].used]
        if running:
            return dask.compute(*jobs, scheduler=self.client)
        try:
            return dask.compute(*jobs)
        except PriorwiseError:
            raise
        except Exception as error:  # Dask's errors have no other common base
            raise PriorwiseError(
                f"This needs the fitted rows, whose cluster has closed ({error}). Fit again, and "
                "print or save the fit before you close it."
            ) from error


def _client() -> Any:
    """The current cluster's, if there is one."""
    with contextlib.suppress(ValueError):
        return (distributed := sys.modules.get("distributed")) and distributed.default_client()
    return None


def _starts(counts: list[RowCounts]) -> np.ndarray:
    """Each part's place among all the rows, which a Dask partition does not know."""
    return np.cumsum([0, *(each.total for each in counts)])


@contextlib.contextmanager
def _writing() -> Any:
    try:
        yield
    except OSError as error:
        raise PriorwiseError(
            f"Cannot keep the streamed rows in a temporary folder: {error}. Set TMPDIR to one "
            "with 8 bytes free for each cell, or pass a data frame."
        ) from error


def _write(folder: str, select: Select, table: Table) -> tuple[str, RowCounts]:
    table, counts = select(table)
    with _writing(), tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump(table, file, protocol=5)
    return file.name, counts


def _read(path: str) -> Table:
    try:
        with Path(path).open("rb") as file:
            return pickle.load(file)  # which only `_write` can have written
    except OSError as error:
        raise PriorwiseError(
            "This needs the fitted rows, which were streamed, and whose temporary copy is gone. "
            "Fit again. To take a fit to another process, use save(), which keeps its answers."
        ) from error
