"""How a sample was understood, and what in it would spoil detection."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from worker.arrays import Floats
from worker.check.samples import Reading, Sample
from worker.detection.detector import Detector
from worker.detection.features import FEATURES, Use
from worker.detection.model import iso_time
from worker.errors import SetupError
from worker.events.batch import KEYED_FIELDS, EventBatch
from worker.events.cards import CardNames, card_number_in, masked
from worker.events.outcomes import Rejection
from worker.events.packing import ABSENT
from worker.settings import Settings
from worker.settings.input import FIELDS, InputSettings

_EXAMPLES = 3
_TOLERATED_REJECTIONS = 0.01
_WITHOUT = {"id": "the record's place", "time": "the record's timestamp or row"}


@dataclass(frozen=True, slots=True)
class FieldReading:
    name: str
    source: str
    share: float
    """Of the events that have it."""
    examples: str


@dataclass
class Survey:
    events: int = 0
    fields: list[FieldReading] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: list[tuple[int, Rejection]] = field(default_factory=list)
    """For each cause, its count and its first case."""
    facts: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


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
        found.fields = list(_fields(reading, settings.input))
        found.facts = {"repeats": _repeats(events), "lateness": _lateness(events)}
        _judge_keying(found, reading, sample.partitions)
        _judge_card_numbers(found, reading, settings.input)
        found.facts |= _features(events, settings)
        found.problems += _never_found(found.fields, settings.input)
    return found


def _fields(reading: Reading, settings: InputSettings) -> Iterator[FieldReading]:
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


def _never_found(fields: list[FieldReading], settings: InputSettings) -> Iterator[str]:
    for it in fields:
        setting = "features" if it.name == "feature" else it.name
        placed = it.source == _WITHOUT.get(it.name)
        if (placed or not it.share) and settings.is_mapped(setting):
            yield f"No event has a value at input.{setting}: check the path."


def _repeats(events: EventBatch) -> str:
    repeats = len(events) - len(np.unique(events.id))
    return f"{repeats:,} with an earlier event's id, which are not scored" if repeats else "none"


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
    def texts(name: str) -> set[str]:
        columns = (reading.raw.table[it] for it in settings.parts(name) if it in reading.raw.table)
        return {str(value) for cells in columns for value in cells.tolist()}

    try:
        strict = CardNames(settings, may_number=False)
        if any(strict.name(card) != card.strip() for card in texts("card")):
            found.facts["card numbers"] = "replaced by a keyed hash"
    except SetupError as refusal:
        found.facts["card numbers"] = f"a backtest numbers them, but run refuses. {refusal}"
        found.problems += [str(refusal)] if reading.keys is not None else []
    for name in {"id", "merchant"}.difference(settings.tokens):
        if count := sum(bool(card_number_in(text)) for text in texts(name)):
            found.problems.append(
                f"{count:,} values of {name} look like card numbers, and are withheld: correct "
                f'input.{name}, or if they are not, add "{name}" to input.tokens.'
            )


def _features(events: EventBatch, settings: Settings) -> dict[str, str]:
    """Which built-in features the detector itself can work out from the sample."""
    detector, filled = Detector(settings), set()
    for partition in np.unique(events.partition).tolist():
        detector.adopt(partition)
    for piece in detector.pieces(events):
        assessment = detector.assess(piece)
        filled |= set(np.array(assessment.columns)[~np.isnan(assessment.rows).all(axis=0)])
    names = [feature.name for feature in FEATURES if feature.use != Use.RANKER]
    have = [name for name in names if name in filled] + list(map(masked, events.feature_names))
    lack = [name for name in names if name not in filled]
    return {"features": ", ".join(have), "no value yet": ", ".join(lack) or "none"}
