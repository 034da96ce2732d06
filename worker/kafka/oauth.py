"""OAuth tokens for Kafka, from the user's own function."""

import threading
import time
from functools import cache
from typing import Any

import structlog

from worker.errors import SetupError
from worker.settings.functions import failure_of, load_function

log = structlog.get_logger()

_SETTING = "kafka.token_function"
_YEAR_S = 365 * 86400


class TokenSource:
    """One token for all of the process's clients. The function is never called twice at once."""

    def __init__(self, name: str) -> None:
        self._function = load_function(name, _SETTING)
        self._lock = threading.Lock()
        self._fetch()

    def renew(self, _config: str | None = None) -> tuple[Any, ...]:
        """Return a token to librdkafka. If renewal fails, it gets the last token again."""
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    self._fetch()
                except SetupError as error:
                    log.warning("token_not_renewed", cause=str(error))
            return self._token

    def _fetch(self) -> None:
        try:
            returned = self._function()
        except Exception as error:
            raise SetupError(failure_of(_SETTING, error)) from None
        now = time.time()
        match returned:
            case (str(), int() | float() as expiry, *_) if now < expiry < now + 10 * _YEAR_S:
                self._token, self._renew_at = tuple(returned), (now + expiry) / 2
            case _:
                raise SetupError(
                    f"{_SETTING} must return the token and the time at which it expires, which "
                    "is in the future and in seconds since 1970."
                )


@cache
def token_source(name: str) -> TokenSource:
    """Return the process's one source. Raises `SetupError` unless it gives a first token."""
    return TokenSource(name)
