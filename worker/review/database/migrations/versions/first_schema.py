"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_ROW_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _create_actions()
    _create_alerts()
    _create_cases()
    _index_cases()
    _create_events()
    _create_labels()
    _create_positions()
    _create_verdicts()


def _create_actions() -> None:
    op.create_table(
        "actions",
        sa.Column("id", _ROW_NUMBER, nullable=False),
        sa.Column("case_id", sa.Text(), nullable=True),
        sa.Column("card_key", sa.BigInteger(), nullable=True),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("analyst", sa.Text(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("before", sa.JSON(), nullable=False),
        sa.Column("undone", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("actions_by_card", "actions", ["card_key", "at"])
    op.create_index("actions_by_case", "actions", ["case_id", "id"])


def _create_alerts() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("case_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("event_key", sa.BigInteger(), nullable=False),
        sa.Column("card_key", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("risk", sa.Double(), nullable=True),
        sa.Column("stake", sa.Double(), nullable=False),
        sa.Column("terms", sa.Text(), nullable=False),
        sa.Column("event", sa.JSON(), nullable=False),
        sa.Column("reasons", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_by_card", "alerts", ["card_key", "case_id"])
    op.create_index("alerts_by_case", "alerts", ["case_id", "card_key", "risk", "time"])
    op.create_index("alerts_by_event", "alerts", ["event_key"])
    op.create_index("alerts_by_terms", "alerts", ["terms", "case_id"])


def _create_cases() -> None:
    op.create_table(
        "cases",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("opened_at", sa.BigInteger(), nullable=False),
        sa.Column("alerts", sa.Integer(), nullable=False),
        sa.Column("cards", sa.Integer(), nullable=False),
        sa.Column("at_stake", sa.JSON(), nullable=False),
        sa.Column("risk", sa.Double(), nullable=False),
        sa.Column("reason_code", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("card", sa.Text(), nullable=False),
        sa.Column("merchant", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.Column("decided_at", sa.BigInteger(), nullable=True),
        sa.Column("decided_by", sa.Text(), nullable=True),
        sa.Column("late_alerts", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )


def _index_cases() -> None:
    op.create_index(
        "cases_by_reason", "cases", ["reason_code", "status", "opened_at", "id", "owner", "risk"]
    )
    op.create_index(
        "cases_by_decision",
        "cases",
        ["decided_at", "id", "owner", "reason_code", "risk", "late_alerts"],
    )
    op.create_index(
        "cases_by_opening",
        "cases",
        ["status", "opened_at", "id", "owner", "reason_code", "risk", "decided_at"],
    )
    op.create_index(
        "cases_by_risk", "cases", ["status", "risk", "id", "owner", "reason_code", "late_alerts"]
    )


def _create_events() -> None:
    op.create_table(
        "events",
        sa.Column("number", _ROW_NUMBER, autoincrement=False, nullable=False),
        sa.Column("block", sa.Integer(), nullable=False),
        sa.Column("event_key", sa.BigInteger(), nullable=False),
        sa.Column("card_key", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_index("events_by_card", "events", ["block", "card_key", "time"])
    op.create_index("events_by_key", "events", ["block", "event_key"])


def _create_labels() -> None:
    op.create_table(
        "labels",
        sa.Column("event_key", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("fraud", sa.Boolean(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("known_ms", sa.BigInteger(), nullable=False),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("analyst", sa.Text(), nullable=True),
        sa.Column("action_id", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("event_key"),
    )
    op.create_index("labels_by_age", "labels", ["stored_at"])


def _create_positions() -> None:
    op.create_table(
        "positions",
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("next_offset", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("topic", "partition"),
    )


def _create_verdicts() -> None:
    op.create_table(
        "verdicts",
        sa.Column("id", _ROW_NUMBER, nullable=False),
        sa.Column("action_id", sa.BigInteger(), nullable=False),
        sa.Column("event_key", sa.BigInteger(), nullable=False),
        sa.Column("record", sa.JSON(), nullable=False),
        sa.Column("replaced", sa.JSON(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("sent", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("verdicts_by_action", "verdicts", ["action_id"])
    op.create_index("verdicts_unsent", "verdicts", ["sent", "id"])
