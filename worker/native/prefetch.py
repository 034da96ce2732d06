"""Prefetch records in kernels, since most of them leave the CPU's cache between batches."""

from typing import Any

import numpy as np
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
    slot = slots[min(i + _AHEAD, len(slots) - 1)]
    _prefetch(records, np.int64(records.ctypes.data) + slot * records.strides[0])


@inlined
def look_ahead_at(like: Records, addresses: Ints, i: int) -> None:
    """Prefetch for a loop that reads `record_at(like, addresses[i])`."""
    _prefetch(like, addresses[min(i + _AHEAD, len(addresses) - 1)])


def _type_prefetch(_: Any, array: Any, address: Any) -> Any:
    return types.void(array, types.int64), _emit_prefetch


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    start = builder.inttoptr(arguments[1], cgutils.voidptr_t)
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
