"""Assemble the web application."""

from typing import Any

import structlog
from flask import Flask, Response, g, render_template, request
from jinja2 import StrictUndefined
from sqlalchemy.exc import DBAPIError
from werkzeug.exceptions import HTTPException, ServiceUnavailable
from werkzeug.routing import BaseConverter

from worker.card_numbers import redacted
from worker.events.card_names import CardNames
from worker.review.database.connection import Database, cause_of
from worker.review.database.events import ID_CUT
from worker.review.database.tables import signed_key
from worker.review.health import Health
from worker.review.web import case_pages, changes, guard, queue_pages, wording
from worker.review.web.context import Parts, link, parts
from worker.settings import Settings

log = structlog.get_logger()


class _KeyConverter(BaseConverter):
    """A card's or an event's key, in an address."""

    regex = wording.KEY_PATTERN

    def to_python(self, value: str) -> int:
        return wording.key_from(value)

    def to_url(self, value: Any) -> str:
        return wording.key_text(value)


class _CaseConverter(BaseConverter):
    regex = "[0-9a-f]{24}"


def create_app(settings: Settings, database: Database, health: Health) -> Flask:
    app = Flask(__name__)
    cards = CardNames(settings.input, may_number=False)
    app.extensions["review"] = Parts(settings, database, health, cards)
    app.url_map.converters.update(key=_KeyConverter, case=_CaseConverter)
    options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_options = options
    app.jinja_env.filters.update(wording.FILTERS)
    app.jinja_env.globals.update(
        link=link, id_cut=ID_CUT, deployment=settings.name, review=settings.review
    )
    for views in (queue_pages, case_pages, changes):
        app.register_blueprint(views.blueprint)
    app.add_url_rule("/healthz", "healthz", lambda: Response("ok\n", mimetype="text/plain"))
    app.before_request(_admit)
    app.after_request(_add_headers)
    app.register_error_handler(HTTPException, _error_page)
    app.register_error_handler(DBAPIError, _database_failed)
    _warm_up(app)
    return app


def _warm_up(app: Flask) -> None:
    """Compile the templates, and load the kernels that pages use, so that no analyst waits."""
    for name in app.jinja_env.list_templates():
        app.jinja_env.get_template(name)
    signed_key(redacted("4000000000000000"))


def _admit() -> None:
    # A probe comes from the node and not through the proxy. Neither of these tells anything.
    if request.endpoint not in ("healthz", "static"):
        g.analyst = guard.admit(request, parts().settings.review)


def _add_headers(response: Response) -> Response:
    response.headers.update(guard.HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _error_page(error: HTTPException) -> tuple[str, int]:
    return render_template("error.html", error=error), error.code or 500


def _database_failed(error: DBAPIError) -> tuple[str, int]:
    log.error("review_database_failed", cause=cause_of(error))
    return _error_page(ServiceUnavailable("The database doesn't answer. Go back and try again."))
