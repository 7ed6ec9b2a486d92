"""Shorter LLVM code than Numba's own, for the few things that kernels mostly do.

The wait for a kernel grows with the length of that code. Numba passes a named tuple as hundreds of
arguments, and copies an array's description to the stack to read one item. Here a named tuple goes
by reference, and variables and arrays stay in registers. All else is left to Numba.
"""

from __future__ import annotations

from collections import Counter
from operator import add, eq, ge, gt, le, lt, mul, ne, sub, truediv
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import analysis, cgutils, ir, lowering
from numba.core.datamodel import models, register_default

_INDEX = llvm.IntType(64)
_NUMBERS = {types.int64, types.uint64, types.float64}
_ARITHMETIC = {add, sub, mul, truediv, eq, ne, lt, le, gt, ge}


class _ByReference(models.TupleModel):
    """A tuple that is passed as its address. A value that was read from one keeps it as `home`."""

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


@register_default(types.NamedTuple)
def _model_of(manager: Any, kind: Any) -> Any:
    """Other packages' named tuples are passed as they always were."""
    own = kind.instance_class.__module__.startswith("priorwise.")
    return (_ByReference if own else models.TupleModel)(manager, kind)


class Lowering(lowering.Lower):
    """For code without reference counts."""

    def _find_singly_assigned_variable(self) -> None:
        """Such a variable needs no stack slot, once blocks follow those that dominate them."""
        blocks, graph = self.func_ir.blocks, analysis.compute_cfg_from_blocks(self.func_ir.blocks)
        homes = [
            (assignment.target.name, label)
            for label, block in blocks.items()
            for assignment in block.find_insts(ir.Assign)
        ]
        counts, dominators = Counter(name for name, _ in homes), graph.dominators()
        home = {name: label for name, label in homes if counts[name] == 1}
        for label, used in analysis.compute_use_defs(blocks).usemap.items():
            for name in used & home.keys():
                own = home[name]
                if own >= label or own not in dominators.get(label, ()):  # lowered by label
                    del home[name]
        self._singly_assigned_vars = set(home)
        self._blk_local_varmap: dict[str, Any] = {}

    def post_lower(self) -> None:
        """Nothing writes to a tuple or keeps its address, so loops need not read it again."""
        super().post_lower()
        for function in self.module.functions:
            for argument in function.args:
                if hasattr(argument.type, "to_tuple"):
                    for promise in function.args[0].attributes:  # as for the result's address
                        argument.add_attribute(promise)
                    size = self.context.get_abi_sizeof(argument.type.pointee)
                    argument.attributes.dereferenceable = size

    def lower_binop(self, kind: Any, expression: Any, operation: Any) -> Any:
        """Numba looks in vain for a special form for constant operands, which only powers have."""
        signature, sides = self.fndesc.calltypes[expression], (expression.lhs, expression.rhs)
        if operation not in _ARITHMETIC or not _NUMBERS.issuperset(signature.args):
            return super().lower_binop(kind, expression, operation)
        values = list(map(self._cast_var, sides, signature.args))
        value = self.context.get_function(operation, signature)(self.builder, values)
        return self.context.cast(self.builder, value, signature.return_type, kind)

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
            kind = self.typeof(statement.target.name)
            if self._is_plain(statement.target, index, whole=True):
                value = self._cast_var(statement.value, kind.dtype)
                address = self._select(statement.target, index)[0]
                self.context.pack_value(self.builder, kind.dtype, value, address)
                return
        super().lower_inst(statement)

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        if expression.op in ("getitem", "static_getitem"):
            index = expression.index if expression.op == "getitem" else expression.index_var
            if self._is_plain(expression.value, index):
                return self._get_item(kind, expression.value, index)
        elif expression.op == "getattr":
            owner, name = self.typeof(expression.value.name), expression.attr
            if isinstance(owner, types.Array) and name == "shape":
                return self._field(expression.value, name)
            if isinstance(owner, types.NamedTuple) and name in owner.fields:
                value, place = self.loadvar(expression.value.name), owner.fields.index(name)
                if hasattr(value, "home") and kind == owner[place]:
                    return _read(
                        self.builder, cgutils.gep_inbounds(self.builder, value.home, 0, place)
                    )
        elif expression.op == "call" and len(expression.args) == 1:
            function, (array,) = self.typeof(expression.func.name), expression.args
            if getattr(function, "typing_key", None) is len and self._is_array(array):
                return self.builder.extract_value(self._field(array, "shape"), 0)
        return super().lower_expr(kind, expression)

    def _is_array(self, variable: Any) -> bool:
        kind = self.typeof(variable.name)
        return type(kind) is types.Array and kind.layout == "C" and kind.aligned and kind.ndim > 0

    def _index_kinds(self, index: Any) -> tuple[Any, ...]:
        kind = self.typeof(index.name)
        return tuple(kind) if isinstance(kind, types.BaseTuple) else (kind,)

    def _is_plain(self, array: Any, index: Any, whole: bool = False) -> bool:
        """Whether whole numbers index a row-major array; unless `whole`, a slice may end them."""
        if index is None or self.context.enable_boundscheck or not self._is_array(array):
            return False
        kinds = self._index_kinds(index)
        if whole and len(kinds) != self.typeof(array.name).ndim:
            return False
        if (
            not whole
            and kinds
            and isinstance(kinds[-1], types.SliceType)
            and not kinds[-1].has_step
        ):
            kinds = kinds[:-1]
        return all(isinstance(kind, types.Integer) for kind in kinds)

    def _field(self, array: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(array.name)]
        return self.builder.extract_value(self.loadvar(array.name), model.get_field_position(name))

    def _select(self, array: Any, index: Any) -> tuple[Any, list[Any]]:
        """The address and the shape of array[index]."""
        builder, kinds, value = self.builder, self._index_kinds(index), self.loadvar(index.name)
        several = isinstance(self.typeof(index.name), types.BaseTuple)
        places = cgutils.unpack_tuple(builder, value, len(kinds)) if several else [value]
        offset, shape = None, []
        for axis, size in enumerate(cgutils.unpack_tuple(builder, self._field(array, "shape"))):
            offset = offset and builder.mul(offset, size, flags=["nsw"])
            if axis >= len(kinds):
                shape.append(size)
                continue
            if isinstance(kinds[axis], types.SliceType):
                start, stop = (builder.extract_value(places[axis], end) for end in range(2))
                place = self._clip(self._wrap(start, size), _INDEX(0), size)
                shape.append(builder.sub(self._clip(self._wrap(stop, size), place, size), place))
            else:
                place = self.context.cast(builder, places[axis], kinds[axis], types.int64)
                place = self._wrap(place, size) if kinds[axis].signed else place
            offset = builder.add(offset, place, flags=["nsw"]) if offset else place
        return builder.gep(self._field(array, "data"), [offset or _INDEX(0)]), shape

    def _wrap(self, place: Any, size: Any) -> Any:
        negative = self.builder.icmp_signed("<", place, _INDEX(0))
        return self.builder.select(negative, self.builder.add(place, size), place)

    def _clip(self, place: Any, low: Any, high: Any) -> Any:
        place = self.builder.select(self.builder.icmp_signed("<", place, low), low, place)
        return self.builder.select(self.builder.icmp_signed(">", place, high), high, place)

    def _get_item(self, kind: Any, array: Any, index: Any) -> Any:
        builder, owner = self.builder, self.typeof(array.name)
        address, shape = self._select(array, index)
        if not shape:
            item = self.context.unpack_value(builder, owner.dtype, address)
            return self.context.cast(builder, item, owner.dtype, kind)
        size = _INDEX(self.context.get_abi_sizeof(address.type.pointee))
        count = _INDEX(1)
        strides: list[Any] = []
        for length in reversed(shape):
            strides.insert(0, builder.mul(count, size))
            count = builder.mul(count, length)
        fields = {"nitems": count, "itemsize": size, "data": address}
        fields["shape"], fields["strides"] = (
            cgutils.pack_array(builder, x) for x in (shape, strides)
        )
        model = self.context.data_model_manager[kind]
        view = model.get_value_type()(None)
        for name, value in fields.items():
            view = model.set(builder, view, value, name)
        return view
