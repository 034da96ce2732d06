"""What every view needs: the application's parts, the analyst, and the request's values."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec
from flask import current_app, g, render_template, request, url_for
from sqlalchemy import Connection
from werkzeug.exceptions import BadRequest

from worker.card_numbers import redacted
from worker.events.card_names import CardNames
from worker.review.database.connection import Database
from worker.review.database.desk import Desk, can_undo
from worker.review.database.history import find_action
from worker.review.database.queue import Filter
from worker.review.database.search import safe_search
from worker.review.health import Health
from worker.review.topics.outbox import count_unsent
from worker.settings import Settings

Form = TypeVar("Form")
LARGEST_ID = 2**62


class Parts(NamedTuple):
    settings: Settings
    database: Database
    health: Health
    cards: CardNames


def parts() -> Parts:
    ours: Parts = current_app.extensions["review"]
    return ours


def analyst() -> str:
    return str(g.analyst)


@contextmanager
def desk() -> Iterator[Desk]:
    """A transaction for the analyst's changes. An exception undoes them all."""
    with parts().database.writing() as db:
        yield Desk(db, analyst(), time.time(), parts().settings.review.send_after)


def parsed(values: Mapping[str, str], form: type[Form]) -> Form:
    """Validate a query string or a form. An empty value counts as absent."""
    given = {name: value for name, value in values.items() if value}
    try:
        return msgspec.convert(given, form, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(f"Wrong value: {redacted(str(error))[:200]}.") from None


def chosen_filter(db: Connection) -> Filter:
    """The queue's filter. It travels in each link, so that the next case is one that it lists."""
    if "filter" not in g:
        given = parsed(request.args, Filter)
        names = {"reason": redacted(given.reason), "owner": redacted(given.owner)}
        search = safe_search(db, parts().cards, given.q)
        g.filter = msgspec.structs.replace(given, q=search, **names)
    chosen: Filter = g.filter
    return chosen


def link(endpoint: str, **values: Any) -> str:
    """A page's address, with the filter. A value of None takes that part of the filter away."""
    kept = msgspec.to_builtins(g.get("filter", Filter()))
    return url_for(endpoint, **kept | values)


def page(db: Connection, template: str, **values: Any) -> str:
    """Render a page, with what its frame shows: the page's status, and the last action."""
    action_id = request.args.get("did", 0, int)
    action = find_action(db, action_id) if 0 < action_id < LARGEST_ID else None
    did = action if action and action.analyst == analyst() else None
    return render_template(
        template,
        filter=chosen_filter(db),
        now=time.time(),
        health=parts().health,
        faults=parts().health.distinct_faults(),
        unsent=count_unsent(db),
        did=did,
        can_undo_did=did is not None and can_undo(db, did, analyst()),
        **values,
    )
