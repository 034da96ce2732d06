"""Run the review page: its web server, and the jobs that keep its database current."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import structlog
from redis import Redis
from sqlalchemy.exc import DBAPIError

from worker.detection.state.markers import Markers
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.formats.interface import RegistryUnavailable
from worker.kafka.topics import require_topics
from worker.review.database.connection import Database, cause_of, is_present
from worker.review.database.erasure import forget_cards
from worker.review.database.retention import expire_some
from worker.review.health import Health
from worker.review.topics import outbox
from worker.review.topics.follower import Follower
from worker.review.topics.intake import Intake
from worker.review.web.app import create_app
from worker.review.web.guard import require_login_off_loopback
from worker.review.web.server import listen, serving
from worker.settings import Settings
from worker.store.coordination import require_same_secret
from worker.store.erasure import MarkerStore
from worker.store.models import Models
from worker.store.redis import StoreUnavailable, connect

log = structlog.get_logger()

Job: TypeAlias = Callable[[threading.Event], None]
"""Works until the event is set, or until it fails."""

_RETRY_S = 2.0
_WATCH_EVERY_S = 10.0
_EXPIRE_EVERY_S = 60.0
_STOP_S = 5.0


class Review(NamedTuple):
    url: str
    health: Health


@contextmanager
def running_review(settings: Settings, redis: Redis | None = None) -> Iterator[Review]:
    """Serve the page while the block runs. It takes verdicts even without Kafka or Redis."""
    require_login_off_loopback(settings.review)
    health, stop, intake = Health(), threading.Event(), Intake(settings)
    with (
        listen(settings.review) as listener,
        closing(Database(settings.review.database.get_secret_value())) as database,
        serving(create_app(settings, database, health), listener) as url,
    ):
        jobs = _Jobs(settings, database, health, redis).by_name(intake)
        threads = [_start(name, job, health, stop) for name, job in jobs.items()]
        try:
            yield Review(url, health)
        finally:
            stop.set()
            # A job that waits for an absent broker is left behind. All its work is in the database.
            deadline = time.monotonic() + _STOP_S
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))


def forget_in_database(
    settings: Settings, markers: Markers, names: Sequence[str]
) -> Counter[str] | None:
    """Erase these cards, and count what was deleted. None if the database is not here."""
    if not is_present(url := settings.review.database.get_secret_value()):
        return None
    try:
        with closing(Database(url)) as database, database.writing() as db:
            return forget_cards(db, markers.by_card, time.time(), names)
    except DBAPIError as error:
        raise SetupError(f"Can't erase from review.database: {cause_of(error)}") from None


@dataclass
class _Jobs:
    settings: Settings
    database: Database
    health: Health
    redis: Redis | None

    def by_name(self, intake: Intake) -> dict[str, Job]:
        kafka, ours = self.settings.kafka, (self.settings, self.database, self.health)
        followers = [
            Follower(*ours, kafka.input_topic, intake.events, kafka.start_from),
            Follower(*ours, kafka.alerts_topic, intake.alerts),
            Follower(*ours, kafka.feedback_topic, intake.labels),
        ]
        return {f"topic {it.topic}": it.follow for it in followers} | {
            outbox.JOB: partial(outbox.send_verdicts, *ours),
            "kafka": self.watch_kafka,
            "redis": self.watch_redis,
            "markers": self.follow_markers,
            "retention": self.expire,
        }

    def watch_kafka(self, stop: threading.Event) -> None:
        """Notice that Kafka is away, which to a reader looks like a quiet topic."""
        while not stop.is_set():
            require_topics(self.settings, self.settings.kafka.alerts_topic)
            self.health.report("kafka", None)
            stop.wait(_WATCH_EVERY_S)

    def watch_redis(self, stop: threading.Event) -> None:
        """Follow the serving model, and check that cards get the names that workers give them."""
        fingerprint = CardNames(self.settings.input, may_number=False).fingerprint
        while not stop.is_set():
            try:
                self.redis = self.redis or connect(self.settings)
                catalog = Models(self.redis, self.settings).catalog()
            except SetupError as error:
                self.health.model, self.health.model_fault = None, str(error)
            else:
                entry, pinned = catalog.entries.get(catalog.serving or ""), bool(catalog.pinned)
                self.health.model = entry.about["summary"] | {"pinned": pinned} if entry else None
                self.health.model_fault = None
                self.health.report("redis", _secret_fault(self.redis, self.settings, fingerprint))
            stop.wait(_WATCH_EVERY_S if self.health.model else _RETRY_S)

    def follow_markers(self, stop: threading.Event) -> None:
        """Erase the cards that Redis has markers of, in case the feedback topic has lost them."""
        store, applied = None, None
        while not stop.wait(_RETRY_S):
            store = store or (MarkerStore(self.redis, self.settings) if self.redis else None)
            with suppress(StoreUnavailable):
                if store and len(markers := store.read()) and markers is not applied:
                    with self.database.writing() as db:
                        forget_cards(db, markers.by_card, time.time())
                    applied = markers
            self.health.report("markers", None)

    def expire(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with self.database.writing() as db:
                deleted = expire_some(db, self.settings.review, time.time())
            self.health.report("retention", None)
            # The short pause lets other writers have their turn.
            stop.wait(0.01 if deleted else _EXPIRE_EVERY_S)


def _secret_fault(redis: Redis, settings: Settings, fingerprint: str) -> str | None:
    try:
        require_same_secret(redis, settings, fingerprint, remember=False)
    except StoreUnavailable:
        return None
    except SetupError:
        return "The card secret differs from the workers', so cases lack their cards' events."
    return None


def _start(name: str, job: Job, health: Health, stop: threading.Event) -> threading.Thread:
    """Run a job on a thread. Whenever it ends or fails, it starts again from the stored state."""

    def keep_running() -> None:
        while not stop.is_set():
            try:
                job(stop)
            except (SetupError, RegistryUnavailable) as error:
                health.report(name, str(error))
            except DBAPIError as error:
                health.report(name, f"The database failed: {cause_of(error)}")
            except Exception:
                if name not in health.faults:
                    log.exception("review_job_crashed", job=name)
                health.report(name, f'The job "{name}" fails. The log has the cause.')
            stop.wait(_RETRY_S)

    thread = threading.Thread(target=keep_running, name=f"review {name}", daemon=True)
    thread.start()
    return thread
