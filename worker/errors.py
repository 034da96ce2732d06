"""Errors, each named for the response that it calls for.

Any other exception stops the worker without committing.
"""

from worker.card_numbers import redacted


class _RedactedError(Exception):
    """Masks card numbers in its message, which may quote a setting, a file name or a column."""

    def __str__(self) -> str:
        return redacted(super().__str__())


class SetupError(_RedactedError):
    """Print the message, one line that says what to change, and exit."""


class MalformedEvent(_RedactedError):
    """Reject the record and go on. The message names the cause and quotes no payload."""
