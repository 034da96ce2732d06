"""Summarises how each field of a sample was read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from worker.arrays import Floats
from worker.card_numbers import card_number_in, card_number_of, masked, stars
from worker.check.samples import Reading
from worker.events.batch import EventBatch
from worker.events.extract.msgpack import ABSENT
from worker.events.plausibility import written
from worker.settings.fields import FIELDS, KEYED_FIELDS, NUMBER_FIELDS, Kind, Sensitivity, described
from worker.settings.input import InputSettings
from worker.times import iso_time

_EXAMPLES = 3
_FALLBACKS = {"id": "the record's place", "time": "the record's timestamp or row"}


@dataclass(frozen=True, slots=True)
class FieldReading:
    """One row of the summary: a field, the paths that it came from, and some of its values."""

    name: str
    source: str
    share: float
    """The share of the events that have the field."""
    examples: str


def field_readings(reading: Reading, settings: InputSettings) -> Iterator[FieldReading]:
    events = reading.decoded.events
    for name in (*FIELDS, *events.declared):
        paths = settings.parts(name)
        present = events.has(name)
        if name == "id" and (own := reading.raw.table.get(paths[0] if paths else "")):
            present = own.kind[events.text_row] != ABSENT
        source = " + ".join(paths) if any(it in reading.raw.table for it in paths) else ""
        if source or name in _FALLBACKS or settings.is_mapped(name):
            examples = _examples(name, events.take(present))
            source = source or _FALLBACKS.get(name) or " + ".join(paths)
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
    if described(name).kind is Kind.TIME:
        times = getattr(events, name)
        return f"{iso_time(times.min())} to {iso_time(times.max())}"
    if name == "approved":
        return f"{1 - events.approved.mean():.1%} declined"
    if name in NUMBER_FIELDS:
        return _spread(getattr(events, name), ",.2f")
    counts = Counter(events.texts(name))
    commonest = [str(text)[:40] for text, _ in counts.most_common(_EXAMPLES)]
    # With no letter between them, several numbers could pass for one card number, and be masked.
    shown = (" and " if card_number_in(", ".join(commonest)) else ", ").join(commonest)
    remote = f"; the card is absent in {events.remote.mean():.0%}" if name == "channel" else ""
    return f"{len(counts):,} different: {shown}{remote}"


def _spread(values: Floats, form: str = ".4g") -> str:
    if not len(values):
        return ""
    return f"{values.min():{form}} to {values.max():{form}}, median {np.median(values):{form}}"


def first_events(reading: Reading, settings: InputSettings) -> Iterator[tuple[str, str, str, str]]:
    """Yield (place, field, raw value, decoded value) for the first events and the first refund."""
    raw, events = reading.raw, reading.decoded.events
    for row in sorted({*range(min(len(events), _EXAMPLES)), int((events.amount < 0).argmax())}):
        event = events.take(slice(row, row + 1))
        place = f"row {event.offset[0] + 1}"
        if reading.keys is not None:
            place = f"{event.partition[0]}-{event.offset[0]}"
        for name in FIELDS:
            paths = settings.parts(name)
            if name == "amount":
                paths += (*settings.parts("refund_amount"), *settings.refunds)
            if text := written(raw, paths, event.text_row)[0]:
                is_card = FIELDS[name].sensitivity in (Sensitivity.CARD, Sensitivity.BIN)
                number = card_number_of(text) if is_card else None
                text = stars(number) if number else masked(text)
                yield place, name, text[:60], _decoded(name, event)
                place = ""


def _decoded(name: str, event: EventBatch) -> str:
    if name in KEYED_FIELDS:
        absent = " (card absent)" if name == "channel" and event.remote[0] else ""
        return (event.texts(name)[0] or "")[:60] + absent
    value, kind = float(getattr(event, name)[0]), FIELDS[name].kind
    if kind is Kind.MONEY:
        return f"{value:,.{2 if round(value, 2) == value else 4}f}" + " (refund)" * (value < 0)
    if kind is Kind.TIME:
        return iso_time(value)
    return str(bool(value) if kind is Kind.YES_NO else value)


def never_found(fields: list[FieldReading], settings: InputSettings) -> Iterator[str]:
    """Describe each mapped field that no event of the sample has."""
    for it in fields:
        setting = "features" if it.name == "feature" else it.name
        placed = it.source == _FALLBACKS.get(it.name)
        if (placed or not it.share) and settings.is_mapped(setting):
            yield f"No event has a value at input.{setting}: check the path."
