"""Prefetch records in kernels, since most of them leave the CPU's cache between batches."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from worker.arrays import Ints, Records
from worker.native.jit import inlined

_AHEAD = 40
_CACHE_LINE = 64


@inlined
def look_ahead(records: Records, slots: Ints, i: int) -> None:
    """Prefetch for a loop that reads `records[slots[i]]`. An invalid slot is harmless."""
    _prefetch(records, slots[min(i + _AHEAD, len(slots) - 1)])


def _type_prefetch(_: Any, array: Any, index: Any) -> Any:
    return types.void(array, types.int64), _emit_prefetch


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    stride = builder.extract_value(array.strides, 0)
    start = cgutils.pointer_add(builder, array.data, builder.mul(arguments[1], stride))
    size = context.get_abi_sizeof(array.data.type.pointee)
    hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # To read, to keep near, and of data.
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(hint.type for hint in hints)])
    fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for offset in sorted({*range(0, size, _CACHE_LINE), max(size - 8, 0)}):
        builder.call(
            fetch, [cgutils.pointer_add(builder, start, offset, cgutils.voidptr_t), *hints]
        )
    return context.get_dummy_value()


_prefetch = intrinsic(_type_prefetch)
