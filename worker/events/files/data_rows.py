"""Telling a CSV file's data from its blank lines, subtotals and repeats of the header."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from worker.events.files.conventions import Role
from worker.events.files.delimited import OVERFLOW

_TOTAL = r"(?i)\b((sub|grand)?[ -]?totals?|sum|(zwischen)?summe|gesamt(summe)?|totaa?le?)\b"


@dataclass(frozen=True, slots=True)
class DataRows:
    names: Sequence[str]
    """The header's."""
    columns: Callable[[Role], list[str]]
    """The frame's columns that are read in a role."""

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
        times = self.columns("time")
        anchor = pl.col(times[0] if times else "0")
        odd = anchor.is_null() | anchor.str.contains(_TOTAL) | ~anchor.str.contains(r"\d")
        return odd if times else odd | pl.any_horizontal(pl.exclude(OVERFLOW).is_null())

    def _cause(self) -> pl.Expr:
        cells = [pl.col(str(at)).str.strip_chars().fill_null("") for at in range(len(self.names))]
        filled = pl.sum_horizontal(cell != "" for cell in cells)
        header = pl.all_horizontal(it.is_in([self.names[at], ""]) for at, it in enumerate(cells))
        total = pl.any_horizontal(cell.str.contains(_TOTAL) for cell in cells)
        if times := self.columns("time"):
            # A total without its label is a sum alone: no time, no id or name, and no word.
            blank = [cells[int(at)] == "" for at in (*times, *self.columns("name"))]
            blank += [~cell.str.contains(r"\p{L}{4}") for cell in cells]
            sums = pl.any_horizontal(
                False, *(cells[int(at)] != "" for at in self.columns("number"))
            )
            total |= pl.all_horizontal(blank) & sums & (filled <= len(cells) - 2)
        else:
            worded = pl.sum_horizontal(cell.str.contains(r"\p{L}{2}") for cell in cells)
            total &= (worded == 1) & ((filled < len(cells)) | ("0" in self.columns("number")))
        return (
            pl.when(filled == 0)
            .then(pl.lit("blank_row"))
            .when(header)
            .then(pl.lit("repeated_header"))
            .when(total)
            .then(pl.lit("total_row"))
        )
