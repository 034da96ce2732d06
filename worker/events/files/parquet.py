"""Read Parquet, a few row groups at a time."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from worker.errors import SetupError

_SLICE_CELLS = 2**22


class ParquetFile:
    """Reads Parquet as frames with the columns "0", "1"... A struct's fields get dotted names."""

    separator = ","

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
            leaves = list(_leaves(self._scan.collect_schema(), "", None))
            self._rows: int = self._scan.select(pl.len()).collect().item()
        self.names = [name for name, _ in leaves]
        self._columns = [column for _, column in leaves]

    def frames(self, columns: Collection[int], rows: int) -> Iterator[tuple[pl.DataFrame, float]]:
        """Yield frames of `rows` rows, each with the share of the file read so far."""
        chosen = self._scan.select(self._columns[at].alias(str(at)) for at in sorted(columns))
        # The streaming engine reads too far ahead of a slow consumer. A slice that starts inside a
        # row group decodes some of it again, so slices are kept long.
        done, step = 0, rows * max(_SLICE_CELLS // (rows * max(len(columns), 1)), 1)
        for start in range(0, self._rows if columns else 0, step):
            with self._reading():
                stretch = chosen.slice(start, step).collect()
            for frame in stretch.iter_slices(rows):
                done += frame.height
                yield frame, done / self._rows

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise SetupError(f"Can't read {self.path}: it is cut short or damaged.") from None


def _leaves(
    schema: Mapping[str, object], prefix: str, parent: pl.Expr | None
) -> Iterator[tuple[str, pl.Expr]]:
    for at, (name, dtype) in enumerate(schema.items()):
        # By index, since polars treats some names as patterns.
        column = pl.nth(at) if parent is None else parent.struct[at]
        if isinstance(dtype, pl.Struct):
            yield from _leaves(dtype.to_schema(), f"{prefix}{name}.", column)
        elif isinstance(dtype, pl.Categorical | pl.Enum):
            yield prefix + name, column.cast(pl.String)
        else:
            yield prefix + name, column
