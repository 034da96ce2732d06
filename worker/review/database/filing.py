"""File new alerts in their cases."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, update

from worker.review.database.events import ID_CUT
from worker.review.database.history import Kind, Record, record_action
from worker.review.database.tables import OPEN, alerts, cases, signed_key, term

_UNDECIDED = {"status": OPEN, "decided_at": None, "decided_by": None, "late_alerts": 0}


class NewAlert(NamedTuple):
    id: str
    case_id: str
    opens_case: bool
    risk: float | None
    raised_at: float
    time: float
    event: dict[str, Any]
    reasons: list[dict[str, str]]


def file_alerts(db: Connection, arrived: Sequence[NewAlert], now: float) -> int:
    """Store the alerts that are new, bring their cases up to date, and return how many were."""
    known = set(db.scalars(select(alerts.c.id).where(alerts.c.id.in_([it.id for it in arrived]))))
    by_case: dict[str, list[NewAlert]] = defaultdict(list)
    for alert in arrived:
        if alert.id not in known:
            known.add(alert.id)
            by_case[alert.case_id].append(alert)
    if not by_case:
        return 0
    stored = db.execute(select(cases).where(cases.c.id.in_(by_case))).mappings()
    old = {case["id"]: dict(case) for case in stored}
    new = {key: _new_case(group[0]) for key, group in by_case.items() if key not in old}
    touched, rows = old | new, []
    for alert in (alert for group in by_case.values() for alert in group):
        case = touched[alert.case_id]
        _reopen_if_due(db, case, alert, now)
        _add_to_case(case, alert)
        rows.append(_alert_row(alert, case["alerts"]))
    db.execute(insert(alerts), rows)
    _count_cards(db, touched)
    _store_cases(db, list(old.values()), list(new.values()))
    return len(rows)


def recount_case(db: Connection, case_id: str) -> int:
    """Sum up a case from the alerts that it has left, number them again, and return how many."""
    case = dict(db.execute(select(cases).where(cases.c.id == case_id)).mappings().one())
    left = db.execute(select(alerts).where(alerts.c.case_id == case_id).order_by("number")).all()
    seen = case["alerts"] - case["late_alerts"]
    case.update(alerts=0, at_stake={}, version=case["version"] + 1)
    for number, it in enumerate(left, 1):
        _add_to_case(case, it)
        if number != it.number:
            db.execute(update(alerts).where(alerts.c.id == it.id).values(number=number))
    case["late_alerts"] = sum(it.number > seen for it in left)
    _count_cards(db, {case_id: case})
    _store_cases(db, [case], [])
    return len(left)


def stake_of(event: dict[str, Any]) -> float:
    """The money that an event may have cost: none for a decline or a refund."""
    return 0.0 if event.get("approved") is False else max(float(event.get("amount") or 0), 0.0)


def _new_case(alert: NewAlert) -> dict[str, Any]:
    empty = {"version": 0, "alerts": 0, "at_stake": {}, "owner": None}
    return {"id": alert.case_id, "opened_at": int(alert.raised_at), **empty, **_UNDECIDED}


def _reopen_if_due(db: Connection, case: dict[str, Any], alert: NewAlert, now: float) -> None:
    """Reopen a closed case only if the worker says that this alert opens it."""
    if case["status"] != OPEN and alert.opens_case:
        record_action(db, Kind.REOPEN, None, now, case_id=case["id"])
        case.update(_UNDECIDED, version=case["version"] + 1)


def _add_to_case(case: dict[str, Any], alert: NewAlert | Record) -> None:
    event, risk = alert.event, alert.risk or 0.0
    if not case["alerts"] or risk > case["risk"]:
        reason = alert.reasons[0] if alert.reasons else {"code": "", "text": ""}
        case.update(risk=risk, reason_code=reason["code"][:200], reason=reason["text"])
        case.update(card=event.get("card", ""), merchant=event.get("merchant", ""))
    case["alerts"] += 1
    case["late_alerts"] += case["status"] != OPEN
    if stake := stake_of(event):
        currency = event.get("currency", "")
        case["at_stake"][currency] = case["at_stake"].get(currency, 0) + stake


def _alert_row(alert: NewAlert, number: int) -> dict[str, Any]:
    event = alert.event
    identity = alert.id if ID_CUT in event else event["id"]
    return {
        "id": alert.id,
        "case_id": alert.case_id,
        "number": number,
        "event_key": signed_key(identity),
        "card_key": signed_key(event.get("card")),
        "time": alert.time,
        "risk": alert.risk,
        "stake": stake_of(event),
        "terms": _terms(event),
        "event": event,
        "reasons": alert.reasons,
    }


def _terms(event: dict[str, Any]) -> str:
    entities = event.get("entities", {}).values()
    names = (event.get("card", ""), event.get("merchant", ""), *entities)
    return "\n".join(["", *map(term, names), ""])


def _count_cards(db: Connection, touched: dict[str, dict[str, Any]]) -> None:
    cards = func.count(func.nullif(alerts.c.card_key, 0).distinct())
    counted = select(alerts.c.case_id, cards).where(alerts.c.case_id.in_(touched))
    for case_id, count in db.execute(counted.group_by(alerts.c.case_id)):
        touched[case_id]["cards"] = count


def _store_cases(db: Connection, old: list[dict[str, Any]], new: list[dict[str, Any]]) -> None:
    if new:
        db.execute(insert(cases), new)
    if old:
        changes = [case | {"which": case["id"]} for case in old]
        db.execute(update(cases).where(cases.c.id == bindparam("which")), changes)
