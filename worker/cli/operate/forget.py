"""`fraud-worker forget`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.display import console, printable
from worker.cli.options import ConfigOption, KafkaOption, RedisOption, SetOption, settings_from
from worker.errors import SetupError

if TYPE_CHECKING:
    from redis import Redis

    from worker.detection.state.markers import Markers
    from worker.settings import Settings

_MOST_CARDS, _LONGEST_LINE = 10_000, 1024


def forget(
    card: Annotated[
        str | None,
        typer.Argument(
            metavar="[CARD]",
            help="A token, a card number, or a card's name as alerts show it. Leave it out to type "
            "it unseen, or to give one card a line on standard input.",
        ),
    ] = None,
    wait: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long to wait for a worker's next save."),
    ] = 5.0,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Erase a card from the workers, Redis and the review page. It can't be undone.

    Give it the workers' settings. They may be running or not. The card's later events are scored as
    a new card's.
    """
    settings = settings_from(config, sets, kafka=kafka, redis=redis)
    for line in _forget(settings, _given_cards(card), wait):
        console().print(printable(line))


def _given_cards(card: str | None) -> list[str]:
    if card not in (None, "-"):
        lines = [str(card)]
    elif sys.stdin.isatty():
        lines = [typer.prompt("Card", hide_input=True, err=True)]
    else:
        text = sys.stdin.buffer.read(_MOST_CARDS * _LONGEST_LINE + 1)
        lines = [it.strip().strip('"') for it in text.decode("utf-8-sig", "replace").splitlines()]
        if any("\0" in it or "\N{REPLACEMENT CHARACTER}" in it for it in lines):
            raise SetupError("Standard input is not UTF-8 text: save the cards as that.")
    if not (cards := [line.strip() for line in lines if line.strip()]):
        raise SetupError("No card was given: name one, or give one a line on standard input.")
    if len(lines) > _MOST_CARDS or max(map(len, lines)) >= _LONGEST_LINE:
        raise SetupError(
            f"Give at most {_MOST_CARDS:,} cards at once, each on a line of its own that is under "
            f"{_LONGEST_LINE:,} characters long."
        )
    return cards


def _forget(settings: "Settings", cards: list[str], wait_s: float) -> Iterator[str]:
    """Do each step, and yield a line on it. No line names a card."""
    from worker.events.card_names import CardNames
    from worker.events.mapping.hashing import key_of
    from worker.store.coordination import require_same_secret
    from worker.store.redis import connect
    from worker.tools.forget import count_known, erase_from_redis, new_markers, send_markers

    redis, naming = connect(settings), CardNames(settings.input, may_number=False)
    require_same_secret(redis, settings, naming.fingerprint, remember=False)
    names = list(dict.fromkeys(map(naming.name, cards)))
    markers = new_markers(list(map(key_of, names)))
    known = count_known(redis, settings, markers.cards)
    # Before any worker hears of the markers, or it might do this first, and nobody would be told.
    yield from _forget_in_rules(redis, settings, markers, cards)
    is_on_topic = send_markers(settings, markers)
    yield f"Cards to forget: {len(names):,}, of which the snapshots know {known:,}."
    if known < len(names):
        yield "An unknown card is mistyped, new since the last snapshot, expired or forgotten."
    erased = erase_from_redis(redis, settings, markers, wait_s)
    yield (
        f"Redis: erased from the labels, and from the snapshots and training samples of "
        f"{sum(erased):,} partitions, of which running workers saved {erased.by_workers:,}."
    )
    yield _forget_in_review(settings, markers, names)
    yield from _what_remains(settings, is_on_topic)


def _forget_in_rules(
    redis: "Redis", settings: "Settings", markers: "Markers", cards: list[str]
) -> Iterator[str]:
    from worker.store.rule_erasure import erase_from_rules
    from worker.store.rules import RuleStore

    store = RuleStore(redis, settings)
    changed = list(store.remove_cards(cards))
    changed += erase_from_rules(store, markers, store.stored())
    for title in sorted({it.title for it in changed}):
        yield f"Erased from {title}, and no longer matched there. Take it out of that file too."


def _forget_in_review(settings: "Settings", markers: "Markers", names: list[str]) -> str:
    from worker.review.service import forget_in_database

    if (deleted := forget_in_database(settings, markers, names)) is None:
        return "Review page: no database here. A page elsewhere erases when it reads the marker."
    rows = ", ".join(f"{it} {deleted[it]:,}" for it in ("events", "alerts", "cases", "labels"))
    struck = f"the name struck from {deleted['notes']:,} other notes"
    return f"Review page: erased. Beyond what a running page did itself, {rows}, and {struck}."


def _what_remains(settings: "Settings", is_on_topic: bool) -> Iterator[str]:
    kafka = settings.kafka
    if is_on_topic:
        yield f"A marker in Redis and on {kafka.feedback_topic} keeps each card's past out."
    else:
        yield (
            f"Kafka has no topic {kafka.feedback_topic}, so the marker is only in Redis, and an "
            "older backup would bring the card back. Create the topic, and run this again."
        )
    yield (
        f"Only their retention removes the card's records from the topics {kafka.input_topic}, "
        f"{kafka.alerts_topic} and {kafka.feedback_topic}."
    )
    yield "Left as they are: rules in the settings, backups, exports and backtests' files."
