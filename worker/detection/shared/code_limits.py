"""A limit on the currencies and categories in use, since each gets profiles of its own.

Real traffic has a few hundred of each. Far more means that a field holds something else, so an
event past the limit is scored without that field's profiles, and left out of training.
"""

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Keys
from worker.native.hash_table import ABSENT, Opened, Table, claim, record
from worker.native.jit import short_kernel
from worker.times import DAY

CODE = record(("seen", "?"))
MOST_CODES = {"currencies": 512, "categories": 4096}
"""The most codes of each field that may be in use within about a day."""


class CodeLimits:
    def __init__(self) -> None:
        self._tables = {
            name: Table(CODE, most, DAY, refuses=True) for name, most in MOST_CODES.items()
        }
        self._refused_at = np.full((len(self._tables), 1), -np.inf)

    def apply(self, currencies: Keys, categories: Keys, now: Floats) -> tuple[Keys, Keys, Bools]:
        """Return the codes with 0 for each that is past its limit, and the events to leave out."""
        over_limit, fields = np.zeros(len(now), bool), (currencies, categories)
        kept = [
            _within_limit(table.opened(len(now), now), refused_at, codes, now, over_limit)
            for table, refused_at, codes in zip(
                self._tables.values(), self._refused_at, fields, strict=True
            )
        ]
        return kept[0], kept[1], over_limit

    def to_arrays(self) -> Arrays:
        tables = {name: table.copy() for name, table in self._tables.items()}
        return tables | {"refused_at": self._refused_at.copy()}

    def load(self, arrays: Arrays) -> None:
        for name, table in self._tables.items():
            table.load(arrays[name])
        self._refused_at[:] = arrays["refused_at"]


@short_kernel
def _within_limit(
    in_use: Opened, refused_at: Floats, codes: Keys, now: Floats, over_limit: Bools
) -> Keys:
    """Return the codes with 0 for each that is past the limit, and mark its event `over_limit`.

    A new code that finds room within a day of a refusal is probably part of the same flood, so
    its first event is marked too.
    """
    kept = codes.copy()
    for i, slot in enumerate(claim(in_use.directory, codes, now)):
        if slot == ABSENT and codes[i]:
            kept[i], over_limit[i], refused_at[0] = np.uint64(0), True, now[i]
        elif slot != ABSENT and not in_use.records[slot]["seen"]:
            in_use.records[slot]["seen"] = True
            over_limit[i] |= now[i] - refused_at[0] < DAY
    return kept
