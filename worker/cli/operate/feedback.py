"""`fraud-worker feedback`."""

import os
import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.display import console, printable
from worker.cli.options import (
    FILE_ENDINGS,
    ConfigOption,
    KafkaOption,
    RedisOption,
    SetOption,
    settings_from,
)
from worker.errors import SetupError

if TYPE_CHECKING:
    from worker.settings import Settings
    from worker.stream.feedback_format import LabelRecord

_LIKE_A_PATH = re.compile(r"(\.{0,2}|~)[/\\].*|.*\.[A-Za-z]{2,8}")
_MOST_IDS_SHOWN = 5


def feedback(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="ID|FILE",
            help="The id of an event, an alert or a case. Or a CSV, Excel, Parquet or JSON Lines "
            "file with the columns id and fraud, and if known source, known_at, card and merchant.",
        ),
    ],
    fraud: Annotated[
        bool | None,
        typer.Option(
            "--fraud/--not-fraud", help="The verdict on the id, or on a file of ids alone."
        ),
    ] = None,
    chargeback: Annotated[
        bool, typer.Option("--chargeback", help="The source is a chargeback, not an analyst.")
    ] = False,
    card: Annotated[str | None, typer.Option(help="The event's card.")] = None,
    merchant: Annotated[str | None, typer.Option(help="The event's merchant.")] = None,
    is_event: Annotated[
        bool, typer.Option("--event", help="ID is an event's own, whatever it looks like.")
    ] = False,
    wait: Annotated[
        float,
        typer.Option(
            min=0, metavar="SECONDS", help="How long workers get to join the labels. 0 only sends."
        ),
    ] = 10,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Send a verdict on an event, an alert or a case, or a file of verdicts."""
    settings = settings_from(config, sets, kafka=kafka, redis=redis)
    from worker.stream.feedback_format import LabelRecord, Source
    from worker.tools.send_feedback import read_labels

    source: Source = "chargeback" if chargeback else "analyst"
    if not is_event and is_file(subject):
        if card or merchant:
            raise SetupError("--card and --merchant are for one event: give a file such columns.")
        labels = read_labels(Path(subject), settings.input, source, fraud)
    elif fraud is not None and subject.strip():
        labels = [LabelRecord(subject, fraud, source, card=card, merchant=merchant)]
    else:
        raise SetupError("Give an id with --fraud or --not-fraud, or a file that exists.")
    event_ids = _send(settings, labels if is_event else _on_events(settings, labels))
    if wait and event_ids:
        _report_joins(settings, event_ids, wait)


def is_file(subject: str) -> bool:
    """Tell a file from an id. What looks like a misspelt file's name is refused."""
    if os.path.exists(subject):  # noqa: PTH110 - pathlib raises for a long id.
        return True
    path, tables = Path(subject), None
    with suppress(OSError, ValueError):
        tables = {it.stem: it for it in path.parent.iterdir() if it.suffix in FILE_ENDINGS}
    near = [tables[it] for it in get_close_matches(path.stem, tables, 1, 0.8)] if tables else []
    is_in_a_folder = tables is not None and path.name != subject
    if near or is_in_a_folder or _LIKE_A_PATH.fullmatch(subject):
        guess = f" Did you mean {near[0]}?" if near else ""
        raise SetupError(f"No such file: {subject}.{guess} If it is an event's id, add --event.")
    return False


def _on_events(settings: "Settings", labels: "list[LabelRecord]") -> "list[LabelRecord]":
    from worker.tools.case_labels import AmbiguousId, flagged_events, on_events, possible_names

    if not (names := possible_names(labels)):
        return labels
    try:
        events = flagged_events(settings, names)
    except AmbiguousId:
        raise
    except SetupError as error:  # A user who sends only events' ids needs no right to read alerts.
        _warn(f"Ids are sent as events' own, since alerts and cases can't be looked up. {error}")
        return labels
    if events:
        flagged = len({event for ids in events.values() for event in ids})
        console().print(f"Ids of alerts or cases: {len(events):,}. Their events: {flagged:,}.")
    return on_events(labels, events)


def _send(settings: "Settings", labels: "list[LabelRecord]") -> list[str]:
    from worker.tools.send_feedback import send_labels

    event_ids, unfindable = send_labels(settings, labels)
    frauds = sum(label.fraud for label in labels)
    topic = settings.kafka.feedback_topic
    console().print(f"Sent to {topic}: {frauds:,} fraud, {len(labels) - frauds:,} not fraud.")
    if unfindable:
        _warn(
            f"{unfindable:,} will join no event: their ids pass for card numbers, and there is no "
            'card secret. Give ids as alerts show them, or set a secret or input.tokens = ["id"].'
        )
    return event_ids


def _report_joins(settings: "Settings", event_ids: list[str], wait_s: float) -> None:
    from worker.tools.joined_labels import await_joins

    try:
        joined, unmatched, unread = await_joins(settings, event_ids, wait_s)
    except SetupError as error:
        _warn(f"Can't tell how many joined their events. {error}")
        return
    total = len(joined) + len(unmatched) + len(unread)
    console().print(f"Joined to their events: {len(joined):,} of {total:,}.")
    if unmatched:
        shown = ", ".join(unmatched[:_MOST_IDS_SHOWN]) + ", …" * (len(unmatched) > _MOST_IDS_SHOWN)
        _warn(
            f"No worker has found the event of {len(unmatched):,}: {shown}. Such an id is wrong, "
            "or its event is too old or is still to come."
        )
    if unread:
        _warn(
            f"No worker has read {len(unread):,} within {wait_s:g} s. They stay on the topic: "
            "check that a worker is running, or give a longer --wait."
        )


def _warn(text: str) -> None:
    console(stderr=True).print(printable(text))
