import tracemalloc

import numpy as np
import pytest
from redis import WatchError
from redis.client import Pipeline

from tests.store.test_codec import in_format
from worker.errors import SetupError
from worker.store.blobs import CHUNK_SIZE, BlobStore, Manifest
from worker.store.codec import FORMAT, Damaged
from worker.store.redis import StoreUnavailable

LARGE = {"a": np.arange(500_000)}


def replace(_now, entry):
    return Manifest((entry,))


def keys(redis, settings):
    return list(redis.scan_iter(f"{settings.name}*", 10_000))


def test_a_large_value_is_stored_in_small_chunks_that_go_when_it_is_replaced(redis, settings):
    blobs = BlobStore(redis, settings.name)
    (entry,) = blobs.add(LARGE, {}, replace).entries
    assert np.array_equal(blobs.read(entry)["a"], LARGE["a"])
    assert max(map(redis.strlen, keys(redis, settings))) == CHUNK_SIZE
    assert set(map(redis.ttl, keys(redis, settings))) == {-1}
    blobs.add({}, {}, replace)
    assert len(keys(redis, settings)) == 2


def test_writing_copies_no_array_and_reading_makes_one_copy(redis, settings):
    blobs, arrays = BlobStore(redis, settings.name), {"a": np.zeros(20 * CHUNK_SIZE, np.uint8)}
    tracemalloc.start()
    try:
        (entry,) = blobs.add(arrays, {}, replace).entries
        _, writing = tracemalloc.get_traced_memory()
        blobs.read(entry)
        _, reading = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    blobs.add({}, {}, replace)
    assert writing < 3 * CHUNK_SIZE
    assert reading < 26 * CHUNK_SIZE


@pytest.mark.parametrize("change", [lambda chunk: chunk[:-1], lambda chunk: chunk + b"x"])
def test_a_chunk_of_the_wrong_length_is_damage(redis, settings, change):
    blobs = BlobStore(redis, settings.name)
    (entry,) = blobs.add(LARGE, {}, replace).entries
    key = f"{settings.name}:{entry.id}:1"
    redis.set(key, change(redis.get(key)))
    with pytest.raises(Damaged):
        blobs.read(entry)


def test_a_refused_value_leaves_nothing_behind(redis, settings):
    assert BlobStore(redis, settings.name).add(LARGE, {}, lambda now, entry: None) is None
    assert keys(redis, settings) == []


def test_a_writer_that_is_overtaken_decides_again(redis, settings):
    blobs, seen = BlobStore(redis, settings.name), []

    def append(now, entry):
        seen.append(len(now.entries))
        if len(seen) == 1:
            blobs.add({}, {}, replace)
        return Manifest((entry, *now.entries))

    assert len(blobs.add({}, {}, append).entries) == 2
    assert seen == [0, 1]


def test_a_value_that_lost_a_chunk_while_being_written_is_never_listed(redis, settings):
    blobs = BlobStore(redis, settings.name)

    def evict(now, entry):
        redis.delete(f"{settings.name}:{entry.id}:1")
        return replace(now, entry)

    with pytest.raises(StoreUnavailable):
        blobs.add(LARGE, {}, evict)
    assert keys(redis, settings) == []


def test_what_a_newer_release_wrote_is_refused_and_left_untouched(redis, settings):
    blobs = BlobStore(redis, settings.name)
    blobs.add({}, {}, replace)
    redis.set(settings.name, in_format(FORMAT + 1, redis.get(settings.name)))
    before = {key: redis.get(key) for key in keys(redis, settings)}
    for use in (blobs.manifest, lambda: blobs.add({}, {}, replace)):
        with pytest.raises(SetupError, match="newer release"):
            use()
    assert {key: redis.get(key) for key in keys(redis, settings)} == before


def test_a_save_that_fills_redis_leaves_the_old_value_and_no_debris(own_redis):
    blobs = BlobStore(own_redis, "blobs")
    old = blobs.add({"a": np.arange(5)}, {}, replace)
    own_redis.config_set("maxmemory", own_redis.info("memory")["used_memory"] + 3 * CHUNK_SIZE)
    with pytest.raises(StoreUnavailable, match="maxmemory"):
        blobs.add({"a": np.arange(2_000_000)}, {}, replace)
    assert blobs.manifest() == old
    assert blobs.read(old.entries[0])["a"].tolist() == [0, 1, 2, 3, 4]
    assert own_redis.dbsize() == 2


def test_a_swap_whose_answer_is_lost_lists_its_value_once(redis, settings, monkeypatch):
    def prepend(now, entry):
        return Manifest((entry, *now.entries)[:2])

    def unanswered(pipeline):
        monkeypatch.undo()
        pipeline.execute()
        raise WatchError  # As redis-py does when the connection breaks under a watch.

    blobs = BlobStore(redis, settings.name)
    blobs.add({}, {"number": 1}, prepend)
    monkeypatch.setattr(Pipeline, "execute", unanswered)
    assert blobs.add({}, {"number": 2}, prepend) == blobs.manifest()
    assert [entry.about["number"] for entry in blobs.manifest().entries] == [2, 1]
