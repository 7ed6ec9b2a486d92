"""This package's named tuples go to compiled code by reference.

Numba would pass one as hundreds of arguments, which is slow to compile. A value that was read from
an address keeps that as its `home`, so passing it on copies nothing.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import boxing, cgutils
from numba.core.datamodel import models, register_default
from numba.extending import NativeValue, unbox
from numba.np.numpy_support import as_dtype


class _ByReference(models.TupleModel):
    def get_argument_type(self) -> Any:
        pointer = self.get_value_type().as_pointer()
        pointer.to_tuple = True
        return pointer

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value.home if hasattr(value, "home") else cgutils.alloca_once_value(builder, value)

    def from_argument(self, builder: Any, address: Any) -> Any:
        return _read(builder, address)


def _read(builder: Any, address: Any) -> Any:
    value = builder.load(address)
    value.home = address
    return value


def _is_own(kind: Any) -> bool:
    """Other packages' named tuples are passed as they always were."""
    named = isinstance(kind, types.NamedTuple)
    return named and kind.instance_class.__module__.startswith("priorwise.")


@register_default(types.NamedTuple)
def _model_of(manager: Any, kind: Any) -> Any:
    return (_ByReference if _is_own(kind) else models.TupleModel)(manager, kind)


@unbox(types.NamedTuple)
def _from_python(kind: Any, source: Any, unboxer: Any) -> Any:
    """Each field goes straight to its place, where Numba would hold them all until the last."""
    if not _is_own(kind) or unboxer.context.enable_nrt:
        return boxing.unbox_tuple(kind, source, unboxer)
    home = cgutils.alloca_once(unboxer.builder, unboxer.context.get_value_type(kind))
    failed = _fill(unboxer, kind, source, home)
    with cgutils.if_unlikely(unboxer.builder, failed):
        message = f"This {kind.instance_class.__name__} has other types than were compiled for."
        unboxer.pyapi.err_set_string("PyExc_TypeError", message)
    return NativeValue(_read(unboxer.builder, home), is_error=failed)


def _fill(unboxer: Any, kind: Any, source: Any, home: Any) -> Any:
    """Returns whether it failed."""
    builder, failed = unboxer.builder, cgutils.false_bit
    if isinstance(kind, types.Array):
        code = unboxer.pyapi.numba_array_adaptor(source, builder.bitcast(home, cgutils.voidptr_t))
        size = unboxer.context.make_array(kind)(unboxer.context, builder, ref=home).itemsize
        other = builder.icmp_signed("!=", size, size.type(as_dtype(kind.dtype).itemsize))
        return builder.or_(cgutils.is_not_null(builder, code), other)
    if not _is_own(kind):
        native = unboxer.unbox(kind, source)
        builder.store(native.value, home)
        return native.is_error
    for place, part in enumerate(kind):
        item = unboxer.pyapi.tuple_getitem(source, place)
        address = cgutils.gep_inbounds(builder, home, 0, place)
        failed = builder.or_(failed, _fill(unboxer, part, item, address))
    return failed


def field(builder: Any, value: Any, place: int) -> Any:
    """Read from the tuple's home; None if it has none."""
    if not hasattr(value, "home"):
        return None
    return _read(builder, cgutils.gep_inbounds(builder, value.home, 0, place))


def promise_constant(context: Any, module: Any) -> None:
    """Nothing writes to a tuple or keeps its address, so loops need not read it again."""
    for function in module.functions:
        for argument in function.args:
            if hasattr(argument.type, "to_tuple"):
                for promise in function.args[0].attributes:  # as for the result's address
                    argument.add_attribute(promise)
                argument.attributes.dereferenceable = context.get_abi_sizeof(argument.type.pointee)
