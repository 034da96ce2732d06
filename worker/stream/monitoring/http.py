"""The worker's HTTP port: /metrics, /healthz and /readyz."""

import errno
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple

import structlog
from prometheus_client import generate_latest

from worker.errors import SetupError
from worker.settings import Settings
from worker.settings.servers import HttpSettings
from worker.stream.monitoring.metrics import registry_of
from worker.stream.monitoring.status import Status

log = structlog.get_logger()

_START_S = 600.0
"""A first start compiles the kernels, which takes minutes on a small share of a core."""


class _Page(NamedTuple):
    status: HTTPStatus
    body: bytes


@contextmanager
def serving(settings: Settings, status: Status) -> Iterator[int]:
    """Serve the pages on background threads while the block runs. Yields the port."""
    registry = registry_of(status, settings.name)
    pages = {
        "/metrics": lambda: _Page(HTTPStatus.OK, generate_latest(registry)),
        "/healthz": lambda: _probe_page(_stuck_loop(status, settings.http.stuck_after)),
        "/readyz": lambda: _probe_page(status.unready_reasons()),
    }
    with _listen(settings.http, pages) as server:
        threading.Thread(target=server.serve_forever, args=[0.2], name="http", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _stuck_loop(status: Status, stuck_after_s: float) -> list[str]:
    limit_s = stuck_after_s if status.started else max(stuck_after_s, _START_S)
    age_s = status.loop_age_s()
    return [f"The loop has been stuck for {age_s:.0f} s."] if age_s > limit_s else []


def _probe_page(faults: list[str]) -> _Page:
    """Answer a probe: 200 and "ok", or 503 and a line for each fault."""
    status = HTTPStatus.SERVICE_UNAVAILABLE if faults else HTTPStatus.OK
    return _Page(status, "".join(f"{line}\n" for line in faults or ["ok"]).encode())


def _listen(http: HttpSettings, pages: Mapping[str, Callable[[], _Page]]) -> "_Server":
    """Bind the port. If it is taken, fail if the user chose it, or else take any free one."""
    try:
        return _Server(http.host, http.port, pages)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            raise SetupError(
                f"Can't listen on {http.host} port {http.port}: correct http.host or http.port "
                f"({error})."
            ) from None
    if "port" in http.model_fields_set:
        raise SetupError(
            f"Port {http.port} is in use, perhaps by another worker: give this one another "
            "http.port, or 0 for any that is free."
        )
    server = _Server(http.host, 0, pages)
    log.warning("http_port_in_use", port=http.port, instead=server.server_address[1])
    return server


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, pages: Mapping[str, Callable[[], _Page]]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.pages = pages
        super().__init__((host, port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # A prober that has given up.
            super().handle()

    def do_GET(self) -> None:
        pages = self.server.pages
        make = pages.get(self.path.partition("?")[0])
        page = make() if make else _Page(HTTPStatus.NOT_FOUND, f"{' '.join(pages)}\n".encode())
        self.send_response(page.status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(page.body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(page.body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, *_: object) -> None:
        """Log nothing: requests come every few seconds, and would drown the log."""
