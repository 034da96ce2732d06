"""Small made-up traffic, and a way to play it through the detector."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
import polars as pl

from worker.backtest.replay import Replay
from worker.backtest.sources.chunk import Chunk
from worker.detection.alerting.alerts import build_alerts
from worker.events.batch import EventBatch
from worker.events.mapping.hashing import field_key
from worker.settings import Settings
from worker.settings.fields import FIELDS, KEYED_FIELDS, NUMBER_FIELDS, TABLES, table_of

HOUR, DAY = 3600, 86400
START = 1_772_409_600  # A Monday, at midnight.
_OURS = {*FIELDS, "partition", "label"}
_key = cache(field_key)


def ordinary(days=8, per_day=4000, cards=1500, seed=0):
    """Cards with their own usual amounts and shops, busier by day, declined now and then."""
    rng, count = np.random.default_rng(seed), int(days * per_day)
    card = rng.integers(cards, size=count)
    merchant = (card * 7 + rng.geometric(0.25, count)) % 300
    hour = rng.normal(14, 5, count) % 24
    time = START + rng.integers(np.ceil(days), size=count) * DAY + hour * HOUR
    usual = np.random.default_rng(0).normal(3.6, 0.5, cards)
    columns = {
        "time": time,
        "card": [f"c{number}" for number in card],
        "merchant": [f"m{number}" for number in merchant],
        "category": [f"k{number % 9}" for number in merchant],
        "bin": [f"99900{number % 4}" for number in card],
        "amount": np.exp(rng.normal(usual[card], 0.6)).round(2),
        "approved": rng.random(count) > 0.02,
    }
    frame = pl.DataFrame(columns).sort("time")
    return frame.with_columns(currency=pl.lit("USD"), id=pl.format("e{}", pl.int_range(count)))


def planted(name, times, **columns):
    """Events with the ids name0, name1 and so on. A column is a list or one value for all."""
    times = np.atleast_1d(times).astype(float)
    ids = [f"{name}{number}" for number in range(len(times))]
    usual = {"amount": 40.0, "approved": True, "currency": "USD"}
    return pl.DataFrame({"id": ids, "time": times, **usual, **columns})


def plain(amounts, every_s=60, **features):
    """Events with no card, so no history."""
    times = START + 1 + every_s * np.arange(len(amounts))
    return planted("e", times, amount=np.asarray(amounts, float), **features)


def mixed(*frames):
    return pl.concat(frames, how="diagonal_relaxed").sort("time", maintain_order=True)


@dataclass
class _Text:
    frame: pl.DataFrame

    def column(self, field, rows):
        return (
            self.frame[field].gather(rows).to_list() if field in self.frame else [None] * len(rows)
        )


def _keys(frame, field):
    if field not in frame:
        return np.zeros(len(frame), np.uint64)
    texts = frame[field].to_list()
    return np.array([0 if it is None else _key(field, it) for it in texts], np.uint64)


def _key_matrix(frame, fields):
    keys = np.array([_keys(frame, field) for field in fields], np.uint64)
    return keys.reshape(len(fields), len(frame)).T.copy()


def _short(fields):
    return tuple(field.partition(".")[2] for field in fields)


def _numbers(frame, field, default=np.nan):
    if field not in frame:
        return np.full(len(frame), default)
    return frame[field].cast(float).fill_null(default).to_numpy().copy()


def batch(frame):
    """Columns such as "entities.device" are declared fields. Others not ours become features."""
    names = tuple(it for it in frame.columns if it not in _OURS and table_of(it) not in TABLES)
    entities, codes, details = ([it for it in frame.columns if table_of(it) == t] for t in TABLES)
    rows = np.arange(len(frame))
    return EventBatch(
        **{field: _keys(frame, field) for field in KEYED_FIELDS},
        **{field: _numbers(frame, field) for field in ("time", *NUMBER_FIELDS)},
        remote=_keys(frame, "channel") == field_key("channel", "online"),
        quiet=np.zeros(len(frame), bool),
        features=np.array([_numbers(frame, name) for name in names])
        .reshape(-1, len(frame))
        .T.copy(),
        feature_names=names,
        entities=_key_matrix(frame, entities),
        entity_names=_short(entities),
        codes=_key_matrix(frame, codes),
        code_names=_short(codes),
        detail_names=_short(details),
        partition=_numbers(frame, "partition", 0).astype(np.int64),
        offset=rows,
        text_row=rows,
        text=_Text(frame),
    )


class Played:
    """`scores` has a row for each event that wasn't a repeat. `alerts` are by event id."""

    def __init__(self, feedback=None, partitions=1, pinned=None, **settings):
        self.settings = Settings(**settings)
        self.replay = Replay(self.settings, feedback, partition_count=partitions, pinned=pinned)
        self.detector = self.replay.detector
        self.alerts, self.models, self._scores = {}, {}, []

    def play(self, frame, size=5000):
        events = batch(frame)
        clock = np.maximum.accumulate(np.minimum(events.time, np.median(events.time) + 400 * DAY))
        whole = Chunk(events, _numbers(frame, "label", 0), clock)
        for step in self.replay.play(
            whole.take(slice(at, at + size)) for at in range(0, len(whole), size)
        ):
            self._keep(step.result, step.labels)
        return self

    @property
    def scores(self):
        alike = groupby(self._scores, key=list)
        return pl.concat([_joined(list(steps)) for _, steps in alike], how="diagonal")

    @property
    def notices(self):
        return [notice.event for notice in self.replay.notices]

    def of(self, name):
        return self.scores.filter(pl.col("id").str.contains(rf"^{name}\d+$"))

    def _keep(self, result, labels):
        for alert in build_alerts(result, self.settings, "transactions"):
            self.alerts[alert.event["id"]] = alert
            self.models[alert.model] = result.model
        columns = dict(zip(result.columns, result.rows.T.copy(), strict=True))
        for name in ("risk", "anomaly_score", "flagged", "suppressed", "case", "opens_case"):
            columns[name] = getattr(result, name)
        ids = np.array(result.events.texts("id"), object)
        self._scores.append({"id": ids, "time": result.events.time, "label": labels, **columns})


def _joined(steps):
    columns = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
    return pl.DataFrame(columns | {"id": pl.Series(columns["id"].tolist(), dtype=pl.String)})


def play(*frames, size=5000, **options):
    return Played(**options).play(mixed(*frames), size)
