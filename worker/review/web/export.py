"""Write cases as CSV that a spreadsheet opens as text, whatever an event or a note holds."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import Connection, select

from worker.review.database.connection import Database
from worker.review.database.history import Kind, Record
from worker.review.database.queue import Filter, matching
from worker.review.database.tables import actions
from worker.times import iso_time

COLUMNS = (
    *("case_id", "status", "opened_at", "decided_at", "decided_by", "owner", "risk", "alerts"),
    *("cards", "at_stake", "currency", "other_at_stake", "card", "merchant", "reason_code"),
    *("reason", "notes"),
)
_CHUNK_CASES = 2000
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def csv_chunks(database: Database, chosen: Filter, analyst: str) -> Iterator[str]:
    # Without the byte order mark, Excel takes UTF-8 for the system's code page.
    yield "\ufeff" + _csv([COLUMNS])
    with database.reading() as db:
        query = matching(chosen, analyst).execution_options(yield_per=_CHUNK_CASES)
        for cases in db.execute(query).partitions():
            notes = _notes(db, [case.id for case in cases])
            yield _csv(_row(case, notes[case.id]) for case in cases)


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) or cell[:1].isspace() else cell


def _csv(rows: Iterable[Sequence[object]]) -> str:
    """All text is quoted, or a spreadsheet that splits at ; could find a formula inside a cell."""
    text = io.StringIO()
    safe = ([as_text(it) if isinstance(it, str) else it for it in row] for row in rows)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(safe)
    return text.getvalue()


def _row(case: Record, notes: list[str]) -> list[object]:
    (currency, amount), *others = case.at_stake.items() or [("", 0)]
    decided_at = case.decided_at and iso_time(case.decided_at)
    return [
        *(case.id, case.status, iso_time(case.opened_at), decided_at, case.decided_by, case.owner),
        *(round(case.risk, 2) if case.risk else None, case.alerts, case.cards),
        *(round(amount, 4), currency, ", ".join(f"{it:.2f} {code}" for code, it in others)),
        *(case.card, case.merchant, case.reason_code, case.reason, "\n".join(notes)),
    ]


def _notes(db: Connection, case_ids: list[str]) -> dict[str, list[str]]:
    written = select(actions.c.case_id, actions.c.analyst, actions.c.detail).where(
        actions.c.case_id.in_(case_ids), actions.c.kind == Kind.NOTE.value
    )
    notes = defaultdict(list)
    for case_id, author, text in db.execute(written.order_by(actions.c.id)):
        notes[case_id].append(f"{author}: {text}")
    return notes
