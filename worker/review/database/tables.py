"""The tables. Times are seconds since the epoch, by the wall clock unless they are an event's.

Cards and events are found by `signed_key` of their names, which keeps the indexes small.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

from worker.events.mapping.hashing import key_of

OPEN, FRAUD, GENUINE = "open", "fraud", "genuine"
"""A case's statuses."""


def signed_key(name: str | None) -> int:
    """Return the key that a batch has for a name, as a signed integer. 0 stands for no name."""
    return signed(key_of(name)) if name else 0


def signed(key: int) -> int:
    return int.from_bytes(key.to_bytes(8), signed=True)


def term(name: str) -> str:
    """Return a name as it is searched. Ten of them fit the 2,704 bytes of a PostgreSQL index."""
    plain = name.replace("\0", "\N{REPLACEMENT CHARACTER}").lower()
    return plain.encode(errors="replace")[:256].decode(errors="ignore")


class _UsersText(TypeDecorator[str]):
    """Text from outside. PostgreSQL refuses a NUL, which would fail the whole batch."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: object) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


# SQLite makes a column the row's own number only if its type is spelt INTEGER.
_RowNumber = BigInteger().with_variant(Integer, "sqlite")


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


metadata = MetaData()

positions = Table(
    "positions",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    _required("next_offset", BigInteger),
)

events = Table(
    "events",
    metadata,
    Column("number", _RowNumber, primary_key=True, autoincrement=False),
    _required("block", Integer),
    _required("event_key", BigInteger),
    _required("card_key", BigInteger),
    _required("time", Double),
    _required("stored_at", BigInteger),
    _required("event", Text),  # As in an alert, so a new input field needs no migration.
    Index("events_by_card", "block", "card_key", "time"),
    Index("events_by_key", "block", "event_key"),
)

cases = Table(
    "cases",
    metadata,
    Column("id", Text, primary_key=True),
    _required("status", Text),
    _required("version", Integer),  # Rises with each entry in the case's history.
    _required("opened_at", BigInteger),
    _required("alerts", Integer),
    _required("cards", Integer),
    _required("at_stake", JSON),  # By currency.
    _required("risk", Double),  # This and the next four are those of the riskiest alert.
    _required("reason_code", _UsersText),
    _required("reason", _UsersText),
    _required("card", _UsersText),
    _required("merchant", _UsersText),
    Column("owner", _UsersText),
    Column("decided_at", BigInteger),
    Column("decided_by", _UsersText),
    _required("late_alerts", Integer),  # Those that joined after the decision.
    # The indexes also hold the columns that the queue filters on, so that filtering reads no rows.
    Index("cases_by_risk", "status", "risk", "id", "owner", "reason_code", "late_alerts"),
    Index(
        "cases_by_opening",
        "status",
        "opened_at",
        "id",
        "owner",
        "reason_code",
        "risk",
        "decided_at",
    ),
    Index("cases_by_reason", "reason_code", "status", "opened_at", "id", "owner", "risk"),
    Index("cases_by_decision", "decided_at", "id", "owner", "reason_code", "risk", "late_alerts"),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    _required("case_id", Text),
    _required("number", Integer),  # Its place in the case, from 1.
    _required("event_key", BigInteger),
    _required("card_key", BigInteger),
    _required("time", Double),
    Column("risk", Double),
    _required("stake", Double),
    _required("terms", _UsersText),  # Each between line breaks: card, merchant and entities.
    _required("event", JSON),
    _required("reasons", JSON),
    Index("alerts_by_case", "case_id", "card_key", "risk", "time"),
    Index("alerts_by_card", "card_key", "case_id"),
    Index("alerts_by_event", "event_key"),
    Index("alerts_by_terms", "terms", "case_id"),
)

actions = Table(
    "actions",
    metadata,
    Column("id", _RowNumber, primary_key=True),
    Column("case_id", Text),
    Column("card_key", BigInteger),  # Set for a verdict on one event.
    _required("at", BigInteger),
    Column("analyst", _UsersText),  # None for the worker.
    _required("kind", Text),
    _required("detail", _UsersText),
    _required("before", JSON),  # The old values of the case's columns that it changed.
    _required("undone", Boolean),
    Index("actions_by_case", "case_id", "id"),
    Index("actions_by_card", "card_key", "at"),
    sqlite_autoincrement=True,
)

# Each event's current label, from this page or from the feedback topic.
labels = Table(
    "labels",
    metadata,
    Column("event_key", BigInteger, primary_key=True, autoincrement=False),
    _required("fraud", Boolean),
    _required("origin", Text),
    _required("known_ms", BigInteger),
    _required("stored_at", BigInteger),
    Column("analyst", _UsersText),
    Column("action_id", BigInteger),
    Index("labels_by_age", "stored_at"),
)

# Every verdict given on this page. Those not yet sent are the outbox.
verdicts = Table(
    "verdicts",
    metadata,
    Column("id", _RowNumber, primary_key=True),
    _required("action_id", BigInteger),
    _required("event_key", BigInteger),
    _required("record", JSON),
    _required("replaced", JSON),  # The event's label before, if any.
    _required("due_at", Double),
    _required("sent", Boolean),
    Index("verdicts_by_action", "action_id"),
    Index("verdicts_unsent", "sent", "id"),
    sqlite_autoincrement=True,
)

# When each forgotten card was forgotten.
markers = Table(
    "markers",
    metadata,
    Column("card_key", BigInteger, primary_key=True, autoincrement=False),
    _required("at", Double),
)
