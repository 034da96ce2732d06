import numpy as np
import pytest

from worker.settings import Settings
from worker.store import history_log
from worker.store.history_log import HistoryLog
from worker.store.redis import StoreUnavailable


def block(number, size=1):
    return {"numbers": np.full(size, number)}


def numbers(received):
    return [int(it["numbers"][0]) for it in received.blocks]


@pytest.fixture
def logs(own_redis):
    return [HistoryLog(own_redis, Settings()) for _ in range(3)]


def test_every_writer_reads_the_others_blocks_once_and_in_one_order(logs):
    one, other, reader = logs
    first = one.exchange(0, block(1))
    second = other.exchange(0, block(2))
    third = one.exchange(first.next_block, block(3))
    assert [numbers(it) for it in (first, second, third)] == [[], [1], [2]]
    assert numbers(other.exchange(second.next_block, {})) == [3]
    assert numbers(reader.exchange(0, {})) == [1, 2, 3]


def test_a_writer_keeps_only_its_latest_blocks_and_readers_pass_the_gap(logs, monkeypatch):
    monkeypatch.setattr(history_log, "MOST_BYTES", 20_000)
    for number in range(300):
        logs[0].exchange(number, block(number, 1000))
    assert numbers(logs[1].exchange(0, {})) == [298, 299]


def test_with_redis_full_a_worker_still_reads_and_sends_its_blocks_later(logs, own_redis):
    one, other, _ = logs
    sent = one.exchange(0, block(1))
    own_redis.config_set("maxmemory", 1)
    try:
        received = other.exchange(0, block(2))
        assert numbers(received) == [1]
        with pytest.raises(StoreUnavailable):
            other.exchange(received.next_block, block(3))
    finally:
        own_redis.config_set("maxmemory", 0)
    other.exchange(received.next_block, {})
    assert numbers(one.exchange(sent.next_block, {})) == [2, 3]


def test_only_the_first_alert_opens_a_case_however_often_it_asks(logs):
    assert [logs[0].first_to_open("case", it) for it in "aba"] == [True, False, True]
