"""Convert a user's array, list or data frame, a part at a time, to float rows for the kernels."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from worker.forest.plan import Indexes, Reals
from worker.native.jit import kernel

Table = Any
"""A (rows, features) array of any type and memory order, or a pandas or polars frame."""
Names = Sequence[str] | None

SMALL_TABLE_VALUES = 1_000_000
"""`fit` checks every value of a table up to this size, which is quicker than growing a forest."""
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def column_names(table: Any) -> Names:
    """A data frame's column names, if they are all text."""
    names = list(getattr(table, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def to_table(data: Any, names: Names = None, width: int | None = None) -> Table:
    """Check the shape, and put a frame's columns in the order of `names`."""
    if names and (found := column_names(data)) and found != names:
        data = _select(data, found, names)
    if isinstance(data, np.ndarray):
        masked = np.ma.getmask(data)
        table = np.asarray(data) if masked is np.ma.nomask else np.where(masked, np.nan, data)
    else:
        table = data if _is_frame(data) else _to_floats(data)
    if len(table.shape) != 2 or not table.shape[1]:
        raise ValueError(
            f"X must have shape (rows, features), with at least 1 feature; got {table.shape}. "
            "Reshape your data: (1, -1) for one row, or (-1, 1) for one feature."
        )
    if width not in (None, table.shape[1]):
        raise ValueError(
            f"X has {table.shape[1]} features, but IsolationForest is expecting {width} features "
            "as input."
        )
    return table


def needs_copy(table: Table) -> bool:
    """Whether the table must be converted before the kernels can read it."""
    return not (
        isinstance(table, np.ndarray) and table.dtype in _FLOATS and table.flags.c_contiguous
    )


def read(table: Table, rows: slice | Indexes | None = None) -> Reals:
    """Read these rows, or all of them, as C-contiguous floats.

    float32 stays as it is and other numbers become float64, so distinct values stay distinct.
    """
    by_position: Any = getattr(table, "iloc", table)
    return np.ascontiguousarray(_to_floats(table if rows is None else by_position[rows]))


def require_finite(table: Table) -> None:
    """Raise a ValueError that names the row and column of the first NaN or infinity, if any."""
    step = max(1, SMALL_TABLE_VALUES // table.shape[1])
    for begin in range(0, len(table), step):
        if all_finite(rows := read(table, slice(begin, begin + step))):
            continue
        row, column = divmod(int(np.isfinite(rows).argmin()), rows.shape[1])
        what = "NaN or a missing value" if np.isnan(rows[row, column]) else "infinity"
        names = column_names(table)
        name = repr(names[column]) if names else column
        raise ValueError(f"X has {what} in row {begin + row}, column {name}. Fill or drop it.")


@kernel
def all_finite(rows: Reals) -> bool:
    values, finite = rows.reshape(rows.size), True
    for index in range(len(values)):
        finite &= abs(values[index]) < np.inf
    return finite


def _is_frame(data: Any) -> bool:
    libraries = (sys.modules.get(name) for name in ("pandas", "polars"))
    return any(isinstance(data, getattr(library, "DataFrame", ())) for library in libraries)


def _select(frame: Any, found: Sequence[str], names: Sequence[str]) -> Any:
    if sorted(found) != sorted(set(names)) or len(found) != len(names):
        missing, extra = sorted({*names} - {*found}), sorted({*found} - {*names})
        raise ValueError(
            f"X must have the columns seen in fit, once each. Missing: {missing}; unseen: {extra}."
        )
    return frame[names]


def _to_floats(table: Any) -> Reals:
    try:
        rows = np.asarray(table)
        if rows.dtype in _FLOATS:
            return rows
        if rows.dtype == object and hasattr(table, "isna"):
            rows = np.where(table.isna(), np.nan, rows)  # pandas' NA refuses to become a float.
        if rows.dtype.kind in "biufO":
            return rows.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        pass  # numpy's message would quote the value, which may be a card number.
    raise ValueError(
        "X must be a dense table of real numbers, with rows of equal length. "
        "Encode or drop text and date columns, and call toarray() on a sparse matrix."
    )
