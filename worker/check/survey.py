"""How a sample was understood, and what in it would spoil detection."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from worker.check.fields import FieldReading, field_readings, never_found
from worker.check.samples import Reading, Sample
from worker.detection.detector import Detector
from worker.detection.features import FEATURES, Use
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.cards import CardNames, card_number_in, masked
from worker.events.outcomes import Rejection
from worker.events.plausibility import Plausibility
from worker.settings import Settings
from worker.settings.input import InputSettings

_ENOUGH_VALUES = 8
_TOLERATED_REJECTIONS = 0.01
_TOLERATED_REPEATS = 0.25


@dataclass
class Survey:
    events: int = 0
    fields: list[FieldReading] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: list[tuple[int, Rejection]] = field(default_factory=list)
    """For each cause, its count and its first case."""
    facts: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def survey(sample: Sample, settings: Settings) -> Survey:
    cards = CardNames(settings.input, may_number=True)
    if (reading := sample.read(settings.input, cards)) is None:
        return Survey(problems=["There is no record to look at yet."])
    events, rejected = reading.decoded.events, reading.decoded.rejected
    found = Survey(len(events), skipped=reading.decoded.skipped)
    for cause, count in Counter(it.cause for it in rejected).most_common():
        found.rejected.append((count, next(it for it in rejected if it.cause == cause)))
    if len(rejected) > _TOLERATED_REJECTIONS * len(reading.raw):
        share = len(rejected) / len(reading.raw)
        found.problems.append(
            f"{share:.0%} of the sample is rejected. {found.rejected[0][1].detail}"
        )
    elif not len(events):
        found.problems.append("Every record is skipped: check input.keep and input.skip.")
    if len(events):
        found.fields = list(field_readings(reading, settings.input))
        found.facts["lateness"] = _lateness(events)
        _judge_repeats(found, events)
        _judge_keying(found, reading, sample.partitions)
        _judge_card_numbers(found, reading, settings.input)
        _judge_references(found, reading, settings.input)
        _judge_values(found, reading, settings.input)
        found.facts |= _features(events, settings)
        found.problems += never_found(found.fields, settings.input)
    return found


def _judge_repeats(found: Survey, events: EventBatch) -> None:
    repeats = len(events) - len(np.unique(events.id))
    unscored = f"{repeats:,} with an earlier event's id, which are not scored"
    found.facts["repeats"] = unscored if repeats else "none"
    if repeats > _TOLERATED_REPEATS * len(events):
        share = repeats / len(events)
        found.problems.append(f"{share:.0%} of events repeat an id: check input.id and input.keep.")


def _lateness(events: EventBatch) -> str:
    times = (events.time[events.partition == it] for it in np.unique(events.partition))
    behind_s = np.concatenate([np.maximum.accumulate(time) - time for time in times])
    if not (late := behind_s[behind_s > 0]).size:
        return "none"
    return (
        f"{late.size / len(events):.1%} come after a later event, by a median of "
        f"{np.median(late):,.0f} s and at most {late.max():,.0f} s"
    )


def _judge_keying(found: Survey, reading: Reading, partitions: int) -> None:
    events = reading.decoded.events.take(reading.decoded.events.card != 0)
    if reading.keys is None or not len(events):
        return
    places: dict[int, list[tuple[int, int]]] = defaultdict(list)
    columns = (events.card.tolist(), events.partition.tolist(), events.offset.tolist())
    for card, partition, offset in zip(*columns, strict=True):
        places[card].append((partition, offset))
    again = [seen for seen in places.values() if len(seen) > 1]
    spread = sum(len({partition for partition, _ in seen}) > 1 for seen in again)
    rekeyed = sum(len({reading.keys[place] for place in seen}) > 1 for seen in again)
    if partitions == 1:
        verdict = "no need, with one partition"
    elif spread:
        verdict = f"no: {spread:,} of {len(again):,} cards seen twice are on several partitions"
    elif not any(reading.keys.values()) or 2 * rekeyed > len(again):
        verdict = "no: a card's records don't share a key"
    else:
        verdict = "yes" if again else "can't tell, as no card was seen twice"
    found.facts["keyed by card"] = verdict
    if verdict.startswith("no:"):
        found.problems.append("The topic is not keyed by card: put `fraud-worker rekey` before it.")


def _judge_card_numbers(found: Survey, reading: Reading, settings: InputSettings) -> None:
    try:
        strict = CardNames(settings, may_number=False)
        if any(strict.name(card) != card.strip() for card in _texts("card", reading, settings)):
            found.facts["card numbers"] = "replaced by a keyed hash"
    except SetupError as refusal:
        found.facts["card numbers"] = f"a backtest numbers them, but run refuses. {refusal}"
        found.problems += [str(refusal)] if reading.keys is not None else []


def _judge_references(found: Survey, reading: Reading, settings: InputSettings) -> None:
    """A tenth of long serial numbers pass for card numbers. Far more than that is no chance."""
    for name in ("id", "merchant"):
        values = set() if name in settings.tokens else _texts(name, reading, settings)
        count = sum(bool(card_number_in(text)) for text in values)
        if 2 * count > len(values) >= _ENOUGH_VALUES:
            found.problems.append(f"The values of {name} are card numbers: correct input.{name}.")
        elif count:
            found.facts[f"hidden {name}s"] = (
                f"{count:,} of {len(values):,} could be card numbers, so outputs show another name "
                f'for them. If they are not, add "{name}" to input.tokens'
            )


def _texts(name: str, reading: Reading, settings: InputSettings) -> set[str]:
    columns = (reading.raw.table[it] for it in settings.parts(name) if it in reading.raw.table)
    return {str(value) for cells in columns for value in cells.tolist()}


def _judge_values(found: Survey, reading: Reading, settings: InputSettings) -> None:
    events, tally = reading.decoded.events, Plausibility(settings, time.time())
    with suppress(SetupError):  # Its problems are listed with the others.
        tally.add(reading.raw, events)
    found.problems += tally.problems()
    found.notes += tally.notes()
    if (events.amount < 0).sum() > (events.amount > 0).sum():
        found.problems.append(
            "Most amounts are negative, and so count as refunds: check input.purchases."
        )


def _features(events: EventBatch, settings: Settings) -> dict[str, str]:
    """Which built-in features the detector itself can work out from the sample."""
    detector, filled = Detector(settings), set()
    for partition in np.unique(events.partition).tolist():
        detector.adopt(partition)
    for piece in detector.pieces(events):
        assessment = detector.assess(piece)
        filled |= set(np.array(assessment.columns)[~np.isnan(assessment.rows).all(axis=0)])
    names = [feature.name for feature in FEATURES if feature.use in (Use.FOREST, Use.WATCHED)]
    have = [name for name in names if name in filled] + list(map(masked, events.feature_names))
    lack = [name for name in names if name not in filled]
    return {"features": ", ".join(have) or "none", "no value yet": ", ".join(lack) or "none"}
