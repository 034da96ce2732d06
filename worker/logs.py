"""Logs go to standard error: one JSON object a line, or readable text on a terminal."""

import logging
import sys
from typing import NamedTuple

import structlog
from structlog.typing import EventDict, Processor

from worker.card_numbers import redacted_values


class Notice(NamedTuple):
    """A log event that code without I/O returns for its caller to log."""

    event: str
    fields: dict[str, str | int | float]


def start_logging(level: int = logging.INFO) -> None:
    """Send structlog's records, and other libraries' warnings, through one renderer."""
    shared: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        # A plain traceback, since local variables can hold card numbers and secrets.
        structlog.processors.format_exc_info,
        _without_card_numbers,
    ]
    renderer = _renderer()
    structlog.configure(
        processors=[*shared, *renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    bare = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processors=[bare, *renderer], foreign_pre_chain=shared)
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)


def _renderer() -> list[Processor]:
    if not sys.stderr.isatty():
        return [_event_first, structlog.processors.JSONRenderer(default=str)]
    plain_traceback = structlog.dev.plain_traceback
    return [
        _without_control_codes,
        structlog.dev.ConsoleRenderer(exception_formatter=plain_traceback),
    ]


def _event_first(_logger: object, _level: str, fields: EventDict) -> EventDict:
    return {**dict.fromkeys(("timestamp", "level", "event")), **fields}


def _without_card_numbers(_logger: object, _level: str, fields: EventDict) -> EventDict:
    # Keys that begin with "_" are structlog's own, and are never written.
    return {key: it if key[0] == "_" else redacted_values(it) for key, it in fields.items()}


def _without_control_codes(_logger: object, _level: str, fields: EventDict) -> EventDict:
    for key, value in fields.items():
        if key != "exception" and isinstance(value, str) and not value.isprintable():
            fields[key] = ascii(value)[1:-1]
    return fields
