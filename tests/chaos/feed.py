"""Input for a chaos run: events with no key, flowing for as long as the run lasts."""

import threading
from itertools import islice

from confluent_kafka import Producer

from tests.stream.traffic import changed
from worker.demo.simulator import EVENTS_PER_CARD_DAY, Simulator

WITNESS_RULE = '[{name = "witness", when = {amount = {at_least = 20, below = 40}}}]'
"""Flags about one event in five whatever the model, so that even a small loss shows."""
MALFORMED = b'{"cut": '

_CARDS = 2000
_MOST_EVENTS = 2_000_000
_HISTORY = 12_000
_MALFORMED_EVERY = 47
_PLANTED_EVERY = 4999
_TICK_S = 0.5
"""Each tick costs a transaction in every process, and those are most of the brokers' work."""
# This client is no part of what is tested. It must follow a new leader at once, or its own delay
# would be taken for the worker's.
_PRODUCER = {
    "enable.idempotence": True,
    "message.timeout.ms": 0,
    "socket.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 3000,
    "reconnect.backoff.max.ms": 1000,
    "topic.metadata.refresh.interval.ms": 1000,
    "sticky.partitioning.linger.ms": 0,
    "log_level": 0,
}


class Feed:
    """Use it in a `with` block. Each record has its serial number in a header."""

    def __init__(self, cluster, topic, seed):
        self.sent = 0
        self._topic, self._values = topic, _values(seed)
        self._producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, **_PRODUCER})
        self._ended = threading.Event()
        self._flow = None

    def __enter__(self):
        self._send(_HISTORY)
        assert self._producer.flush(120) == 0
        return self

    def __exit__(self, *_):
        self._ended.set()
        if self._flow:
            self._flow.join()
        self._producer.flush(120)

    def flow(self, per_s):
        def run():
            while not self._ended.wait(_TICK_S):
                self._send(round(per_s * _TICK_S))

        self._flow = threading.Thread(target=run, daemon=True)
        self._flow.start()

    def _send(self, count):
        for value in islice(self._values, count):
            self._producer.produce(self._topic, value, headers={"serial": str(self.sent)})
            self.sent += 1
        self._producer.poll(0)


def _values(seed):
    days = _MOST_EVENTS / _CARDS / EVENTS_PER_CARD_DAY
    simulator = Simulator(cards=_CARDS, events=_MOST_EVENTS, days=days, seed=seed)
    values = (value for chunk in simulator for value in chunk.values())
    for serial, value in enumerate(values):
        if serial >= _HISTORY and (serial - _HISTORY) % _PLANTED_EVERY == 0:
            yield changed((None, value), id=f"planted_{serial}", amount=5e7)[1]
        else:
            yield value if serial % _MALFORMED_EVERY else MALFORMED
