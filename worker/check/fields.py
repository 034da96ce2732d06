"""What each field of a sample was understood as."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from worker.arrays import Floats
from worker.check.samples import Reading
from worker.detection.model import iso_time
from worker.events.batch import KEYED_FIELDS, EventBatch
from worker.events.packing import ABSENT
from worker.settings.input import FIELDS, InputSettings

_EXAMPLES = 3
_WITHOUT = {"id": "the record's place", "time": "the record's timestamp or row"}


@dataclass(frozen=True, slots=True)
class FieldReading:
    name: str
    source: str
    share: float
    """Of the events that have it."""
    examples: str


def field_readings(reading: Reading, settings: InputSettings) -> Iterator[FieldReading]:
    events = reading.decoded.events
    for name in FIELDS:
        paths = settings.parts(name)
        column = getattr(events, name)
        present = column != 0 if name in KEYED_FIELDS else ~np.isnan(column)
        if name == "id" and (own := reading.raw.table.get(paths[0] if paths else "")):
            present = own.kind[events.text_row] != ABSENT
        source = " + ".join(paths) if any(it in reading.raw.table for it in paths) else ""
        if source or name in _WITHOUT or settings.is_mapped(name):
            examples = _examples(name, events.take(present))
            source = source or _WITHOUT.get(name) or " + ".join(paths)
            yield FieldReading(name, source, float(present.mean()), examples)
    for name, column in zip(events.feature_names, events.features.T, strict=True):
        present = ~np.isnan(column)
        yield FieldReading("feature", name, float(present.mean()), _spread(column[present]))
    if reading.labels is not None and (known := ~np.isnan(reading.labels)).any():
        frauds = f"{int(np.nansum(reading.labels)):,} frauds"
        yield FieldReading("label", settings.label, float(known.mean()), frauds)


def _examples(name: str, events: EventBatch) -> str:
    if not len(events):
        return ""
    if name == "time":
        return f"{iso_time(events.time.min())} to {iso_time(events.time.max())}"
    if name == "approved":
        return f"{1 - events.approved.mean():.1%} declined"
    if name not in KEYED_FIELDS:
        return _spread(getattr(events, name), ",.2f")
    counts = Counter(events.texts(name))
    shown = ", ".join(str(text)[:40] for text, _ in counts.most_common(_EXAMPLES))
    remote = f"; the card is absent in {events.remote.mean():.0%}" if name == "channel" else ""
    return f"{len(counts):,} different: {shown}{remote}"


def _spread(values: Floats, form: str = ".4g") -> str:
    if not len(values):
        return ""
    return f"{values.min():{form}} to {values.max():{form}}, median {np.median(values):{form}}"


def never_found(fields: list[FieldReading], settings: InputSettings) -> Iterator[str]:
    for it in fields:
        setting = "features" if it.name == "feature" else it.name
        placed = it.source == _WITHOUT.get(it.name)
        if (placed or not it.share) and settings.is_mapped(setting):
            yield f"No event has a value at input.{setting}: check the path."
