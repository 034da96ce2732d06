"""Debezium's change events. Only a new row is a new transaction."""

import numpy as np

from worker.arrays import Bools
from worker.events.cells import Cells, Table
from worker.events.lookup import Lookup
from worker.events.outcomes import Sieve, Skip, Unusable
from worker.events.vocabulary import as_text

OPERATION = "$.op"

_CREATED, _SNAPSHOT = "c", "r"
_OTHERS = {"u": Skip("update"), "d": Skip("delete"), "t": Skip("delete"), "m": Skip("no_events")}
_NO_OPERATION = Unusable("no_event", "The record has no Debezium op: check input.envelope.")


class Changes:
    def __init__(self) -> None:
        self._operations = Lookup(lambda value: as_text("op", value))

    def sort(self, table: Table, count: int, sieve: Sieve) -> Bools:
        """Drop all but new rows. Returns those that a snapshot read, which raise no alert."""
        codes, operations = self._operations(table.get(OPERATION) or Cells.absent(count), sieve)
        known = (_CREATED, _SNAPSHOT, *_OTHERS)
        sieve.drop(np.array([it not in known for it in operations], np.bool_)[codes], _NO_OPERATION)
        for operation, skip in _OTHERS.items():
            if operation in operations:
                sieve.drop(codes == operations.index(operation), skip)
        return np.array([it == _SNAPSHOT for it in operations], np.bool_)[codes]
