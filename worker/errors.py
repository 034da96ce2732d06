"""Errors, each named for the response that it calls for.

Any other exception stops the worker without committing.
"""


class SetupError(Exception):
    """Print the message, one line that says what to change, and exit."""


class MalformedEvent(Exception):
    """Reject the record and go on. The message names the cause and quotes no payload."""
