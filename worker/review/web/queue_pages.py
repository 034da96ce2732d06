"""The pages that show many cases: the queue, its export, and the lead's figures."""

import time
from typing import Annotated

import msgspec
from flask import Blueprint, Response, redirect, request
from werkzeug.wrappers import Response as Answer

from worker.review.database import figures
from worker.review.database.queue import (
    PAGE_CASES,
    count_views,
    list_cases,
    next_case,
    reason_codes,
)
from worker.review.database.search import find_card, safe_search
from worker.review.web.context import analyst, chosen_filter, link, page, parsed, parts
from worker.review.web.export import csv_chunks

blueprint = Blueprint("queue", __name__)

_SKIPPED_COOKIE = "review_skipped"
_MOST_SKIPPED = 100
_CASE_ID = r"^[0-9a-f]{24}\Z"


class _Paging(msgspec.Struct):
    page: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 1
    live: bool = False
    """Whether to send only the parts of the page that change."""


class _Moving(msgspec.Struct):
    skip: Annotated[str, msgspec.Meta(pattern=_CASE_ID)] | None = None
    did: Annotated[int, msgspec.Meta(ge=1, le=10**12)] | None = None


class _Period(msgspec.Struct):
    days: Annotated[int, msgspec.Meta(ge=1, le=366)] = 30


class _Search(msgspec.Struct):
    q: Annotated[str, msgspec.Meta(max_length=600)] = ""


@blueprint.get("/")
def queue() -> Answer:
    paging = parsed(request.args, _Paging)
    with parts().database.reading() as db:
        chosen = chosen_filter(db)
        cases = list_cases(db, chosen, analyst(), paging.page)
        html = page(
            db,
            "queue_live.html" if paging.live else "queue.html",
            cases=cases[:PAGE_CASES],
            more=len(cases) > PAGE_CASES,
            page=paging.page,
            counts=count_views(db, analyst()),
            reasons=[] if paging.live else reason_codes(db),
            match=find_card(db, chosen.q),
        )
    response = Response(html)
    if not paging.live:
        response.delete_cookie(_SKIPPED_COOKIE)
    return response


@blueprint.post("/search")
def search() -> Answer:
    """Searches are posted, so that a card number reaches no address bar and no proxy's log."""
    with parts().database.reading() as db:
        text = safe_search(db, parts().cards, parsed(request.form, _Search).q)
    return redirect(link("queue.queue", view="all", q=text) if text else link("queue.queue"), 303)


@blueprint.get("/next")
def move_on() -> Answer:
    """Go to the next case. One that is skipped stays so until the analyst is back at the queue."""
    moving = parsed(request.args, _Moving)
    earlier = request.cookies.get(_SKIPPED_COOKIE, "").split(".")
    skipped = [it for it in (*earlier, moving.skip) if it and it.isalnum()][-_MOST_SKIPPED:]
    with parts().database.reading() as db:
        case_id = next_case(db, chosen_filter(db), analyst(), skipped)
    place = link("case.case" if case_id else "queue.queue", case_id=case_id, did=moving.did)
    response = redirect(place, 303)
    response.set_cookie(_SKIPPED_COOKIE, ".".join(skipped), httponly=True, samesite="Strict")
    return response


@blueprint.get("/cases.csv")
def export() -> Answer:
    with parts().database.reading() as db:
        chosen = chosen_filter(db)
    headers = {"Content-Disposition": 'attachment; filename="cases.csv"'}
    return Response(csv_chunks(parts().database, chosen, analyst()), 200, headers, "text/csv")


@blueprint.get("/lead")
def lead() -> str:
    days, now = parsed(request.args, _Period).days, time.time()
    with parts().database.reading() as db:
        backlog, period = figures.backlog(db, now), figures.period(db, now, days)
        return page(db, "lead.html", days=days, backlog=backlog, period=period)


@blueprint.get("/status")
def status() -> str:
    with parts().database.reading() as db:
        return page(db, "status_live.html")
