import weakref

import numpy as np
import polars as pl
import pytest
from redis import Redis

from tests.detection.traffic import Played, ordinary
from tests.servers import RedisServer, free_port
from tests.stream.rig import until
from tests.stream.traffic import detector_after, traffic, trained_model
from worker.detection.partition import PartitionState
from worker.errors import SetupError
from worker.store.coordination import exchange_sightings, forget, ranker_lease
from worker.store.models import Models
from worker.store.redis import connect
from worker.store.sample_blocks import BLOCK_ROWS
from worker.store.snapshots import SavedPartitions, Snapshot


@pytest.fixture(scope="module")
def detector():
    return detector_after(traffic(2000))


def save(saved, detector, next_offset, partition=0):
    snapshot = Snapshot(detector.snapshot(0), next_offset, "id", 1)
    return saved.save(partition, snapshot, detector.training_data(0))


def test_a_past_owner_cannot_replace_a_later_snapshot(redis, settings, detector):
    saved = SavedPartitions(redis, settings)
    assert save(saved, detector, 200)
    assert not save(saved, detector, 100)
    assert saved.load(0).next_offset == 200


def test_a_saved_snapshots_memory_is_free_at_once(redis, settings, detector):
    snapshot = Snapshot({"large": np.zeros(500_000)}, 1, "id", 1)
    array = weakref.ref(snapshot.arrays["large"])
    assert SavedPartitions(redis, settings).save(0, snapshot, detector.training_data(0))
    assert array() is None


def test_redis_holds_no_more_however_often_a_partition_is_saved(own_redis, settings, detector):
    saved, sizes = SavedPartitions(own_redis, settings), []
    for next_offset in range(5):
        save(saved, detector, next_offset)
        sizes.append(own_redis.dbsize())
    assert sizes[0] < sizes[1] == sizes[4]


def test_peers_training_data_is_fetched_again_only_when_it_has_changed(redis, settings, detector):
    saved = SavedPartitions(redis, settings)
    save(saved, detector, 1, partition=1)
    (first,) = saved.training_data([0, 1])
    assert first.counts.tobytes() == detector.training_data(0).counts.tobytes()
    assert saved.training_data([0, 1])[0] is first
    save(saved, detector, 2, partition=1)
    assert saved.training_data([0, 1])[0] is not first


def test_a_snapshot_writes_only_the_new_blocks_of_the_training_sample(own_redis, settings):
    frame, saved, played = ordinary(days=3), SavedPartitions(own_redis, settings), Played()

    def save_after(rows, next_offset):
        save(saved, played.play(rows).detector, next_offset)
        return set(own_redis.keys("*:sample:*"))

    first, second = save_after(frame[:9000], 1), save_after(frame[9000:], 2)
    third = save_after(frame[:1].with_columns(id=pl.lit("last")), 3)
    assert (len(first), len(second - first), len(third - second)) == (5, 2, 1)
    fourth = save_after(frame[:1], 4)
    assert len(first - fourth) == 1
    held = played.detector.training_data(0).sample.rows
    restored = PartitionState.from_arrays(saved.load(0).arrays, settings, 1).sample.view(0).rows
    for rows in (restored, saved.training_data([0])[0].sample.rows):
        assert (
            rows.meta.tobytes() + rows.built_in.tobytes()
            == held.meta.tobytes() + held.built_in.tobytes()
        )
    own_redis.delete(min(first & fourth))
    assert len(saved.load(0).arrays["sample.notes"]) == len(held) - BLOCK_ROWS


def test_no_command_crosses_slots_in_cluster_mode(settings, detector):
    """A cluster of one node refuses mixed slots as a larger one does."""
    with RedisServer("--cluster-enabled", "yes", "--cluster-port", free_port()) as server:
        settings = type(settings)(redis={"url": server.url})
        with pytest.raises(SetupError, match="slots"):
            connect(settings)
        redis = Redis.from_url(server.url)
        redis.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        until(lambda: "state:ok" in str(redis.execute_command("CLUSTER", "INFO")))
        saved, models = SavedPartitions(redis, settings), Models(redis, settings)
        assert all(save(saved, detector, offset, offset % 2) for offset in range(6))
        assert saved.load(1).next_offset == 5
        models.publish(trained_model())
        assert models.pin() == trained_model().name
        with ranker_lease(redis, settings) as held:
            assert held
        assert exchange_sightings(redis, settings, {0: {}}) == {0: {}}
        assert forget(redis, settings, everything=True)
        assert redis.dbsize() == 0
