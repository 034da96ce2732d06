"""Copy rows between arrays in kernels with memmove, which is several times quicker than a loop."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def copy_rows(_: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """`target[at : at + count] = source[start : start + count]`, for rows of one type and width."""
    if not (target.layout == source.layout == "C" and target.dtype == source.dtype):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, addresses = arguments[4], []
        for kind, value, first in ((target, *arguments[:2]), (source, *arguments[2:4])):
            array = context.make_array(kind)(context, builder, value)
            length, *widths = cgutils.unpack_tuple(builder, array.shape)
            row_size = builder.mul(array.itemsize, widths[0]) if widths else array.itemsize
            if context.enable_boundscheck:
                last = builder.add(first, builder.sub(rows, rows.type(1)))
                cgutils.do_boundscheck(context, builder, last, length)
            offset = builder.mul(first, row_size)
            addresses.append(cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t))
        cgutils.raw_memmove(builder, *addresses, builder.mul(rows, row_size), 1)
        return context.get_dummy_value()

    return types.void(target, types.int64, source, types.int64, types.int64), emit
