"""The requests that change something. Each ends in a redirect, so a reload repeats nothing."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from flask import Blueprint, redirect, request
from werkzeug.exceptions import NotFound
from werkzeug.wrappers import Response as Answer

from worker.review.database.case_file import find_case
from worker.review.database.desk import Conflict, Desk, without_card_numbers
from worker.review.database.history import find_action
from worker.review.web import case_pages
from worker.review.web.context import LARGEST_ID, chosen_filter, desk, link, parsed, parts
from worker.review.web.guard import NAME_COOKIE, analyst_name
from worker.review.web.wording import KEY_PATTERN, key_from
from worker.times import DAY

blueprint = Blueprint("change", __name__)

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Mark = Annotated[
    str, msgspec.Meta(pattern=rf"^{KEY_PATTERN} (none|fraud|genuine) (fraud|genuine)\Z")
]
"""An event's key, its label as the analyst saw it, and the new one."""


class _CaseForm(msgspec.Struct):
    """A case's page is one form, so that whichever button is pressed saves the note too."""

    version: _Count
    seen: _Count
    do: Literal["take", "release", "hand", "note", "fraud", "genuine", "reopen"] = "note"
    mark: _Mark | None = None
    # A browser counts a line break once, and sends two characters.
    note: Annotated[str, msgspec.Meta(max_length=8000)] = ""
    to: Annotated[str, msgspec.Meta(max_length=600)] = ""


class _CardForm(msgspec.Struct):
    mark: _Mark


@blueprint.post("/cases/<case:case_id>")
def change_case(case_id: str) -> Answer | tuple[str, int]:
    form, focus = parsed(request.form, _CaseForm), _focus()
    try:
        with desk() as analysts:
            chosen_filter(analysts.db)
            action_id = _apply(analysts, case_id, form)
            unseen = getattr(find_case(analysts.db, case_id), "late_alerts", 0)
    except Conflict as conflict:
        return case_pages.case(case_id, str(conflict), without_card_numbers(form.note)), 409
    if form.do == "hand" or (form.do in ("fraud", "genuine") and not unseen):
        return redirect(link("queue.move_on", did=action_id), 303)
    return redirect(link("case.case", case_id=case_id, did=action_id, **focus), 303)


@blueprint.post("/cards/<key:card_key>")
def change_card(card_key: int) -> Answer | tuple[str, int]:
    form, focus = parsed(request.form, _CardForm), _focus()
    try:
        with desk() as analysts:
            action_id = _mark(analysts, form.mark, None)
    except Conflict as conflict:
        return case_pages.card(card_key, str(conflict)), 409
    return redirect(link("case.card", card_key=card_key, did=action_id, **focus), 303)


@blueprint.post(f"/actions/<int(max={LARGEST_ID}):action_id>/undo")
def undo(action_id: int) -> Answer | tuple[str, int]:
    with parts().database.reading() as db:
        chosen_filter(db)
        if (action := find_action(db, action_id)) is None:
            raise NotFound("There is no such action.")
    try:
        with desk() as analysts:
            undo_id = analysts.undo(action_id)
    except Conflict as conflict:
        if action.case_id:
            return case_pages.case(action.case_id, str(conflict)), 409
        return case_pages.card(action.card_key, str(conflict)), 409
    if action.case_id:
        return redirect(link("case.case", case_id=action.case_id, did=undo_id), 303)
    return redirect(link("case.card", card_key=action.card_key, did=undo_id), 303)


@blueprint.post("/name")
def rename() -> Answer:
    """Choose a name to work under. Behind a sign-on proxy it is ignored."""
    response = redirect(link("queue.queue"), 303)
    name = quote(analyst_name(request.form.get("name", "")[:600]))
    response.set_cookie(NAME_COOKIE, name, int(365 * DAY), httponly=True, samesite="Lax")
    return response


def _focus() -> dict[str, Any]:
    """The part of the page that was shown, to come back to."""
    focus: dict[str, Any] = msgspec.to_builtins(parsed(request.args, case_pages.Focus))
    return focus


def _apply(analysts: Desk, case_id: str, form: _CaseForm) -> int | None:
    note = form.note.replace("\r\n", "\n").strip()
    note_id = analysts.note(case_id, note) if note else None
    version = form.version + bool(note)
    if form.mark:
        return _mark(analysts, form.mark, case_id)
    match form.do:
        case "take" | "release":
            return analysts.assign(
                case_id, version, analysts.analyst if form.do == "take" else None
            )
        case "hand":
            if not (colleague := analyst_name(form.to)):
                raise Conflict("Nothing was saved: name the colleague to hand the case to.")
            return analysts.assign(case_id, version, colleague)
        case "fraud" | "genuine":
            return analysts.decide(case_id, version, form.seen, fraud=form.do == "fraud")
        case "reopen":
            return analysts.reopen(case_id, version)
    return note_id


def _mark(analysts: Desk, mark: str, case_id: str | None) -> int:
    key, was, verdict = mark.split()
    seen = None if was == "none" else was == "fraud"
    return analysts.mark(key_from(key), seen, case_id, fraud=verdict == "fraud")
