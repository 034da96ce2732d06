"""Spans of time in seconds, and the spelling of a time in outputs."""

from datetime import UTC, datetime

import msgspec

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0
WEEK = 7 * DAY
MONTH = 30 * DAY


def iso_time(epoch_s: float) -> str:
    return str(msgspec.to_builtins(datetime.fromtimestamp(epoch_s, UTC)))
