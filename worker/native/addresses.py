"""Reach records by their address, so that one kernel can walk the tables of many partitions.

An address holds as long as its slot does: until its table is next opened.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

NOWHERE = 0
"""The address of an absent record."""


def _type_record_at(_: Any, like: Any, address: Any) -> Any:
    return like.dtype(like, types.int64), _emit_record_at


def _emit_record_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.inttoptr(arguments[1], context.get_value_type(signature.return_type))


record_at = intrinsic(_type_record_at)
"""`record_at(like, address)` is the record at an address, of the type of the array `like`."""
