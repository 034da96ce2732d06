"""Listen on the page's port, and serve the application from background threads."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.server import create_server

from worker.errors import SetupError
from worker.settings.review import ReviewSettings

_THREADS = 8
_MOST_BODY_BYTES = 1 << 20


def listen(settings: ReviewSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SetupError(
            f"Can't listen on {settings.host} port {settings.port}: {cause}. Set another "
            "review.host or review.port."
        ) from None


@contextmanager
def serving(app: Flask, listener: socket.socket) -> Iterator[str]:
    """Serve while the block runs. Yields the page's address."""
    # It warns whenever a request waits for a thread, however briefly.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    channels: dict[int, Any] = {}
    server: Any = create_server(
        app,
        map=channels,
        sockets=[listener],
        threads=_THREADS,
        ident="fraud-worker",
        max_request_body_size=_MOST_BODY_BYTES,
        connection_limit=500,
        asyncore_use_poll=True,
    )
    host, port = listener.getsockname()[:2]
    thread = threading.Thread(target=server.run, name="review http", daemon=True)
    thread.start()
    try:
        yield f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    finally:
        server.task_dispatcher.shutdown()
        # The sockets are closed on the server's own thread, whose loop ends when none is left.
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        thread.join()
