import numpy as np
import pytest

from tests.stream.rig import until
from tests.stream.traffic import traffic
from worker.detection.key_spread import empty_sightings, measure_spread, record_sightings

EVENTS = 100_000


def is_spread(place, cards):
    random = np.random.default_rng(0)
    card = random.integers(1, 2**63, cards, np.uint64)[random.integers(0, cards, EVENTS)]
    home = (card >> np.uint64(20)).astype(np.int64)
    sightings = empty_sightings(12)
    record_sightings(sightings, place(home, random), card, np.arange(EVENTS, dtype=float))
    return measure_spread(list(sightings)).is_widespread


@pytest.mark.parametrize("cards", [10, 200, 20_000])
@pytest.mark.parametrize(
    ("place", "spread"),
    [
        (lambda home, random: home % 12, False),
        (lambda home, random: (home + (random.random(EVENTS) < 0.01)) % 12, False),
        (lambda home, random: home % np.where(np.arange(EVENTS) < EVENTS / 2, 5, 12), False),
        (lambda home, random: random.integers(0, 12, EVENTS), True),
        (lambda home, random: random.integers(0, 2, EVENTS), True),
        (lambda home, random: np.arange(EVENTS) // 70 % 12, True),
    ],
    ids=["keyed", "strays", "partitions added", "unkeyed", "two partitions", "in batches"],
)
def test_only_cards_in_use_in_several_partitions_at_once_are_spread(place, spread, cards):
    assert is_spread(place, cards) == spread


def test_cards_spread_over_two_workers_stop_them_and_keep_them_stopped(make_rig, logs):
    rig = make_rig(2)
    workers = [rig.thread().await_ready(), rig.thread().await_ready()]
    until(lambda: logs("partitions_revoked") and len(logs("partition_restored")) == 3)
    for partition in (0, 1):
        rig.send(traffic(30_000)[partition:8000:2], partition=partition)
    stopped = until(lambda: [worker for worker in workers if not worker.alive])
    assert "fraud-worker rekey" in stopped[0].await_failure()
    assert "fraud-worker rekey" in rig.thread().await_failure()
