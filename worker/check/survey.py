"""Reads a sample with the settings, and finds what in it would spoil detection."""

import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from worker.card_numbers import card_number_in, card_number_of, masked
from worker.check.declared import exposed_codes, misplaced
from worker.check.fields import FieldReading, field_readings, first_events, never_found
from worker.check.proposal import literal
from worker.check.samples import Reading, Sample
from worker.detection.detector import Detector
from worker.detection.features.catalog import FEATURES
from worker.detection.features.feature import Use
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.card_names import CardNames, NoSecret
from worker.events.mapping.mapper import Mapper
from worker.events.mapping.spellings import minor_digits
from worker.events.plausibility import Plausibility, written
from worker.events.rejections import Rejection
from worker.settings import Settings
from worker.settings.fields import FIELDS, Sensitivity
from worker.settings.input import InputSettings

_ENOUGH_VALUES = 8
_TOLERATED_REJECTIONS = 0.01
_TOLERATED_REPEATS = 0.25
_USUAL_REFUNDS = 0.25
_BARE_CODE = re.compile(r"\w{1,2}|\w*\d\w*|true|false|yes")


@dataclass
class Survey:
    """How a sample was read, and what is wrong with it."""

    events: int = 0
    fields: list[FieldReading] = field(default_factory=list)
    first_events: list[tuple[str, str, str, str]] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: list[tuple[int, Rejection]] = field(default_factory=list)
    """For each cause, its count and its first rejection."""
    facts: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def survey(sample: Sample, settings: Settings) -> Survey:
    if (reading := sample.read(settings.input)) is None:
        return Survey(problems=["There is no record to look at yet."])
    events, rejected = reading.decoded.events, reading.decoded.rejected
    found = Survey(len(events), skipped=reading.decoded.skipped)
    for cause, count in Counter(it.cause for it in rejected).most_common():
        found.rejected.append((count, next(it for it in rejected if it.cause == cause)))
    found.problems += _plausibility(reading, settings.input).problems()
    _check_losses(found, reading, settings.input)
    if len(events):
        found.fields = list(field_readings(reading, settings.input))
        found.first_events = list(first_events(reading, settings.input))
        found.facts["lateness"] = _lateness(events)
        _check_repeats(found, events)
        _check_keying(found, reading, sample.partitions)
        _check_card_numbers(found, reading, settings.input)
        _check_references(found, reading, settings.input)
        _check_masked(found, reading, settings.input)
        check_values(found, reading, settings.input)
        found.facts |= _features(events, settings)
        found.problems += never_found(found.fields, settings.input)
    return found


def _check_losses(found: Survey, reading: Reading, settings: InputSettings) -> None:
    count, rows = len(reading.decoded.rejected), len(reading.raw)
    if count - _check_undated(found, reading, settings) > _TOLERATED_REJECTIONS * rows:
        _, commonest = found.rejected[0]
        # `Plausibility` has already given better advice about bad times.
        if not (found.problems and commonest.cause == "bad_time"):
            found.problems.append(
                f"{count / rows:.0%} of the sample is rejected. {commonest.detail}"
            )
    elif not found.events:
        found.problems.append("Every record is skipped: check input.keep and input.skip.")


def _check_undated(found: Survey, reading: Reading, settings: InputSettings) -> int:
    """Note and count the rows with a word such as "Pending" for a time, which nothing can read."""
    parts, causes = settings.parts("time")[:1], reading.raw.dropped.by_row.items()
    rows = [row for row, why in causes if getattr(why, "cause", "") == "bad_time"]
    texts = written(reading.raw, parts, np.array(rows, np.int64))
    if not 0 < len(texts) < found.events or re.search(r"\d", "".join(texts)):
        return 0
    skip = literal({parts[0]: [it[:40] for it, _ in Counter(texts).most_common(_ENOUGH_VALUES)]})
    found.notes.append(f"Rows without a date are rejected. To skip them, set input.skip = {skip}.")
    return len(texts)


def _check_repeats(found: Survey, events: EventBatch) -> None:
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


def _check_keying(found: Survey, reading: Reading, partitions: int) -> None:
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
        answer = "no need, with one partition"
    elif spread:
        answer = f"no: {spread:,} of {len(again):,} cards seen twice are on several partitions"
    elif not any(reading.keys.values()) or 2 * rekeyed > len(again):
        answer = "no: a card's records don't share a key"
    else:
        answer = "yes" if again else "can't tell, as no card was seen twice"
    found.facts["keyed by card"] = answer
    if answer.startswith("no:"):
        found.problems.append("The topic is not keyed by card: put `fraud-worker rekey` before it.")


def _check_card_numbers(found: Survey, reading: Reading, settings: InputSettings) -> None:
    if "card" in settings.tokens or not any(map(card_number_of, _texts("card", reading, settings))):
        return
    found.facts["card numbers"] = "replaced by a keyed hash"
    if not CardNames(settings, may_number=True).has_secret:
        found.facts["card numbers"] = "a few cards look like them, and get other names"
        try:
            Mapper(settings, CardNames(settings, may_number=False)).apply(reading.raw)
        except NoSecret as refusal:
            found.facts["card numbers"] = f"a backtest numbers them, but run refuses. {refusal}"
            found.problems += [str(refusal)] if reading.keys is not None else []


def _check_references(found: Survey, reading: Reading, settings: InputSettings) -> None:
    """Report ids, merchants and entities that pass for card numbers.

    One long serial number in ten passes the Luhn check by chance. If over half do, they are real.
    """
    references = (it.name for it in FIELDS.values() if it.sensitivity is Sensitivity.REFERENCE)
    for name in (*references, *settings.declared("entities")):
        values = set() if name in settings.tokens else _texts(name, reading, settings)
        count = sum(bool(card_number_in(text)) for text in values)
        if 2 * count > len(values) >= _ENOUGH_VALUES:
            found.problems.append(f"The values of {name} are card numbers: correct input.{name}.")
        elif count:
            found.facts[f"hidden {name}" + "s" * (name in FIELDS)] = (
                f"{count:,} of {len(values):,} could be card numbers, so outputs show another name "
                f'for them. If they are not, add "{name}" to input.tokens'
                + ". Otherwise live labels find them only with a card secret"
                * (name == "id")
            )


def _check_masked(found: Survey, reading: Reading, settings: InputSettings) -> None:
    for name in settings.declared("codes", "details"):
        values = _texts(name, reading, settings)
        if count := sum(bool(card_number_in(text)) for text in values):
            found.facts[f"hidden {name}"] = (
                f"{count:,} of {len(values):,} could hold card numbers, which outputs mask"
            )


def _texts(name: str, reading: Reading, settings: InputSettings) -> set[str]:
    columns = (reading.raw.table[it] for it in settings.parts(name) if it in reading.raw.table)
    return {str(value) for column in columns for value in column.tolist()}


def _plausibility(reading: Reading, settings: InputSettings) -> Plausibility:
    plausibility = Plausibility(settings, time.time())
    with suppress(SetupError):  # Its problems are listed with the others.
        plausibility.add(reading.raw, reading.decoded.events)
    return plausibility


def check_values(found: Survey, reading: Reading, settings: InputSettings) -> None:
    """Add problems and notes about the times, the amounts, the channels and declared fields."""
    events = reading.decoded.events
    found.notes += _plausibility(reading, settings).notes()
    _check_amounts(found, events, settings)
    found.problems += exposed_codes(events, settings)
    found.notes += misplaced(events, settings)
    codes = sorted(filter(None, set(events.texts("channel"))))
    if codes and "channel" not in settings.values and all(map(_BARE_CODE.fullmatch, codes)):
        found.problems.append(
            f"No payment counts as card-absent, as channels are codes: {', '.join(codes[:12])}. "
            'Say which are, as in input.values.channel = { "81" = "online", "*" = "present" }.'
        )


def _check_amounts(found: Survey, events: EventBatch, settings: InputSettings) -> None:
    given, share = settings.model_fields_set, (events.amount < 0).mean()
    if share > _USUAL_REFUNDS:
        advice = "check input.purchases"
        if settings.refund_amount:
            advice = "if they are the purchases, swap input.amount and input.refund_amount"
        is_meant = "purchases" in given and settings.purchases == "positive"
        said = (
            found.problems if share > (events.amount > 0).mean() and not is_meant else found.notes
        )
        said.append(f"{share:.0%} of the events count as refunds: {advice}.")
    if "amount_unit" not in given and (events.amount % 1 == 0).all() and events.amount.max() > 99:
        found.notes.append(
            'No amount has a fraction: if they are cents, set input.amount_unit = "minor".'
        )
    whole = {it for it in set(events.texts("currency")) if it and not minor_digits(it)}
    if settings.amount_unit == "minor" and whole and "minor_digits" not in given:
        found.notes.append(
            f"Amounts in {', '.join(sorted(whole))} are read as whole units, as ISO 4217 has them. "
            "If yours are in hundredths, set input.minor_digits."
        )


def _features(events: EventBatch, settings: Settings) -> dict[str, str]:
    """Score the sample, and list the built-in features that got a value and those that did not."""
    detector, filled = Detector(settings, int(events.partition.max()) + 1), set()
    for partition in np.unique(events.partition).tolist():
        detector.adopt(partition)
    for piece in detector.pieces(events):
        result = detector.score(piece)
        filled |= set(np.array(result.columns)[~np.isnan(result.rows).all(axis=0)])
    names = [feature.name for feature in FEATURES if feature.use in (Use.FOREST, Use.WATCHED)]
    have = [name for name in names if name in filled] + list(map(masked, events.feature_names))
    lack = [name for name in names if name not in filled]
    return {"features": ", ".join(have) or "none", "no value yet": ", ".join(lack) or "none"}
