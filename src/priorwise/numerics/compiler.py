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
from numba.core import ccallback, sigutils
from numba.core.types import unliteral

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


def _for_compiled_callers(function: Function, pipeline: Any, **options: bool) -> Any:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(function, pipeline_class=pipeline, **options, **_OPTIONS)
    typed = compiled.get_call_template  # which would compile again for each constant argument
    compiled.get_call_template = lambda kinds, named: typed(tuple(map(unliteral, kinds)), named)
    return compiled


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
def callback(function: Callable[..., None], signature: Any) -> Any:
    """Compile a function that kernels call by its `.address`, so that they need no recompiling."""
    compiled = ccallback.CFunc(
        function, sigutils.normalize_signature(signature), {}, _OPTIONS, KernelCompiler
    )
    _cached(compiled, function).compile()
    return compiled
