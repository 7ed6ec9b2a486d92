"""Numba's compiler, less the work that kernels do not need. `compiler` says when each is used."""

from __future__ import annotations

import copy
import gc
from collections.abc import Callable
from types import CodeType
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import (
    codegen,
    compiler,
    compiler_machinery,
    pythonapi,
    typed_passes,
    untyped_passes,
)

from priorwise.numerics import assistant
from priorwise.numerics.cache import SharedRoutine, digest
from priorwise.numerics.lowering import Lowering
from priorwise.numerics.threads import cores

_OPERATORS = ("_operator", "builtins", "math")  # modules, whose functions' types never change
_signatures: dict[Any, Any] = {}


class _Library(codegen.JITCodeLibrary):
    _codegen: Any

    def __init__(self, generator: Any, name: str) -> None:
        super().__init__(generator, name)
        self.enable_object_caching()

    def _optimize_functions(self, code: Any) -> None:
        """Optimising waits until all is linked."""
        code.data_layout = self._codegen._data_layout

    def _hide_routines(self) -> None:
        """Its copies of them become private, so that those which are inlined are dropped."""
        for linked in self._final_module.functions:
            if linked.linkage == binding.Linkage.linkonce_odr:
                linked.linkage = "internal"


class _KernelLibrary(_Library):
    def _optimize_final_module(self) -> None:
        self._hide_routines()
        super()._optimize_final_module()
        assistant.catch_up()


class _RoutineLibrary(_Library):
    """Leaves a routine's optimisation and machine code to the kernels that link it in.

    Numba would make both for the whole call tree again at each of its levels.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized, self._codegen = True, copy.copy(self._codegen)
        self._codegen.set_env = lambda *_: None  # which would write into the machine code


class _SharedLibrary(_RoutineLibrary):
    """Gets machine code of its own, by the time that a kernel needs it."""

    def _finalize_final_module(self) -> None:
        super()._finalize_final_module()
        self._hide_routines()
        assistant.request(self._final_module.as_bitcode(), self._load, cores())

    def _load(self, compiled: assistant.Code) -> None:
        self._final_module, code = binding.parse_bitcode(compiled[0]), compiled[1]
        self._set_compiled_object(code)
        _Library._finalize_final_module(self)
        self._compiled_object = code  # which loading has taken, and the cache needs

    def _get_module_for_linking(self) -> Any:
        """Nothing, so that callers refer to this machine code by name."""
        return binding.parse_assembly(str(self._codegen._create_empty_module(self.name)))


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):
    _name = "priorwise_lowering"
    lowering_class = Lowering


class _Raising(pythonapi.PythonAPI):
    """Numba would only print what a callback raises, since its C signature cannot return that."""

    def err_write_unraisable(self, _: Any) -> None:
        """The exception stays set in the thread."""

    def restore_thread(self, state: Any) -> None:
        """And is raised when the kernel that made the call returns to Python."""
        super().restore_thread(state)
        with self.if_object_ok(self.err_occurred()):
            self.builder.ret(self.get_null_object())


class RoutineCompiler(compiler.Compiler):
    library: type[_Library] = _RoutineLibrary

    def define_pipelines(self) -> Any:
        """Less the steps for array expressions, reference counts, and what the function lacks."""
        (steps,) = super().define_pipelines()
        idle = [typed_passes.NopythonRewrites, typed_passes.IRLegalization]
        idle.append(typed_passes.AnnotateTypes)  # which only `inspect_types` would print
        identity = self.state.func_id
        inner = any(isinstance(part, CodeType) for part in identity.code.co_consts)
        if not (inner or identity.is_generator):
            idle += [untyped_passes.IRProcessing, untyped_passes.InlineClosureLikes]
        steps.passes = [
            (_LoweringPass if step is typed_passes.NativeLowering else step, description)
            for step, description in steps.passes
            if step not in idle
        ]
        steps.finalize()
        return [steps]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.typingctx = _remembering(self.state.typingctx)
        collecting = gc.isenabled()
        gc.disable()  # looking for garbage among Numba's objects would be a tenth of the wait
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class KernelCompiler(RoutineCompiler):
    library = _KernelLibrary

    def define_pipelines(self) -> Any:
        context = self.state.targetctx
        context.get_python_api = lambda builder: _Raising(context, builder)
        return super().define_pipelines()

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        with assistant.assisted():
            return super().compile_extra(function)


class SharedCompiler(RoutineCompiler):
    library = _SharedLibrary

    def define_pipelines(self) -> Any:
        """Its name in machine code is the same in every process, as cached callers need."""
        identity, kinds, context = self.state.func_id, tuple(self.state.args), self.state.targetctx
        function, mangler = identity.func, context.mangler
        own = SharedRoutine(function.__module__, function.__name__, kinds, digest(function, kinds))

        def mangle(name: str, kinds: Any, **tags: Any) -> Any:
            if tags.get("uid") == identity.unique_id:
                return mangler(f"{name}_{own.digest}", ())
            return mangler(name, kinds, **tags)

        context.mangler, self.state.library.shared = mangle, [own]
        return super().define_pipelines()


def _remembering(context: Any) -> Any:
    """A typing context that works out the type of a + b, len(a) or a[i] once for each case."""

    def resolve(function: Any, kinds: Any, named: Any) -> Any:
        key = function.typing_key if isinstance(function, types.Function) else function
        if named or isinstance(key, types.Type) or getattr(key, "__module__", "") not in _OPERATORS:
            return context.resolve_function_type(function, kinds, named)
        case = function, tuple(kinds)
        if _signatures.get(case) is None:
            _signatures[case] = context.resolve_function_type(function, kinds, named)
        return _signatures[case]

    own = copy.copy(context)
    own.resolve_function_type = resolve
    return own
