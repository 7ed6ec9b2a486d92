"""Many normal draws, in parts that each have a stream of their own and so can share the cores."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from priorwise.inference import thresholds
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import shares
from priorwise.numerics.streams import generators_for
from priorwise.numerics.threads import MOST_THREADS, on_cores

_CHUNK = 2**15  # numbers at a time, so that they stay in the cache
_COST = 15  # nanoseconds for each


def draw_in_parts(
    out: Floats, generator: np.random.Generator | None, finish: Callable[[Iterator[slice]], None]
) -> None:
    """Call `finish` on each part of `out` (draws, ...), which it gets as slices of the draws.

    Each holds standard normal noise by then, unless there is no generator.
    """
    starts = range(0, len(out), step := -(-_CHUNK // out[0].size))
    count = int(min(1 + _COST * out.size / thresholds.THREAD_WORK, MOST_THREADS, len(starts)))
    generators = [generator] * count
    if generator and count > 1:
        generators[:] = generators_for(np.random.SeedSequence(generator.integers(2**63)), count)

    def chunks(starts: range, own: np.random.Generator | None) -> Iterator[slice]:
        for start in starts:
            if own:
                own.standard_normal(out=out[start : start + step])
            yield slice(start, start + step)

    parts = (starts[own] for own in shares(len(starts), count))
    list(on_cores(finish, map(chunks, parts, generators)))
