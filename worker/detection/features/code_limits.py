"""A limit on the currencies and categories in use, since each gets profiles of its own.

Real traffic has a few hundred of each. Far more means that a field holds something else, so an
event past the limit is scored without that field's profiles, and left out of training.
"""

from typing import NamedTuple

import numpy as np

from worker.arrays import Floats, Keys, Records
from worker.native.hash_table import ABSENT, Opened, Table, claim, record
from worker.native.jit import short_kernel
from worker.times import DAY

CODE = record(("seen", "?"))
MOST_CODES = {"currencies": 512, "categories": 4096}
"""The most codes of each field that may be in use within about a day."""


class CodesInUse(NamedTuple):
    """The currencies or the categories of a partition, as kernels take them."""

    table: Opened
    refused_at: Floats
    """One number: when this table last refused a code."""


def code_tables() -> dict[str, Table]:
    return {name: Table(CODE, most, DAY, refuses=True) for name, most in MOST_CODES.items()}


@short_kernel
def within_limit(codes_in_use: CodesInUse, codes: Keys, now: Floats, meta: Records) -> Keys:
    """Return the codes with 0 for each that is past the limit, and mark its event `over_limit`.

    A new code that finds room within a day of a refusal is probably part of the same flood, so
    its first event is marked too.
    """
    in_use, refused_at = codes_in_use
    kept = codes.copy()
    for i, slot in enumerate(claim(in_use.directory, codes, now)):
        if slot == ABSENT and codes[i]:
            kept[i], meta[i]["over_limit"], refused_at[0] = np.uint64(0), True, now[i]
        elif slot != ABSENT and not in_use.records[slot]["seen"]:
            in_use.records[slot]["seen"] = True
            meta[i]["over_limit"] |= now[i] - refused_at[0] < DAY
    return kept
