"""The feature matrix: one row for each event, as it is scored, stored and trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Arrays, Bools, Floats, Floats32, Ints, Records, lazy_zeros
from worker.detection.features.catalog import BY_NAME, NAMES, RATED_FIELDS
from worker.detection.features.declared import TAG, Declared
from worker.native.copy_rows import copy_rows
from worker.native.jit import inlined, kernel

META = np.dtype(
    [
        ("id", "u8"),
        ("card", "u8"),
        ("merchant", "u8"),
        ("currency", "u8"),
        ("time", "f8"),
        ("elapsed", "f8"),  # On the partition's clock when the event arrived.
        ("slice", "i8"),  # Of that time.
        ("priority", "f8"),  # Uniform on [0, 1); the reservoir keeps the smallest.
        ("risk", "f4"),
        ("unaided_risk", "f4"),
        ("threshold", "f4"),
        ("risk_shift", "f4"),  # The `shift` of the ranker that scored it.
        ("importance", "f4"),  # The training sample keeps the event this many times as often.
        ("label_delay_s", "f4"),  # Of a chargeback; otherwise 0.
        ("tags", "u4", len(RATED_FIELDS)),  # The top half of each of those fields' keys.
        ("flagged", "?"),
        ("suppressed", "?"),
        ("labelled", "?"),
        ("fraud", "?"),
        ("charged_back", "?"),
        ("verdict", "i1"),  # An analyst's: 1 for fraud, -1 for genuine, 0 for none.
        ("over_limit", "?"),  # Not learned from: a code was one too many, or the feed broken.
    ],
    align=True,
)
DECIMALS = 3
"""Built-in features are rounded, so that an alert can print them both briefly and exactly."""


@inlined
def rounded(value: float) -> float:
    """Round a built-in feature to DECIMALS places."""
    return float(np.rint(min(value, 1e30) * 10**DECIMALS) / 10**DECIMALS)


@dataclass(frozen=True, slots=True)
class Rows:
    """Events as rows of features, each with a META record.

    Features are found by name, so rows from before a change of inputs are never misread.
    """

    BUILT_IN_TYPE: ClassVar[type] = np.float32

    meta: Records
    built_in: Floats32
    """(rows, built-in features)."""
    custom: Floats
    """(rows, len(custom_names)): the amount, the user's features and the declared columns."""
    custom_names: tuple[str, ...]

    @classmethod
    def zeros(cls, count: int = 0, custom_names: tuple[str, ...] = ("amount",)) -> Self:
        built_in = lazy_zeros((count, len(NAMES)), cls.BUILT_IN_TYPE)
        custom = lazy_zeros((count, len(custom_names)), float)
        return cls(lazy_zeros((count,), META), built_in, custom, custom_names)

    @classmethod
    def blank(cls, count: int, custom_names: tuple[str, ...]) -> Self:
        """Allocate uninitialised rows. The caller must write every part of them."""
        built_in: Any = np.empty((count, len(NAMES)), cls.BUILT_IN_TYPE)
        return cls(
            np.empty(count, META), built_in, np.empty((count, len(custom_names))), custom_names
        )

    @classmethod
    def from_matrix(cls, values: Floats, names: tuple[str, ...]) -> Self:
        """Make rows from a matrix with these column names: the inverse of `matrix`."""
        own = _union(("amount",), tuple(name for name in names if name not in BY_NAME))
        built_in = _pick(values, names, NAMES).astype(np.float32)
        return cls(np.zeros(len(values), META), built_in, _pick(values, names, own), own)

    def __len__(self) -> int:
        return len(self.meta)

    @property
    def names(self) -> tuple[str, ...]:
        return NAMES + self.custom_names

    @property
    def parts(self) -> tuple[Records, NDArray[Any], Floats]:
        return self.meta, self.built_in, self.custom

    @property
    def shown_names(self) -> tuple[str, ...]:
        """The names of the features, which leave out the tags."""
        return tuple(name for name in self.names if not name.startswith(TAG))

    @property
    def custom_features(self) -> list[str]:
        """The custom columns that a model may use, sorted: all but the amount and the tags."""
        return sorted(self.shown_names[len(NAMES) + 1 :])

    def matrix(self, names: tuple[str, ...]) -> Floats:
        """Copy these features into a (rows, len(names)) matrix. An unknown name gives NaN."""
        return gather(self.built_in, self.custom, self.positions(names))

    def positions(self, names: tuple[str, ...]) -> Ints:
        """Return each name's index in `self.names`, or -1."""
        return _positions(self.names, names)

    def shown(self, names: tuple[str, ...]) -> Floats:
        """Like `matrix`, but without the float32 error in built-in features' decimals."""
        positions = self.positions(names)
        values = gather(self.built_in, self.custom, positions)
        return np.where(positions < len(NAMES), values.round(DECIMALS), values)

    def head(self, count: int) -> Self:
        """Return a view of the first rows."""
        return self.view(slice(count))

    def view(self, span: slice) -> Self:
        parts = self.meta[span], self.built_in[span], self.custom[span]
        return type(self)(*parts, self.custom_names)

    def take(self, chosen: Ints | Bools) -> Self:
        at = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        parts = self.meta.take(at), self.built_in.take(at, 0), self.custom.take(at, 0)
        return type(self)(*parts, self.custom_names)

    def copied(self, chosen: Ints) -> Self:
        """Like `take`, for a large copy whose memory should go back to the system afterwards."""
        return self.zeros(len(chosen), self.custom_names).written(
            np.arange(len(chosen)), self, chosen
        )

    def names_with(self, other: "Rows") -> tuple[str, ...]:
        """Return the custom columns of these rows, and then any others that `other` has."""
        return _union(self.custom_names, other.custom_names)

    def with_custom(self, names: tuple[str, ...]) -> Self:
        """Return the rows with exactly these custom columns. New ones are NaN."""
        if names == self.custom_names:
            return self
        return replace(
            self, custom=_pick(self.custom, self.custom_names, names), custom_names=names
        )

    def buffer_with_custom(self, count: int, names: tuple[str, ...]) -> Self:
        """Like `with_custom`, but write only the first `count` rows, so the rest take no memory."""
        custom = lazy_zeros((len(self), len(names)), float)
        for column, position in enumerate(_positions(self.custom_names, names).tolist()):
            custom[:count, column] = self.custom[:count, position] if position >= 0 else np.nan
        return replace(self, custom=custom, custom_names=names)

    def written(self, slots: Ints, rows: "Rows", chosen: Ints | None = None) -> Self:
        """Overwrite the rows at `slots` with the `chosen` of `rows`, or with all of them.

        Use the result in place of `self`: it also has any custom columns that `rows` brings.
        """
        target = self
        if rows.custom_names != self.custom_names:
            target = self.with_custom(self.names_with(rows))
            rows = rows.with_custom(target.custom_names)
        _copy(*target.parts, slots, *rows.parts, np.arange(len(rows)) if chosen is None else chosen)
        return target

    def to_arrays(self) -> Arrays:
        names = np.array(self.names)
        return {"notes": self.meta, "derived": self.built_in, "given": self.custom, "names": names}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        built_in, names = arrays["derived"], tuple(arrays["names"].tolist())
        built_in_names, custom_columns = names[: built_in.shape[1]], names[built_in.shape[1] :]
        if built_in_names != NAMES:
            built_in = _pick(built_in, built_in_names, NAMES).astype(np.float32)
        return cls(arrays["notes"], built_in, arrays["given"], custom_columns)


_NOTHING = Declared()
MAX_CUSTOM = 1024
"""Stored rows take on no more columns than this, however many names events bring."""


AnyRows = TypeVar("AnyRows", bound=Rows)


def joined(parts: Sequence[AnyRows]) -> AnyRows:
    """Concatenate rows, matching their custom columns by name."""
    if len(parts) == 1:
        return parts[0]
    names = _union(("amount",), tuple(name for part in parts for name in part.custom_names))
    kind: Any = type(parts[0]) if parts else Rows
    rows: AnyRows = kind.blank(sum(map(len, parts)), names)
    start = 0
    for part in parts:
        rows = rows.written(np.arange(start, start + len(part)), part)
        start += len(part)
    return rows


@lru_cache(maxsize=256)
def custom_names(feature_names: tuple[str, ...], declared: Declared = _NOTHING) -> tuple[str, ...]:
    """Name the custom columns: the amount, the user's features, and then the declared ones.

    A name that is taken gets the prefix "features.", and so does one that would then clash.
    """
    taken = {"amount", *BY_NAME, *declared.features}

    def is_taken(name: str) -> bool:
        while name.startswith("features."):
            name = name.removeprefix("features.")
        return name in taken or name.startswith(TAG)

    users = (f"features.{name}" if is_taken(name) else name for name in feature_names)
    return ("amount", *users, *declared.columns)


@lru_cache(maxsize=256)
def _union(names: tuple[str, ...], more: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names + more))[:MAX_CUSTOM]


@lru_cache(maxsize=256)
def _positions(held: tuple[str, ...], wanted: tuple[str, ...]) -> Ints:
    position = {name: column for column, name in enumerate(held)}
    return np.array([position.get(name, -1) for name in wanted], np.int64)


def _pick(values: Floats, held: tuple[str, ...], wanted: tuple[str, ...]) -> Floats:
    nothing = np.empty((len(values), 0), np.float32)
    return gather(nothing, np.ascontiguousarray(values, np.float64), _positions(held, wanted))


@kernel
def gather(built_in: Floats32, custom: Floats, positions: Ints) -> Floats:
    """Copy the columns at `positions`, counted over built-in and then custom ones. -1 gives NaN."""
    values = np.empty((len(custom), len(positions)))
    built_in_count = built_in.shape[1]
    for row in range(len(custom)):
        for column, position in enumerate(positions):
            if position >= built_in_count:
                values[row, column] = custom[row, position - built_in_count]
            else:
                values[row, column] = built_in[row, position] if position >= 0 else np.nan
    return values


@kernel
def _copy(
    meta: Records,
    built_in: NDArray[Any],
    custom: Floats,
    slots: Ints,
    from_meta: Records,
    from_built_in: NDArray[Any],
    from_custom: Floats,
    chosen: Ints,
) -> None:
    """Copy rows, each run of consecutive ones at once."""
    first = 0
    for i in range(1, len(slots) + 1):
        if i == len(slots) or slots[i] != slots[i - 1] + 1 or chosen[i] != chosen[i - 1] + 1:
            copy_rows(meta, slots[first], from_meta, chosen[first], i - first)
            copy_rows(built_in, slots[first], from_built_in, chosen[first], i - first)
            copy_rows(custom, slots[first], from_custom, chosen[first], i - first)
            first = i
