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
        """librdkafka's callback. A failure is ridden out for as long as the last token holds."""
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    self._fetch()
                except SetupError as error:
                    log.warning("token_not_renewed", cause=str(error))
            return self._token

    def _fetch(self) -> None:
        try:
            given = self._function()
        except Exception as error:
            raise SetupError(failure_of(_SETTING, error)) from None
        now = time.time()
        match given:
            case (str(), int() | float() as expiry, *_) if now < expiry < now + 10 * _YEAR_S:
                self._token, self._renew_at = tuple(given), (now + expiry) / 2
            case _:
                raise SetupError(
                    f"{_SETTING} must return the token and the time at which it expires, which "
                    "is in the future and in seconds since 1970."
                )


@cache
def token_source(name: str) -> TokenSource:
    """Raises `SetupError` unless the function gives a first token."""
    return TokenSource(name)
