"""Send a block of rows through every split of a tree with vector instructions.

A tree on 256 rows has about 60 splits and a path has 8, but one instruction tests a split on 4 to
16 rows and needs no lookup by row. Each row holds a place, at first the root. A row that goes
right takes the right child as its place, and one that goes left keeps the place it has. So a split
moves the rows that hold its `source` place and exceed its threshold, and nothing else.

The loop is written in LLVM's portable vector types, because numba's own vectoriser would store
the places to memory at every split. LLVM lowers it to AVX-512, AVX2, SSE or NEON.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 128 if binding.get_host_cpu_features().get("avx512bw") else 64
"""Rows in a block: as many 16-bit places as four wide registers hold."""
MAX_NODES = 2**16

_INDEX, _PLACE = ir.IntType(64), ir.IntType(16)


def _type_sweep(
    _: Any, columns: Any, splits: Any, threshold: Any, begin: Any, end: Any, places: Any
) -> Any:
    """sweep(columns, splits, threshold, begin, end, places) applies splits[begin:end].

    `columns` is (inputs, LANES). `splits` is (n, 3) uint32: feature, source and target, and
    `threshold` is (n,). The (LANES,) uint32 `places` are overwritten. All are C-contiguous.
    """
    return types.void(columns, splits, threshold, types.int64, types.int64, places), _emit_sweep


def _emit_sweep(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    columns, splits, thresholds, out = (
        context.make_array(signature.args[i])(context, builder, arguments[i]).data
        for i in (0, 1, 2, 5)
    )
    held = cgutils.alloca_once_value(builder, ir.VectorType(_PLACE, LANES)(None))
    with cgutils.for_range(builder, arguments[4], start=arguments[3]) as loop:
        split = builder.gep(splits, [builder.mul(loop.index, _INDEX(3))])
        feature, source, target = (builder.load(builder.gep(split, [_INDEX(i)])) for i in range(3))
        column = builder.gep(columns, [builder.mul(builder.zext(feature, _INDEX), _INDEX(LANES))])
        threshold = _repeat(builder, builder.load(builder.gep(thresholds, [loop.index])))
        values = builder.load(builder.bitcast(column, threshold.type.as_pointer()), align=1)
        places = builder.load(held)
        here = builder.icmp_unsigned("==", places, _repeat(builder, builder.trunc(source, _PLACE)))
        moves = builder.and_(builder.fcmp_ordered(">", values, threshold), here)
        target = _repeat(builder, builder.trunc(target, _PLACE))
        builder.store(builder.select(moves, target, places), held)
    wide = ir.VectorType(ir.IntType(32), LANES)
    builder.store(
        builder.zext(builder.load(held), wide), builder.bitcast(out, wide.as_pointer()), 1
    )
    return context.get_dummy_value()


def _repeat(builder: Any, scalar: Any) -> Any:
    """A vector with `scalar` in every lane."""
    blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first_lane = ir.VectorType(ir.IntType(32), LANES)(None)
    return builder.shuffle_vector(
        builder.insert_element(blank, scalar, _INDEX(0)), blank, first_lane
    )


sweep = intrinsic(_type_sweep)
