"""Records that bring endless names cost only themselves."""

import json

import numpy as np
import polars as pl
import pytest

from tests.detection.traffic import DAY, START, Played, ordinary, planted
from worker.detection.detector import Detector
from worker.detection.partition import PartitionState
from worker.detection.shared.code_limits import MOST_CODES
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.settings import Settings

SETTINGS = Settings()


def wide(prefix="junk", count=500):
    return {f"{prefix}{number}": 1 for number in range(count)}


class Fed:
    """A detector behind one decoder, as in a worker."""

    def __init__(self):
        self.decoder = Decoder(SETTINGS.input, CardNames(SETTINGS.input, may_number=False))
        self.detector, self.count = Detector(SETTINGS), 0
        self.detector.adopt(0)

    def feed(self, features):
        offsets = self.count + np.arange(len(features))
        self.count += len(features)
        events = (
            {"time": START + int(n), "amount": 5, "features": it}
            for n, it in zip(offsets, features, strict=True)
        )
        values = [json.dumps(event).encode() for event in events]
        decoded = self.decoder.decode(values, np.zeros_like(offsets), offsets, ())
        self.detector.score(decoded.events)
        return decoded

    @property
    def columns(self):
        arrays = self.detector.snapshot(0)
        return max(arrays[f"{rows}.given"].shape[1] for rows in ("recent", "reservoir")) - 1


@pytest.mark.parametrize("before", [0, 3000])
@pytest.mark.parametrize(
    "junk", [[wide()], [wide()] * 20, [wide(f"n{n}x", 3) for n in range(150)]], ids=len
)
def test_features_that_few_events_have_take_no_room_and_keep_out_no_others(before, junk):
    fed = Fed()
    if before:
        fed.feed([{"old": 1}] * before)
    assert not fed.feed(junk).rejected
    fed.feed([{"old": 1}] * 1000)
    assert fed.columns == 1
    fed.feed([{"old": 1, **wide("new", 20)}] * 1000)
    assert fed.columns == 21
    assert fed.detector.partitions[0].recent.oldest_first().matrix(("new7",))[-1] == 1


def test_wide_events_keep_all_their_features_over_a_restart():
    fed = Fed()
    fed.feed([wide("real", 300)] * 50)
    fed.detector.adopt(0, PartitionState.from_arrays(fed.detector.snapshot(0), SETTINGS, 1))
    fed.feed([wide("real", 300)] * 50)
    assert fed.columns == 300


def test_of_a_batch_with_too_many_names_only_the_wide_record_is_rejected():
    decoded = Fed().feed([wide(), *({f"rare{number}": 1} for number in range(20))])
    assert [it.offset for it in decoded.rejected] == [0]


@pytest.mark.parametrize("fields", [["currency", "category", "bin"], ["category"]], ids=len)
def test_endless_codes_are_bounded_and_flood_nobody(fields):
    usual = ordinary(days=12, per_day=8000)
    is_junk = pl.col("time").is_between(START + 2 * DAY, START + 10 * DAY)
    frame = usual.with_columns(
        pl.when(is_junk).then(name + pl.col("id")).otherwise(name).alias(name) for name in fields
    )
    played = Played(forest={"window": "8d"}).play(frame)
    profiles = played.detector.shared.to_arrays()
    assert all(len(profiles[name]) <= most for name, most in MOST_CODES.items())
    assert played.scores.filter(pl.col("time") > START + 2 * DAY)["flagged"].mean() < 0.01
    assert played.scores.tail(16_000)["flagged"].mean() < 0.01
    assert "too_many_codes" in played.notices


@pytest.mark.parametrize("size", [100, 5000])
def test_a_refused_currency_does_not_mark_the_events_of_new_categories(size):
    most = MOST_CODES["currencies"]
    count = most + 50
    currencies = [f"c{number}" for number in range(count)]
    categories = [f"k{number}" for number in range(count)]
    frame = planted("e", START + 1 + np.arange(count), currency=currencies, category=categories)
    state = Played().play(frame, size).detector.partitions[0]
    assert state.recent.oldest_first().meta["over_limit"].tolist() == [False] * most + [True] * 50
