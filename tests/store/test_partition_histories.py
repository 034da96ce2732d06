import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.store.test_formats import SETTINGS
from worker.arrays import unnest
from worker.detection.shared.history import SharedHistory
from worker.store.partition_histories import added_up, is_of_one_partition
from worker.store.snapshots import SavedPartitions


@pytest.fixture
def arrays(own_redis):
    with zipfile.ZipFile(Path(__file__).with_name("formats") / "1" / "redis.zip") as archive:
        own_redis.mset({unquote(name): archive.read(name) for name in archive.namelist()})
    return SavedPartitions(own_redis, SETTINGS).load(0).arrays


def by_key(records):
    return records[records["key"].argsort()]


def test_two_partitions_of_format_1_add_up_to_twice_the_counts_and_the_same_means(arrays):
    one = unnest(arrays, "shared")
    assert is_of_one_partition(one)
    both = SharedHistory.from_arrays(added_up([one, one], [7, 9]), SETTINGS).to_arrays()
    assert both["counted_below"].tolist() == [7, 9]
    assert both["traffic"]["days"] == pytest.approx(2 * one["traffic"]["days"])
    assert one["traffic"]["days"].min() > 50
    for name in ("recent", "days", "peaks"):
        single = by_key(one["entities"])[name]
        assert by_key(both["entities"])[name] == pytest.approx(2 * single, abs=1e-6)
    usuals, pooled = by_key(one["usuals"][one["usuals"]["weight"] > 0]), by_key(both["usuals"])
    assert pooled["weight"] == pytest.approx(2 * usuals["weight"])
    for name in ("log_mean", "log_variance"):
        assert pooled[name] == pytest.approx(usuals[name], abs=1e-9)


def test_format_1s_amounts_learn_whose_they_are(arrays):
    owners = set(arrays["profiles.card_amounts"]["card"].tolist())
    assert owners == set(arrays["profiles.cards"]["key"].tolist())
