"""Decide whether a request may be served, and whose it is."""

import getpass
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import unquote

from flask import Request
from werkzeug.exceptions import BadRequest, Forbidden, Unauthorized

from worker.card_numbers import redacted
from worker.errors import SetupError
from worker.settings.review import ReviewSettings

NAME_COOKIE = "review_analyst"
LONGEST_NAME = 120

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def require_login_off_loopback(settings: ReviewSettings) -> None:
    """Raise `SetupError` if others could reach the page without signing on."""
    if settings.trusted_proxies:
        if not (settings.allowed_hosts or is_loopback(settings.host)):
            raise SetupError(
                "Set review.allowed_hosts to the names under which the page is served."
            )
    elif not is_loopback(settings.host) or settings.allowed_hosts:
        exposing = "review.allowed_hosts" if settings.allowed_hosts else "this review.host"
        raise SetupError(
            f"With {exposing}, others could reach the review page, so it needs a login: put it "
            "behind your sign-on proxy, and set review.trusted_proxies and review.allowed_hosts."
        )


def admit(request: Request, settings: ReviewSettings) -> str:
    """Return the analyst's name, or raise the HTTP error that refuses the request."""
    if settings.trusted_proxies and not _is_from_proxy(request, settings):
        raise Forbidden("Only the sign-on proxy may connect: see review.trusted_proxies.")
    _refuse_foreign_host(request, settings)
    _refuse_cross_site(request)
    if not settings.trusted_proxies:
        return analyst_name(unquote(request.cookies.get(NAME_COOKIE, ""))) or _system_user()
    # WSGI decodes a header as Latin-1, and proxies send UTF-8.
    given = request.headers.get(settings.user_header, "").encode("latin-1").decode(errors="replace")
    if not (name := analyst_name(given)):
        raise Unauthorized(f"The proxy named no user in the header {settings.user_header}.")
    return name


def analyst_name(text: str) -> str:
    return redacted(" ".join(text.replace("\0", " ").split()))[:LONGEST_NAME].strip()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def _is_from_proxy(request: Request, settings: ReviewSettings) -> bool:
    peer = ip_address(request.remote_addr or "0.0.0.0")
    return any(peer in ip_network(network) for network in settings.trusted_proxies)


def _refuse_foreign_host(request: Request, settings: ReviewSettings) -> None:
    """Refuse a name that is not ours: another site could point its own name at this address."""
    host = request.headers.get("Host", "").lower()
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    if not (is_loopback(name) or name in map(str.lower, settings.allowed_hosts)):
        raise BadRequest("The page is not served under that host name: see review.allowed_hosts.")


def _refuse_cross_site(request: Request) -> None:
    """Let another site link to a page, and do nothing else. No script can forge these headers."""
    headers = request.headers
    site = headers.get("Sec-Fetch-Site")
    if request.method in ("GET", "HEAD"):
        ours = site in (None, "none", "same-origin") or headers.get("Sec-Fetch-Dest") == "document"
    elif site:
        ours = site == "same-origin"
    else:  # Browsers leave it out over plain HTTP, except on loopback.
        ours = headers.get("Origin", "").partition("://")[2].lower() == headers["Host"].lower()
    if not ours:
        raise Forbidden("That request did not come from this page, going by its Origin.")


def _system_user() -> str:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return analyst_name(getpass.getuser())
    return "analyst"
