"""Short ways to decode in a test, and to look at the result."""

import json
import math
import uuid
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.files.reader import read_events
from worker.events.mapping.hashing import key_of
from worker.settings.fields import KEYED_FIELDS, NUMBER_FIELDS
from worker.settings.input import InputSettings

NOON = 1773057600.0  # 2026-03-09T12:00:00Z
CARD_NUMBER = "9990010000004178"
SECRET = "a secret that is long enough"


@dataclass
class Message:
    milliseconds: int = int(NOON * 1000)
    header_list: list | None = None

    def timestamp(self):
        return 1, self.milliseconds

    def headers(self):
        return self.header_list

    def topic(self):
        return "payments"


def decoder_for(**mapping):
    settings = InputSettings(**mapping)
    return Decoder(settings, CardNames(settings, may_number=True))


def feed(decoder, records, messages=None):
    """A record is bytes, None, or something to write as JSON."""
    values = [it if isinstance(it, bytes | None) else json.dumps(it).encode() for it in records]
    places = np.zeros(len(values), np.int64), np.arange(len(values))
    return decoder.decode(values, *places, messages or [Message()] * len(values))


def decode(*records, **mapping):
    return feed(decoder_for(**mapping), records)


def rows(events):
    """Each event as a dictionary without its absent fields. Every key must match its text."""
    columns = {}
    for name in KEYED_FIELDS:
        columns[name] = texts = events.texts(name)
        assert getattr(events, name).tolist() == [key_of(text) if text else 0 for text in texts]
    for name in ("time", *NUMBER_FIELDS):
        columns[name] = getattr(events, name).tolist()
    for name in ("remote", "quiet"):
        columns[name] = [flag or None for flag in getattr(events, name).tolist()]
    for name, column in zip(events.feature_names, events.features.T, strict=True):
        columns[f"features.{name}"] = column.tolist()
    return [
        {name: it for name, it in zip(columns, values, strict=True) if _is_present(it)}
        for values in zip(*columns.values(), strict=True)
    ]


def _is_present(value):
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def only(record, **mapping):
    decoded = decode(record, **mapping)
    assert not decoded.rejected, decoded.rejected
    (row,) = rows(decoded.events)
    return row


def causes(decoded):
    return [(it.offset, it.cause) for it in decoded.rejected]


def read(*paths, chunk_rows=2**16, **mapping):
    settings = InputSettings(**mapping)
    cards = CardNames(settings, may_number=True)
    return list(read_events(paths, settings, cards, chunk_rows=chunk_rows))


def file_rows(*paths, **mapping):
    chunks = read(*paths, **mapping)
    assert not [fault for chunk in chunks for fault in chunk.rejected]
    return [row for chunk in chunks for row in rows(chunk.events)]


def new_topic(kafka, partitions=1):
    return kafka.create_topic(f"events-{uuid.uuid4().hex}", partitions, retention_ms=-1)


def produce(kafka, topic, records):
    """Each record is the keyword arguments of `Producer.produce`."""
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    for record in records:
        producer.produce(topic, **record)
    assert producer.flush(30) == 0


def consume(kafka, topic, partitions=1):
    """Every committed record, a partition at a time."""
    properties = {"bootstrap.servers": kafka.bootstrap_servers, "group.id": "never-joined"}
    ends = {"enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    consumer = Consumer(properties | ends)
    consumer.assign([TopicPartition(topic, index, 0) for index in range(partitions)])
    messages, ended = [], set()
    while len(ended) < partitions:
        for message in consumer.consume(10_000, 0.05):
            ended.add(message.partition()) if message.error() else messages.append(message)
    consumer.close()
    return sorted(messages, key=lambda message: message.partition())
