"""The one place that decides how kernels are compiled.

Kernels are plain loops that allocate nothing, so they need no reference counting: callers pass
scratch arrays. That makes them both quick to compile and quick to call.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import ccallback, errors, registry, sigutils
from numba.core.types import unliteral

from priorwise.errors import PriorwiseError
from priorwise.numerics.cache import KernelCache
from priorwise.numerics.pipeline import KernelCompiler, RoutineCompiler, SharedCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "_nrt": False}


def _cached(compiled: Any, function: Callable[..., Any]) -> Any:
    with contextlib.suppress(RuntimeError, OSError):  # no writable folder: compile in every process
        compiled._cache = KernelCache(function)
    return compiled


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = numba.njit(
        function, nogil=True, pipeline_class=KernelCompiler, no_cfunc_wrapper=True, **_OPTIONS
    )
    return cast(Function, _cached(compiled, function))


class _Routine(registry.CPUDispatcher):
    def __call__(self, *arguments: Any) -> Any:
        """Its machine code has no entry for Python, which therefore interprets it."""
        return self.py_func(*arguments)

    def get_call_template(self, kinds: Any, named: Any) -> Any:
        """Numba would compile it again for each constant argument."""
        return super().get_call_template(tuple(map(unliteral, kinds)), named)


def _for_compiled_callers(function: Function, pipeline: Any, **options: bool) -> Any:
    options |= {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return _Routine(function, targetoptions=options | _OPTIONS, pipeline_class=pipeline)


def routine(function: Function) -> Function:
    """Compile a function that only other compiled code calls. Each kernel gets a copy."""
    return cast(Function, _for_compiled_callers(function, RoutineCompiler))


def inlined(function: Function) -> Function:
    """A routine that does so little that passing its arguments would cost more."""
    return cast(Function, _for_compiled_callers(function, RoutineCompiler, forceinline=True))


def shared(function: Function) -> Function:
    """A long routine of several kernels, which is compiled and cached once for them all."""
    return cast(Function, _cached(_for_compiled_callers(function, SharedCompiler), function))


@functools.cache
def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that kernels call by its `.address`, so that they need no recompiling."""
    compiled = ccallback.CFunc(
        function, sigutils.normalize_signature(signature), {}, _OPTIONS, KernelCompiler
    )
    try:
        _cached(compiled, function).compile()
    except errors.NumbaError as error:
        raise PriorwiseError(
            f"Numba cannot compile {function.__qualname__}, for the reason above. Its arrays are "
            "bare pointers, so it must be plain loops over single items: no len, slices, negative "
            "indices or new arrays."
        ) from error
    return compiled
