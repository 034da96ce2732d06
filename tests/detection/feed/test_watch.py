"""The watch alone: when it holds, and when it must not."""

from dataclasses import replace

import numpy as np
import pytest

from tests.detection.traffic import DAY, START, batch, ordinary
from worker.detection.feed.watch import FeedWatch
from worker.settings import Settings

EVENTS = batch(ordinary(days=10, per_day=6000))
DAYS = (EVENTS.time - START) / DAY
BROKEN = (DAYS >= 3) & (DAYS < 4)
LAG = 900
"""Events until a fault shows, or until its end does."""


def without(field, when=BROKEN):
    column = getattr(EVENTS, field)
    absent = np.nan if column.dtype == float else np.uint64(0)
    return replace(EVENTS, **{field: np.where(when, absent, column)})


def scaled(factor, when=BROKEN):
    return replace(EVENTS, amount=EVENTS.amount * np.where(when, factor, 1))


def watched(events, size=5000, watch=None, **settings):
    watch = watch or FeedWatch(Settings(**settings))
    parts = [watch.observe(events.take(slice(at, at + size))) for at in range(0, len(events), size)]
    held, amounts = map(np.concatenate, zip(*parts, strict=True))
    return held, amounts, [(event, *fields.values()) for event, fields in watch.take_notices()]


@pytest.mark.parametrize(
    ("events", "field", "fault"),
    [
        (without("card"), "card", "vanished"),
        (without("approved"), "approved", "vanished"),
        (scaled(100), "amount", "rose"),
        (scaled(0.01), "amount", "fell"),
    ],
    ids=["card", "approved", "rose", "fell"],
)
def test_a_fault_is_held_from_soon_after_its_start_until_soon_after_its_end(events, field, fault):
    held, amounts, notices = watched(events)
    assert notices == [("feed_broken", field, fault), ("feed_recovered", field, fault)]
    lags = np.flatnonzero(held)[[0, -1]] - np.flatnonzero(BROKEN)[[0, -1]]
    assert (lags > 0).all()
    assert (lags < LAG).all()
    assert (amounts == (held & (field == "amount"))).all()
    assert (watched(events, size=777)[0] == held).all()


def test_entities_codes_and_features_are_watched():
    column = np.where(BROKEN, np.uint64(0), EVENTS.card)[:, None].copy()
    declared = {"entity_names": ("device",), "code_names": ("cvv",), "feature_names": ("age",)}
    features = np.where(column, 1.0, np.nan)
    events = replace(EVENTS, entities=column, codes=column, features=features, **declared)
    watch = FeedWatch(Settings())
    watch.watch_features(["age"])
    watched(events.take(DAYS < 3), watch=watch)
    # A batch in which no event has a feature has no column for it.
    lacking = replace(events, features=features[:, :0].copy(), feature_names=())
    watched(lacking.take(BROKEN), watch=watch)
    fields = ["entities.device", "codes.cvv", "features.age"]
    assert watch.faults() == [(field, "vanished") for field in fields]
    presence = {it.field: (round(it.recent), round(it.usual)) for it in watch.presence()}
    assert [presence.get(it) for it in (*fields, "card", "lat")] == [*[(0, 1)] * 3, (1, 1), None]


def one_merchant(events):
    return replace(events, merchant=np.where(BROKEN, np.uint64(7), EVENTS.merchant))


@pytest.mark.parametrize(
    "events",
    [
        EVENTS,
        scaled(3),
        scaled(30, BROKEN & (EVENTS.id % np.uint64(4) > 0)),
        without("bin", BROKEN & (EVENTS.id % np.uint64(2) == 0)),
        one_merchant(scaled(0.01)),
        one_merchant(without("approved")),
        replace(scaled(150), currency=np.where(BROKEN, np.uint64(2**63), EVENTS.currency)),
    ],
    ids=["plain", "a sale", "a cash-out", "half missing", "card testing", "a billing run", "yen"],
)
def test_traffic_that_only_varies_is_not_held(events):
    assert watched(events)[2] == []


@pytest.mark.parametrize(
    "make", [lambda it: without("bin", it), lambda it: scaled(100, it)], ids=["bin", "amounts"]
)
@pytest.mark.parametrize(
    "when", [DAYS >= 3, (DAYS >= 3) & (DAYS % 1 > 0.7)], ids=["lasting", "daily"]
)
def test_a_change_that_stays_or_recurs_is_accepted_after_the_hold(make, when):
    held = watched(make(when))[0]
    assert 5.7 < DAYS[held].max() < 7


def test_wrong_times_neither_end_a_hold_nor_make_it_last():
    lasting = without("bin", DAYS >= 3)
    for years in (-5, 5):
        wrong = ((DAYS > 3.5) & (DAYS < 3.6)) | (EVENTS.id % np.uint64(100) == 0)
        held = watched(replace(lasting, time=EVENTS.time + wrong * years * 365 * DAY))[0]
        assert 5.9 < DAYS[held].max() < 6.7


def test_a_restart_goes_on_with_the_hold_unless_the_field_is_unmapped():
    events, first = without("bin", DAYS >= 3), FeedWatch(Settings())
    whole = watched(events)[0]
    watched(events.take(DAYS < 4), watch=first)
    second, unmapped = FeedWatch(Settings()), FeedWatch(Settings(input={"bin": ""}))
    for watch in (second, unmapped):
        watch.load(first.to_arrays())
    held, _, notices = watched(events.take(DAYS >= 4), watch=second)
    assert (held == whole[DAYS >= 4]).all()
    assert [it[0] for it in notices] == ["feed_broken", "feed_change_accepted"]
    assert not watched(events.take(DAYS >= 4), watch=unmapped)[0].any()


def test_with_no_hold_a_fault_is_only_logged():
    held, _, notices = watched(without("bin"), history={"feed_hold": 0})
    assert not held.any()
    assert [it[0] for it in notices] == ["feed_broken", "feed_change_accepted"]


@pytest.mark.parametrize(
    ("events", "faults"),
    [
        (EVENTS, []),
        (without("card"), [("card", "vanished")]),
        (scaled(100), [("amount", "rose")]),
        (scaled(0.01), []),
    ],
    ids=["plain", "card", "rose", "card testing"],
)
def test_a_feed_of_one_merchant_is_watched(events, faults):
    notices = watched(replace(events, merchant=np.full(len(events), 7, np.uint64)))[2]
    assert notices == [(it, *fault) for fault in faults for it in ("feed_broken", "feed_recovered")]
