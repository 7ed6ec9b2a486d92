"""What a terminal shows during a wait: one line on stderr, which is erased afterwards."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from priorwise.errors import harmless

PATIENCE = 2.0  # seconds; a shorter wait needs no explaining
_REFRESH = 0.1  # seconds
COMPILING = "priorwise is compiling code for this kind of model. That happens only once."


@dataclass
class Stage:
    """Some work, of which `done` parts out of `total` are finished if they can be counted."""

    label: str | None
    total: int | None
    done: int = 0
    start: float = field(default_factory=time.monotonic)


_stages: list[Stage] = []  # that are under way, outermost first


@contextmanager
def stage(label: str | None, total: int | None = None) -> Iterator[Stage]:
    """Name the work within. With no label, nothing shows during it.

    The line is that of the outermost stage with a total, such as a simulation around its fits, or
    else of the innermost.
    """
    own, finished, watcher, depth = Stage(label, total), threading.Event(), None, len(_stages)
    if threading.current_thread() is not threading.main_thread() or not (depth or _on_terminal()):
        yield own
        return
    try:
        _stages.append(own)
        if not depth:
            watcher = threading.Thread(target=_watch, args=(finished,), daemon=True)
            watcher.start()
        yield own
    finally:
        del _stages[depth:]
        finished.set()
        if watcher and watcher.is_alive():
            watcher.join()


@functools.cache
def announce_compiling() -> None:
    """Say so, once in a process."""
    if _on_terminal():
        print(COMPILING, file=sys.stderr)


def _on_terminal() -> bool:
    """A worker process shares its parent's terminal, and leaves it to the parent."""
    processes = sys.modules.get("multiprocessing")
    try:
        return sys.stderr.isatty() and not (processes and processes.parent_process())
    except (AttributeError, ValueError):  # there is no stream, or it is closed
        return False


def _shown() -> Stage | None:
    stages = list(_stages)
    if not stages or any(own.label is None for own in stages):
        return None
    return next((own for own in stages if own.total), stages[-1])


def _watch(finished: threading.Event) -> None:
    start = time.monotonic()
    if finished.wait(PATIENCE):
        return
    while not _shown():
        if finished.wait(PATIENCE):
            return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True)
    if not console.is_interactive:
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        console.show_cursor()  # or a process that is killed would leave it hidden
        while not finished.is_set():
            if own := _shown():
                live.update(_line(own, start), refresh=True)
            finished.wait(_REFRESH)


def _line(own: Stage, start: float) -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    now, line = time.monotonic(), Table.grid(padding=(0, 1))
    clock = str(timedelta(seconds=int(now - start)))
    if own.total and own.done:
        left = timedelta(seconds=round((now - own.start) * (own.total / own.done - 1)))
        clock = f"{own.done / own.total:.0%} {clock}, {left} left"
    label, figures = (Text(harmless(text or ""), no_wrap=True) for text in (own.label, clock))
    line.add_row(label, ProgressBar(own.total, own.done, width=20), figures)
    return line
