"""Compiled code on disk, kept under a digest of all that it was compiled from.

Numba freezes into a kernel the functions and constants that it names, wherever they are defined,
yet its own cache watches only the kernel's file. Here the digest follows those names, so an edit
recompiles exactly the kernels that it reaches, in this package or in a user's family.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import pickle
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.extending import _Intrinsic
from numba.core.typing.templates import builtin_registry

from priorwise.numerics import assistant
from priorwise.progress import announce_compiling

_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}  # known by their versions
_VERSIONS = (llvmlite.__version__, numba.__version__, np.__version__, sys.version)
_REGISTERED = builtin_registry.globals
_COMPILER = ("compiler.py", "pipeline.py", "lowering.py", "named_tuples.py", "assistant.py")
_SOURCE = b"".join(Path(__file__).with_name(name).read_bytes() for name in _COMPILER)
_SETTINGS = hashlib.sha256(_SOURCE).hexdigest()


class KernelCache(caching.FunctionCache):
    """One file for each signature: a checksum of the digest and the code, then the code.

    A file that is stale, damaged or cannot be read or written costs a compilation and no more.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own would first import all that it can compile, which takes 0.3 s."""
        with contextlib.suppress(Exception):
            checksum, _, code = (
                self._path(signature, context.codegen()).read_bytes().partition(b" ")
            )
            if checksum == self._checksum(signature, code):
                needed, offered, reduced = pickle.loads(code)
                if b"NRT_" in code:  # it calls a user's own function that allocates
                    context.refresh()
                if all(routine.load() for routine in needed):
                    assistant.catch_up()
                    compiled = self._impl.rebuild(context, reduced)
                    compiled.library.shared = offered or needed
                    return compiled
        announce_compiling()
        return None

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        compiled.library._ensure_finalized()  # or a callback would catch up within `_write`
        assistant.afterwards(lambda: self._write(signature, compiled))

    def _write(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            if self._impl.check_cachable(compiled):
                needed, offered = _needed(compiled.library), getattr(compiled.library, "shared", [])
                code = serialize.dumps((needed, offered, self._impl.reduce(compiled)))
                self._impl.locator.ensure_cache_path()
                path = self._path(signature, compiled.codegen)
                with self._cache_file._open_for_write(path) as file:
                    file.write(self._checksum(signature, code) + b" " + code)

    def _path(self, signature: Any, generator: Any) -> Path:
        variant = _hash(repr(self._index_key(signature, generator)).encode())[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant}.nbc")

    def _checksum(self, signature: Any, code: bytes) -> bytes:
        return _hash(digest(self._py_func, signature).encode() + code).encode()


class SharedRoutine(NamedTuple):
    """How another process finds one. Cached code that calls it cannot be loaded before it."""

    module: str
    name: str
    kinds: tuple[Any, ...]  # of its arguments
    digest: str

    def load(self) -> bool:
        """From the cache, or by compiling. True if it is still the same."""
        routine = getattr(importlib.import_module(self.module), self.name)
        routine.compile(self.kinds)
        return bool(routine.overloads[self.kinds].library.shared == [self])


def _needed(library: Any) -> list[SharedRoutine]:
    """Those that this code calls, directly or through other routines."""
    linked = dict.fromkeys(library._linking_libraries)
    found = (getattr(other, "shared", None) or _needed(other) for other in linked)
    return list(dict.fromkeys(chain(*found)))


def digest(function: Any, signature: Any = ()) -> str:
    """Changes with anything that can change the function's compiled code."""
    arguments = tuple(getattr(signature, "args", signature))
    described = _describe((_VERSIONS, _SETTINGS, function, arguments), (), {})
    return _hash(repr(described).encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _describe(value: Any, names: tuple[str, ...], seen: dict[Any, int]) -> Any:
    """The value as plain data, the same in every process. `names` are the attributes in use."""
    if value is None or isinstance(value, (int, float, str, bytes)):
        return value
    if isinstance(value, frozenset | set):
        return sorted(map(repr, value))
    if not isinstance(value, tuple | list | dict | CodeType | FunctionType | ModuleType | type):
        parts = _wrapped(value)
        return _describe(parts, names, seen) if parts else _hash(serialize.dumps(value))
    if isinstance(value, FunctionType | ModuleType | type):
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if str(home).partition(".")[0] in _LIBRARIES:
            return home, value.__name__
        key = (value, names if isinstance(value, ModuleType) else ())
        if key in seen:
            return seen[key]
        seen[key] = len(seen)
    if isinstance(value, FunctionType):
        names = tuple(dict.fromkeys(_names_in(value.__code__)))
    return [_describe(part, names, seen) for part in _parts(value, names)]


def _wrapped(value: Any) -> tuple[Any, ...]:
    """What one of Numba's objects stands for. Nothing for any other, which is known by value."""
    if isinstance(value, numba.core.dispatcher.Dispatcher):
        return value.py_func, value.targetoptions, value.locals
    if isinstance(value, _Intrinsic):
        return (value._defn,)
    if isinstance(value, numba.types.BaseTuple):
        return getattr(value, "instance_class", tuple), *value.types
    return (value.name,) if isinstance(value, numba.types.Type) else ()


def _parts(value: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    match value:
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            named = _among(value.__globals__, names)
            return value.__code__, value.__defaults__, cells, named, _overloads(value)
        case CodeType():
            return value.co_code, value.co_consts, repr((value.co_names, value.co_varnames))
        case ModuleType():
            return (_among(vars(value), names),)
        case type() if issubclass(value, tuple):
            layout = _among(vars(value), ("_fields", "_field_defaults"))
            return value.__module__, value.__qualname__, layout
        case type():
            return (serialize.dumps(value), _among(vars(value), names))
        case dict():
            return *value, *value.values()
    return (type(value), *value)


def _overloads(function: FunctionType) -> list[Any]:
    """The implementations that `numba.extending.overload` puts in a function's place."""
    templates = (getattr(kind, "templates", ()) for f, kind in _REGISTERED if f is function)
    return [getattr(template, "_overload_func", None) for template in chain(*templates)]


def _among(space: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: space[name] for name in names if name in space}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
