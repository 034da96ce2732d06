"""Run the review page beside the demo's worker, with the user as the analyst."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import SecretStr

from worker.demo.embedded import EmbeddedWorker
from worker.demo.feed import paced
from worker.demo.playback import play_file
from worker.demo.simulator import EVENTS_PER_CARD_DAY, Simulator
from worker.events.files.kafka_records import FileRecords
from worker.review.service import running_review
from worker.review.web.guard import require_login_off_loopback
from worker.review.web.server import listen
from worker.settings import Settings

CARDS = 400
_DAYS, _HISTORY_DAYS = 200, 50
_EVENTS_PER_ATTACK = 1500
_HISTORY_EVENTS_A_SECOND, _EVENTS_A_SECOND = 20_000, 10
_STEP_S = 0.25


def check_address(settings: Settings) -> None:
    """Raise `SetupError` now, and not after compiling, if the page can't be served."""
    require_login_off_loopback(settings.review)
    listen(settings.review).close()


@contextmanager
def review_of(embedded: EmbeddedWorker) -> Iterator[str]:
    """Serve the page from a temporary database, never the configured one. Yields its address."""
    with TemporaryDirectory(prefix="fraud-worker-demo-") as folder:
        database = SecretStr(f"sqlite:///{Path(folder, 'review.db')}")
        review = embedded.settings.review.model_copy(update={"database": database})
        settings = embedded.settings.model_copy(update={"review": review})
        with running_review(settings, embedded.redis) as (url, health):
            embedded.readers.append(health.counts)
            yield url


def play(embedded: EmbeddedWorker, chunks: Iterator[FileRecords] | None) -> Iterator[None]:
    """Play the file, or else a simulated history, at once. Returns the endless steps after that."""
    if chunks is not None:
        for _ in play_file(embedded, chunks):
            pass
        return _idle(embedded)
    events = int(CARDS * _DAYS * EVENTS_PER_CARD_DAY)
    attacks, seed = events // _EVENTS_PER_ATTACK, embedded.settings.seed
    simulator = Simulator(cards=CARDS, events=events, days=_DAYS, attacks=attacks, seed=seed)
    for traffic in paced(simulator, _HISTORY_EVENTS_A_SECOND, step_s=0.1):
        embedded.send(traffic.keys(), traffic.values())
        if embedded.sent >= events * _HISTORY_DAYS / _DAYS:
            break
    embedded.catch_up()
    return _trickle(embedded, simulator)


def verdicts_learned(embedded: EmbeddedWorker) -> int:
    return embedded.status.feedback["joined"] + embedded.status.feedback["corrected"]


def _trickle(embedded: EmbeddedWorker, simulator: Simulator) -> Iterator[None]:
    """Send the rest of the simulation slowly enough for one analyst to keep up."""
    for traffic in paced(simulator, _EVENTS_A_SECOND, step_s=_STEP_S, skip=embedded.sent):
        embedded.send(traffic.keys(), traffic.values())
        embedded.take_alerts()
        yield
    yield from _idle(embedded)


def _idle(embedded: EmbeddedWorker) -> Iterator[None]:
    while True:
        time.sleep(_STEP_S)
        embedded.catch_up()
        yield
