"""Calls of a kernel without Numba's look at its arguments' types.

For a sampler's nested tuples that takes about 20 µs, which counts where Python calls every step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba


def specialised(kernel: Any) -> Callable[..., Any]:
    """The kernel for the types of its first call. Later calls must have the same, layouts too."""
    compiled = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        compiled = compiled or kernel.compile(tuple(map(numba.typeof, arguments)))
        return compiled(*arguments)

    return call
