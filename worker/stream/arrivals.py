"""Give events their records' timestamps, which tell whether a verdict was sent before them."""

from dataclasses import replace

import numpy as np

from worker.detection.labels import LabelBook
from worker.events.batch import EventBatch
from worker.stream.records import Records


def with_arrivals(events: EventBatch, records: Records, labels: LabelBook) -> EventBatch:
    """Fill in `arrived`, unless the events' own times already settle which labels count."""
    if not len(events) or not labels.any_sent_after(events.time.min()):
        return events
    stamps_ms = np.array([message.timestamp()[1] for message in records.messages])
    width = int(records.partition.max()) + 1
    places = records.offset * width + records.partition
    order = np.argsort(places)
    rows = order[np.searchsorted(places, events.offset * width + events.partition, sorter=order)]
    return replace(events, arrived=stamps_ms[rows] / 1000)
