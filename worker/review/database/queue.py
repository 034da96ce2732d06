"""List cases: filter, search, sort and count them."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, case, func, or_, select, true, union

from worker.review.database.history import Record
from worker.review.database.tables import OPEN, alerts, cases, signed_key, term

PAGE_CASES = 50
MOST_MATCHES = 5000
"""A search for part of a name stops at this many alerts."""

View = Literal["open", "mine", "free", "late", "closed", "all"]
_Text = Annotated[str, msgspec.Meta(max_length=600)]


class Filter(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which cases to list, and in what order. Its fields are the queue's query string."""

    view: View = "open"
    q: _Text = ""
    reason: _Text = ""
    owner: _Text = ""
    risk: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 0
    sort: Literal["", "oldest", "newest"] = ""
    """By default, open cases go by risk and closed ones by the time of the decision."""


def list_cases(db: Connection, chosen: Filter, analyst: str, page: int) -> Sequence[Record]:
    """One page of cases, counted from 1, and the first case of the next page if there is one."""
    ids = matching(chosen, analyst).with_only_columns(cases.c.id)
    found = db.scalars(ids.offset((page - 1) * PAGE_CASES).limit(PAGE_CASES + 1)).all()
    by_id = {row.id: row for row in db.execute(select(cases).where(cases.c.id.in_(found)))}
    return [by_id[case_id] for case_id in found]


def next_case(db: Connection, chosen: Filter, analyst: str, skipped: Collection[str]) -> str | None:
    """The first of the listed cases that waits for a decision and is not someone else's."""
    waiting = matching(chosen, analyst).where(cases.c.id.not_in(skipped))
    if chosen.view != "late":
        waiting = waiting.where(cases.c.status == OPEN)
    if not chosen.owner:
        waiting = waiting.where(or_(cases.c.owner.is_(None), cases.c.owner == analyst))
    found: str | None = db.scalar(waiting.with_only_columns(cases.c.id).limit(1))
    return found


def count_views(db: Connection, analyst: str) -> dict[str, int]:
    """The number of cases in each view."""
    views = {name: it for name, it in _views(analyst).items() if name != "closed"}
    counts = (func.count(case((condition, 1))).label(name) for name, condition in views.items())
    counted: dict[str, int] = db.execute(select(*counts).select_from(cases)).one()._asdict()
    return counted | {"closed": counted["all"] - counted["open"]}


def reason_codes(db: Connection) -> list[str]:
    return sorted(filter(None, db.scalars(select(cases.c.reason_code).distinct())))


def matching(chosen: Filter, analyst: str) -> Select[*tuple[Any, ...]]:
    """The query for every case that passes the filter, in order."""
    query = select(cases).where(_views(analyst)[chosen.view])
    if chosen.q:
        query = query.where(cases.c.id.in_(_search(chosen.q)))
    if chosen.reason:
        query = query.where(cases.c.reason_code == chosen.reason)
    if chosen.owner:
        query = query.where(cases.c.owner == chosen.owner)
    if chosen.risk:
        query = query.where(cases.c.risk >= chosen.risk)
    if chosen.sort == "oldest":
        return query.order_by(cases.c.opened_at, cases.c.id)
    by_default = cases.c.decided_at if chosen.view == "closed" else cases.c.risk
    first = cases.c.opened_at if chosen.sort == "newest" else by_default
    return query.order_by(first.desc(), cases.c.id.desc())


def _views(analyst: str) -> dict[str, ColumnElement[bool]]:
    is_open = cases.c.status == OPEN
    return {
        "open": is_open,
        "mine": is_open & (cases.c.owner == analyst),
        "free": is_open & cases.c.owner.is_(None),
        "late": cases.c.late_alerts > 0,
        "closed": cases.c.decided_at > 0,
        "all": true(),
    }


def _search(text: str) -> Any:
    """The ids of the cases that have this id, alert, event or card, or such a name.

    A name is a card, a merchant or an entity. Part of one will do, unless it is in quotes.
    """
    key, of_alerts = signed_key(text), select(alerts.c.case_id)
    plain = text.replace("\0", "\N{REPLACEMENT CHARACTER}")
    sought = f"\n{term(text[1:-1])}\n" if text[0] == text[-1] == '"' else term(text)
    partly = of_alerts.where(alerts.c.terms.contains(sought, autoescape=True))
    return union(
        select(cases.c.id).where(cases.c.id == plain).correlate(None),
        of_alerts.where(alerts.c.id == plain),
        of_alerts.where(alerts.c.event_key == key),
        of_alerts.where(alerts.c.card_key == key),
        select(partly.limit(MOST_MATCHES).subquery().c.case_id),
    )
