"""Turn a caller's array, list or data frame into rows that the kernels can read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from worker.compiled import kernel
from worker.forest.plan import Reals

Names = Sequence[str] | None
FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def column_names(table: Any) -> Names:
    """A data frame's column names, if they are all text."""
    names = list(getattr(table, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def to_rows(table: Any, names: Names = None, width: int | None = None) -> Reals:
    """(n, width) floats in any memory order. A frame's columns are put in the order of `names`.

    float32 stays as it is and other numbers become float64, so distinct values stay distinct.
    """
    if names and (found := column_names(table)) and found != names:
        table = _select(table, found, names)
    rows = _to_floats(table)
    if rows.ndim != 2 or not rows.shape[1]:
        raise ValueError(
            f"X must have shape (rows, features), with at least 1 feature; got {rows.shape}. "
            "Reshape your data: (1, -1) for one row, or (-1, 1) for one feature."
        )
    if width not in (None, rows.shape[1]):
        raise ValueError(
            f"X has {rows.shape[1]} features, but IsolationForest is expecting {width} features "
            "as input."
        )
    return rows


def require_finite(rows: Reals, names: Names, first_row: int = 0) -> None:
    """Name the first NaN or infinity in the C-contiguous `rows`."""
    if all_finite(rows):
        return
    row, column = divmod(int(np.isfinite(rows).argmin()), rows.shape[1])
    what = "NaN or a missing value" if np.isnan(rows[row, column]) else "infinity"
    name = repr(names[column]) if names else column
    raise ValueError(f"X has {what} in row {first_row + row}, column {name}. Fill or drop it.")


@kernel
def all_finite(rows: Reals) -> bool:
    values, finite = rows.reshape(rows.size), True
    for index in range(len(values)):
        finite &= abs(values[index]) < np.inf
    return finite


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
        if rows.dtype in FLOATS:
            return rows
        if rows.dtype.kind in "biufO":
            return rows.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass  # numpy's message would quote the value, which may be a card number.
    raise ValueError(
        "X must be a dense table of real numbers, with rows of equal length and no missing value. "
        "Encode or drop text and date columns, and call toarray() on a sparse matrix."
    )
