"""Errors, each named for the response that it calls for.

Any other exception stops the worker without committing.
"""

from worker.card_numbers import redacted


class _Shown(Exception):
    """A message can quote a setting, a file's name or a column's, and each can be a card number."""

    def __str__(self) -> str:
        return redacted(super().__str__())


class SetupError(_Shown):
    """Print the message, one line that says what to change, and exit."""


class MalformedEvent(_Shown):
    """Reject the record and go on. The message names the cause and quotes no payload."""
