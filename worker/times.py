"""Durations in seconds, and the format of times in outputs."""

from datetime import UTC, datetime

import msgspec

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0
WEEK = 7 * DAY
MONTH = 30 * DAY


def iso_time(epoch_s: float) -> str:
    """Format epoch seconds as an ISO 8601 time in UTC."""
    return str(msgspec.to_builtins(datetime.fromtimestamp(epoch_s, UTC)))
