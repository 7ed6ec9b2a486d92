"""Shorter LLVM code than Numba's own, for the few things that kernels mostly do.

The wait for a kernel grows with the length of that code. Numba copies an array's description to
the stack to read one item, and takes a hundred instructions to count a loop. Here variables, arrays
and ranges stay in registers. All else is left to Numba.
"""

from __future__ import annotations

from collections import Counter
from operator import add, eq, ge, gt, le, lt, mul, ne, pow, sub, truediv
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import analysis, cgutils, errors, ir, lowering

from priorwise.numerics import named_tuples

_INDEX = llvm.IntType(64)
_NUMBERS = {types.int64, types.uint64, types.float64}
_ARITHMETIC = {add, sub, mul, truediv, eq, ne, lt, le, gt, ge}
_PRODUCT = types.float64(types.float64, types.float64)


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
        self._singly_assigned_vars = set(() if self.func_ir.is_generator else home)
        self._blk_local_varmap: dict[str, Any] = {}

    def post_lower(self) -> None:
        super().post_lower()
        named_tuples.promise_constant(self.context, self.module)

    def lower_binop(self, kind: Any, expression: Any, operation: Any) -> Any:
        """Numba looks in vain for a form for constant operands, and squares by a loop."""
        signature, sides = self.fndesc.calltypes[expression], (expression.lhs, expression.rhs)
        if operation is pow and expression.static_rhs == 2 and signature.args[0] == types.float64:
            operation, signature, sides = mul, _PRODUCT, (expression.lhs, expression.lhs)
        if operation not in _ARITHMETIC or not _NUMBERS.issuperset(signature.args):
            return super().lower_binop(kind, expression, operation)
        values = list(map(self._cast_var, sides, signature.args))
        value = self.context.get_function(operation, signature)(self.builder, values)
        return self.context.cast(self.builder, value, signature.return_type, kind)

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign):  # Numba would first make it into text, for debugging
            name = statement.target.name
            self.storevar(self.lower_assign(self.typeof(name), statement), name)
        elif not (isinstance(statement, ir.SetItem | ir.StaticSetItem) and self._set(statement)):
            super().lower_inst(statement)
        if isinstance(statement, ir.Jump) and self.blkmap[statement.target].is_terminated:
            self._keep_rolled(self.builder.block.terminator)

    def _keep_rolled(self, jump: Any) -> None:
        """Unrolling a loop of unknown length gains no speed. It is still vectorised."""
        hints = llvm.MDValue(self.module, [], name=str(len(self.module.metadata)))
        hints.operands = hints, self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        jump.set_metadata("llvm.loop", hints)

    def _set(self, statement: Any) -> bool:
        """Store one item of an array, if that is what the statement does."""
        array, kind = statement.target, self.typeof(statement.target.name)
        index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
        self._refuse_counting_back(array, index)
        if plain := self._is_plain(array, index, whole=True):
            value = self._cast_var(statement.value, kind.dtype)
            self.context.pack_value(self.builder, kind.dtype, value, self._select(array, index)[0])
        return plain

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        """Each of the methods named `_short_` gives None where it has no shorter code."""
        short = getattr(self, f"_short_{expression.op.removeprefix('static_')}", None)
        value = short(kind, expression) if short else None
        return super().lower_expr(kind, expression) if value is None else value

    def _short_getitem(self, kind: Any, expression: Any) -> Any:
        array = expression.value
        index = expression.index if expression.op == "getitem" else expression.index_var
        self._refuse_counting_back(array, index)
        return self._get_item(kind, array, index) if self._is_plain(array, index) else None

    def _short_getattr(self, kind: Any, expression: Any) -> Any:
        owner, name = self.typeof(expression.value.name), expression.attr
        if self._is_array(expression.value) and name == "shape":
            return self._field(expression.value, name)
        if isinstance(owner, types.NamedTuple) and name in owner.fields:
            value, place = self.loadvar(expression.value.name), owner.fields.index(name)
            return named_tuples.field(self.builder, value, place) if kind == owner[place] else None
        return None

    def _short_call(self, kind: Any, expression: Any) -> Any:
        function = getattr(self.typeof(expression.func.name), "typing_key", None)
        given = [] if expression.vararg else expression.args
        if function is len and len(given) == 1 and self._is_array(given[0]):
            return self.builder.extract_value(self._field(given[0], "shape"), 0)
        if function is range and len(given) in (1, 2) and kind == types.range_state64_type:
            start, stop = [_INDEX(0), *(self._cast_var(end, types.int64) for end in given)][-2:]
            value = self._struct(kind, start=start, stop=stop, step=_INDEX(1))
            value.ends = start, stop
            return value
        return None

    def _short_getiter(self, kind: Any, expression: Any) -> Any:
        """Of a range that is known to rise by one."""
        builder, value = self.builder, self.loadvar(expression.value.name)
        if not hasattr(value, "ends"):
            return None
        start, stop = value.ends
        at, count = (cgutils.alloca_once(builder, _INDEX) for _ in range(2))
        builder.store(start, at)
        builder.store(builder.sub(stop, start), count)
        iterator = self._struct(kind, iter=at, stop=stop, step=_INDEX(1), count=count)
        iterator.counters = at, count, stop
        return iterator

    def _short_iternext(self, kind: Any, expression: Any) -> Any:
        builder, iterator = self.builder, self.loadvar(expression.value.name)
        if not hasattr(iterator, "counters"):
            return None
        at, count, stop = iterator.counters
        value = builder.load(at)
        builder.store(following := builder.add(value, _INDEX(1), flags=["nsw"]), at)
        builder.store(builder.sub(stop, following), count)  # which only Numba's own code reads
        return self._struct(kind, first=value, second=builder.icmp_signed("<", value, stop))

    def _short_pair_first(self, _: Any, expression: Any) -> Any:
        return self._field(expression.value, "first")

    def _short_pair_second(self, _: Any, expression: Any) -> Any:
        return self._field(expression.value, "second")

    def _refuse_counting_back(self, array: Any, index: Any) -> None:
        """`options[-1]` would read whatever lies before a bare pointer."""
        bare = index is not None and isinstance(self.typeof(array.name), types.CPointer)
        if bare and getattr(self.typeof(index.name), "literal_value", 0) < 0:
            raise errors.NumbaError("An index is negative.", self.loc)

    def _struct(self, kind: Any, **fields: Any) -> Any:
        """A value of this type, whose other fields are zero."""
        model = self.context.data_model_manager[kind]
        value = model.get_value_type()(None)
        for name, field in fields.items():
            value = model.set(self.builder, value, field, name)
        return value

    def _is_array(self, variable: Any) -> bool:
        """Row-major. A record's fields are read as unaligned anyway."""
        kind = self.typeof(variable.name)
        row_major = type(kind) is types.Array and kind.layout == "C" and kind.ndim > 0
        return row_major and (kind.aligned or isinstance(kind.dtype, types.Record))

    def _index_kinds(self, index: Any) -> tuple[Any, ...]:
        kind = self.typeof(index.name)
        return tuple(kind) if isinstance(kind, types.BaseTuple) else (kind,)

    def _is_plain(self, array: Any, index: Any, whole: bool = False) -> bool:
        """Whether whole numbers index a row-major array; unless `whole`, a slice may end them."""
        if index is None or self.context.enable_boundscheck or not self._is_array(array):
            return False
        kinds = self._index_kinds(index)
        if whole:
            if len(kinds) != self.typeof(array.name).ndim:
                return False
        elif kinds and isinstance(kinds[-1], types.SliceType) and not kinds[-1].has_step:
            kinds = kinds[:-1]
        return all(isinstance(kind, types.Integer) for kind in kinds)

    def _field(self, owner: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(owner.name)]
        return model.get(self.builder, self.loadvar(owner.name), name)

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
        shape, strides = (cgutils.pack_array(builder, each) for each in (shape, strides))
        layout = {"nitems": count, "itemsize": size, "shape": shape, "strides": strides}
        return self._struct(kind, data=address, **layout)
