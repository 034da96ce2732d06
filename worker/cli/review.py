"""`fraud-worker review`."""

import gc
import sys

from worker.cli.options import ConfigOption, KafkaOption, RedisOption, SetOption, settings_from
from worker.cli.run import stop_on_signal

_LOG_EVERY_S = 60.0


def review(
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Serve the page where analysts work their cases.

    Give it the workers' settings. It keeps cases in review.database, and sends verdicts to the
    feedback topic. SIGTERM or Ctrl-C ends it.
    """
    settings = settings_from(config, sets, kafka=kafka, redis=redis)
    stop = stop_on_signal()
    favour_pages()
    import structlog

    from worker.review.service import running_review

    log = structlog.get_logger()
    with running_review(settings) as (url, health):
        log.info("review_started", url=url)
        while not stop.wait(_LOG_EVERY_S):
            log.info("review_progress", **health.counts)
    log.info("review_stopped", **health.counts)


def favour_pages() -> None:
    """Keep pages quick while events are being stored."""
    # Every batch makes thousands of short-lived objects, none of them in a cycle.
    gc.set_threshold(100_000)
    # A page gives up the GIL for each row that it reads, and by default would wait 5 ms for it.
    sys.setswitchinterval(0.0002)
