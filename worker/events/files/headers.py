"""Find a table's header row below any title rows, and the column that a path names."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from worker.card_numbers import card_number_of
from worker.errors import SetupError
from worker.events.extract.paths import TOP, alternatives, steps_of

_SEPARATORS = ",;\t|"
_DATA = re.compile(r"-?\d+[-/.,:]\d[-/.,:\dTZ+ ]*|\d{5,}")  # pandas may name columns 0, 1...


def folded(name: str) -> str:
    """Normalise a column name's case, spacing and quotes, for comparison."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip('"').strip()).casefold()


def column_names(path: str) -> list[str]:
    """The columns that a path in the settings may name, best first."""
    choices = (steps_of(choice) for choice in alternatives(path))
    return [".".join(steps[steps[0] == TOP and len(steps) > 1 :]) for steps in choices]


def find_column(file: Path, names: Sequence[str], wanted: str) -> int | None:
    """The index of the column with this name, or None. An exact match beats a `folded` one."""
    found = [at for at, name in enumerate(names) if name == wanted]
    found = found or [at for at, name in enumerate(names) if folded(name) == folded(wanted)]
    if len(found) > 1:
        raise SetupError(f"{file} has {len(found)} columns named {wanted}: rename all but one.")
    return found[0] if found else None


def require_header(file: Path, names: Sequence[str]) -> None:
    """Raise `SetupError` if the names look like data, which later messages must not quote."""
    if any(card_number_of(name) or _DATA.fullmatch(name) for name in names):
        raise SetupError(f"{file} has no header that names its columns: add one.")


@dataclass(frozen=True, slots=True)
class Header:
    names: list[str]
    separator: str
    lines: int
    """How many of the file's lines come before its data."""


def find_header(lines: list[str], separator: str | None, wanted: Collection[str]) -> Header:
    """Pick the header and separator: the row with the most wanted names.

    A tie goes to the first mostly filled row that is as wide as the data.
    """
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE) if lines else None
    separators = separator or (hint[1] if hint else _SEPARATORS)
    names = set(map(folded, wanted))
    candidates = [found for choice in separators for found in _candidates(lines, choice, names)]
    return max(candidates, key=lambda found: found[0])[1] if candidates else Header([], ",", 0)


def _candidates(
    lines: list[str], separator: str, wanted: set[str]
) -> list[tuple[tuple[int, ...], Header]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            rows.append(([cell.strip() for cell in row], reader.line_num))
    except csv.Error:
        pass  # The rows before the error are enough to find the header.
    rows = [(row, line) for row, line in rows if any(row)]
    widths = Counter(len(row) for row, _ in rows)
    candidates: list[tuple[tuple[int, ...], Header]] = []
    for row, line in rows:
        known = len(wanted.intersection(map(folded, row)))
        filled = 2 * sum(map(bool, row)) > len(row) > 1
        rank = (known, filled, widths[len(row)], len(row), -line)
        candidates.append((rank, Header(row, separator, line)))
    return candidates
