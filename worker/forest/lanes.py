"""SIMD operations for `sweep.py`, on a vector that holds each row's place in one tree.

The vector is an LLVM vector type, because numba's own vectoriser would store the places to
memory at every split. LLVM keeps it in registers, and lowers it to AVX-512, AVX2, SSE or NEON.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 128 if "+avx512bw" in _FEATURES else 64
"""Rows in a block: as many 16-bit places as four wide registers hold."""
MAX_NODES = 2**16

_INDEX, _VECTOR = ir.IntType(64), ir.VectorType(ir.IntType(16), LANES)


class _Places(types.Type):  # type: ignore[misc]
    pass


_PLACES = _Places("places")
register_model(_Places)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic  # type: ignore[untyped-decorator]
def at_root(_: Any) -> Any:
    """Make a vector with every row at place 0, the root."""
    return _PLACES(), lambda *_: _VECTOR(None)


@intrinsic  # type: ignore[untyped-decorator]
def moved(_: Any, held: Any, columns: Any, feature: Any, limit: Any, source: Any, to: Any) -> Any:
    """Apply one split: rows at place `source` whose `feature` exceeds `limit` move to `to`.

    Returns the new vector. `columns` is (inputs × LANES,), one input after another.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        held, array, feature, *scalars = arguments
        limit, source, to = (_repeat(builder, scalar) for scalar in scalars)
        column = _lanes_at(context, builder, columns, array, builder.mul(feature, _INDEX(LANES)))
        values = builder.load(builder.bitcast(column, limit.type.as_pointer()), align=1)
        above = builder.fcmp_ordered(">", values, limit)
        here = builder.icmp_unsigned("==", held, source)
        return builder.select(builder.and_(above, here), to, held)

    return _PLACES(held, columns, types.uint64, columns.dtype, types.uint16, types.uint16), emit


@intrinsic  # type: ignore[untyped-decorator]
def unpack(_: Any, held: Any, places: Any) -> Any:
    """Store the vector `held` in the first LANES items of the uint32 array `places`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), LANES)
        first = _lanes_at(context, builder, places, arguments[1], _INDEX(0))
        builder.store(
            builder.zext(arguments[0], wide), builder.bitcast(first, wide.as_pointer()), 1
        )
        return context.get_dummy_value()

    return types.void(held, places), emit


def _lanes_at(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    """A pointer to LANES items of the array, checked like an index when numba checks bounds."""
    parts = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(
            context, builder, builder.add(start, _INDEX(LANES - 1)), parts.nitems
        )
    return builder.gep(parts.data, [start])


def _repeat(builder: Any, scalar: Any) -> Any:
    """A vector with `scalar` in every lane."""
    blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first_lane = ir.VectorType(ir.IntType(32), LANES)(None)
    return builder.shuffle_vector(
        builder.insert_element(blank, scalar, _INDEX(0)), blank, first_lane
    )
