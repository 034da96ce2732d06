"""The pages of one case and of one card."""

from typing import Annotated, Any

import msgspec
from flask import Blueprint, request
from sqlalchemy import Connection
from werkzeug.exceptions import NotFound

from worker.review.database import case_file
from worker.review.database.desk import can_undo
from worker.review.database.history import Record, history_of, last_change, recent_analysts
from worker.review.database.tables import actions, signed_key
from worker.review.web.context import analyst, page, parsed, parts
from worker.review.web.event_table import event_columns
from worker.review.web.timeline import draw_timeline
from worker.review.web.wording import KEY_PATTERN, key_from

blueprint = Blueprint("case", __name__)

_BEFORE, _AFTER = 120, 60
_LATEST = 2.0**62


class Focus(msgspec.Struct, omit_defaults=True):
    """Which part of a case or a card to show."""

    card: Annotated[str, msgspec.Meta(pattern=rf"^{KEY_PATTERN}\Z")] | None = None
    """One of an attack's cards."""
    cards_page: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 1
    at: Annotated[float, msgspec.Meta(ge=-1e11, le=2e11)] | None = None
    """On a card's page, the time around which to list events. By default it is the latest."""


class _Seen(msgspec.Struct):
    version: int
    seen: int


@blueprint.get("/cases/<case:case_id>")
def case(case_id: str, conflict: str | None = None, draft: str = "") -> str:
    focus = parsed(request.args, Focus)
    with parts().database.reading() as db:
        found = _case(db, case_id)
        cards = case_file.case_cards(db, case_id, focus.cards_page) if found.cards > 1 else []
        change = last_change(db, case_id)
        return page(
            db,
            "case.html",
            case=found,
            focus=focus,
            cards=cards,
            more_cards=found.cards > focus.cards_page * case_file.PAGE_CARDS,
            history=history_of(db, actions.c.case_id == case_id),
            undoable=change.id if change and can_undo(db, change, analyst()) else None,
            analysts=recent_analysts(db),
            conflict=conflict,
            draft=draft,
            **_card_in_case(db, found, key_from(focus.card) if focus.card else None),
        )


@blueprint.get("/cases/<case:case_id>/news")
def news(case_id: str) -> str:
    """Tell an open page that its case has changed."""
    shown = parsed(request.args, _Seen)
    with parts().database.reading() as db:
        found = _case(db, case_id)
        changed = found.version != shown.version
        latest = history_of(db, actions.c.case_id == case_id)[:1] if changed else []
        return page(db, "case_live.html", case=found, news=latest, unseen=found.alerts - shown.seen)


@blueprint.get("/cards/<key:card_key>")
def card(card_key: int, conflict: str | None = None) -> str:
    focus = parsed(request.args, Focus)
    with parts().database.reading() as db:
        if (name := case_file.card_name(db, card_key)) is None:
            raise NotFound("No event of that card is kept.")
        time = _LATEST if focus.at is None else focus.at
        events = case_file.card_events(db, card_key, time, _BEFORE, _AFTER)
        return page(
            db,
            "card.html",
            name=name,
            focus=focus,
            history=history_of(db, actions.c.card_key == card_key),
            conflict=conflict,
            **_card_values(db, card_key, events, []),
        )


def _case(db: Connection, case_id: str) -> Record:
    if (found := case_file.find_case(db, case_id)) is None:
        raise NotFound("There is no such case, or it is no longer kept.")
    return found


def _card_in_case(db: Connection, case: Record, card_key: int | None) -> dict[str, Any]:
    """The alerts and events of the chosen card, or else of the one with the riskiest alert."""
    alerts = case_file.case_alerts(
        db, case.id, signed_key(case.card) if card_key is None else card_key
    )
    if not alerts:
        first, _ = case_file.case_cards(db, case.id, 1)[0]
        alerts = case_file.case_alerts(db, case.id, first.event.card_key)
    card_key, start = alerts[0].event.card_key, min(line.event.time for line in alerts)
    events = case_file.card_events(db, card_key, start, _BEFORE, _AFTER, alerts)
    return {"alerts": alerts, **_card_values(db, card_key, events, alerts)}


def _card_values(
    db: Connection, card_key: int, events: case_file.CardEvents, alerts: list[case_file.Line]
) -> dict[str, Any]:
    return {
        "card_key": card_key,
        "events": events,
        "columns": event_columns(events.lines),
        "timeline": draw_timeline(events.lines, [line.event.time for line in alerts]),
        "card_cases": case_file.card_cases(db, card_key),
    }
