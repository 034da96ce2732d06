"""Telling a CSV file's data from its blank lines, subtotals and repeats of the header."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from worker.events.files.delimited import OVERFLOW

_TOTAL = r"(?i)\b((sub|grand)?[ -]?totals?|sum|(zwischen)?summe|gesamt(summe)?|totaa?le?)\b"


@dataclass(frozen=True, slots=True)
class DataRows:
    names: Sequence[str]
    """The header's."""
    time_column: str | None
    first_is_numeric: bool

    def sift(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """The rows of data, and the others counted by cause."""
        suspects = frame.with_row_index("row").filter(self._odd())
        if suspects.is_empty():
            return frame, Counter()
        causes = suspects.select("row", cause=self._cause()).drop_nulls()
        kept = frame.filter(~pl.int_range(pl.len()).is_in(causes["row"].cast(pl.Int64).implode()))
        return kept, Counter(causes["cause"])

    def _odd(self) -> pl.Expr:
        # A merchant may be called Total, but a purchase there has a date, or has every cell filled.
        anchor = pl.col(self.time_column or "0")
        odd = anchor.is_null() | anchor.str.contains(_TOTAL) | ~anchor.str.contains(r"\d")
        return odd if self.time_column else odd | pl.any_horizontal(pl.exclude(OVERFLOW).is_null())

    def _cause(self) -> pl.Expr:
        cells = [pl.col(str(at)).str.strip_chars().fill_null("") for at in range(len(self.names))]
        filled = pl.sum_horizontal(cell != "" for cell in cells)
        header = pl.all_horizontal(it == name for it, name in zip(cells, self.names, strict=True))
        total = pl.any_horizontal(cell.str.contains(_TOTAL) for cell in cells)
        if not self.time_column:
            worded = pl.sum_horizontal(cell.str.contains(r"\p{L}{2}") for cell in cells)
            total &= (worded == 1) & ((filled < len(cells)) | self.first_is_numeric)
        return (
            pl.when(filled == 0)
            .then(pl.lit("blank_row"))
            .when(header)
            .then(pl.lit("repeated_header"))
            .when(total)
            .then(pl.lit("total_row"))
        )
