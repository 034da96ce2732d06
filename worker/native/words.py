"""Single machine instructions that numba lacks, for kernels that read eight bytes at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    if context.enable_boundscheck:
        for end in (arguments[1], builder.add(arguments[1], _WORD(7))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return cgutils.pointer_add(builder, array.data, arguments[1], _WORD.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Read the 8 bytes from `at` on, the first as the lowest."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return types.uint64(data, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    """Write 8 bytes from `at` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.uint64), emit


@intrinsic  # type: ignore[untyped-decorator]
def zero_bytes_first(_: Any, word: Any) -> Any:
    """Count the bytes before a word's first that is not zero: from 0 to 8."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.lshr(builder.cttz(arguments[0], cgutils.false_bit), _WORD(3))

    return types.int64(types.uint64), emit


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(_: Any, first: Any, second: Any, third: Any) -> Any:
    """Compute first * second + third with one rounding."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), emit
