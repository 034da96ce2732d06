"""`fraud-worker run`."""

import gc
import signal
import sys
import threading

from worker.cli.options import ConfigOption, KafkaOption, RedisOption, SetOption, settings_from


def run(
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Score the input topic and publish alerts.

    Start more workers with the same name to share the partitions. SIGTERM or Ctrl-C commits, saves
    and exits.
    """
    settings = settings_from(config, sets, kafka=kafka, redis=redis)
    stop = stop_on_signal()
    # Every batch makes thousands of short-lived objects, none of them in a cycle.
    gc.set_threshold(100_000)
    # By default scoring would wait 5 ms for the GIL each time that decoding or a refit had it.
    sys.setswitchinterval(0.0005)
    from worker.stream.monitoring.http import serving
    from worker.stream.monitoring.status import Status
    from worker.stream.worker import run_worker

    status = Status()
    with serving(settings, status) as port:
        run_worker(settings, stop, status, http_port=port)


def stop_on_signal() -> threading.Event:
    """Return an event that SIGTERM or Ctrl-C sets. The same signal again ends the process."""
    stop = threading.Event()

    def handle(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
    return stop
