import json
import threading
from types import SimpleNamespace

import pytest
from confluent_kafka import Message

from tests.events.decoding import CARD_NUMBER
from tests.stream.traffic import WITNESSED, traffic, trained_model
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.kafka.transactions import Outcome, Transactions
from worker.settings.input import InputSettings
from worker.stream.decode_ahead import DecodeAhead
from worker.stream.monitoring.status import Status


def polled(*places):
    """Each record's amount is its offset."""
    return [
        Message(partition=p, offset=n, value=json.dumps({"time": 1773057600, "amount": n}).encode())
        for p, n in places
    ]


@pytest.fixture
def active():
    return {0: object(), 1: object()}


@pytest.fixture
def decode_ahead(active):
    settings = InputSettings()
    decoder = Decoder(settings, CardNames(settings, may_number=False))
    return DecodeAhead(decoder, SimpleNamespace(active=active), Status())


@pytest.fixture
def amounts(decode_ahead):
    return lambda messages, keep_back: [
        decode_ahead.decoded(records).events.amount.tolist()
        for records, _ in decode_ahead.batches(messages, [], keep_back=keep_back)
    ]


def test_a_batch_that_is_kept_back_comes_out_before_the_next(amounts):
    assert amounts(polled((0, 1), (0, 2)), keep_back=True) == []
    assert amounts(polled((0, 3)), keep_back=True) == [[1, 2]]
    assert amounts(polled((0, 4)), keep_back=False) == [[3], [4]]
    assert amounts([], keep_back=False) == []


def test_records_polled_before_their_partition_was_restored_are_dropped(amounts, active):
    amounts(polled((0, 1)), keep_back=True)
    amounts(polled((0, 2), (1, 90), (2, 70)), keep_back=True)
    active.update({1: object(), 2: object()})
    assert amounts(polled((1, 5), (2, 6)), keep_back=False) == [[2], [5, 6]]


def test_the_end_of_a_partition_waits_with_its_records_and_is_dropped_with_them(
    decode_ahead, active
):
    ends = polled((0, 2), (1, 91))
    assert not list(decode_ahead.batches(polled((0, 1), (1, 90)), ends, keep_back=True))
    active[1] = object()
    ((records, errors),) = decode_ahead.batches([], [], keep_back=False)
    assert (records.offset.tolist(), errors) == ([1], ends[:1])


def test_a_fault_in_the_batch_read_ahead_is_raised_in_its_own_turn(amounts):
    numbered = json.dumps({"time": 1773057600, "amount": 2, "card": CARD_NUMBER}).encode()
    amounts(polled((0, 1)), keep_back=True)
    assert amounts([Message(partition=0, offset=2, value=numbered)], keep_back=True) == [[1]]
    with pytest.raises(SetupError, match="card numbers"):
        amounts([], keep_back=False)


@pytest.mark.parametrize("outcome", [Outcome.ABORTED, Outcome.IN_DOUBT])
def test_failed_commits_under_a_backlog_neither_lose_nor_repeat_an_alert(
    make_rig, monkeypatch, outcome
):
    rig = make_rig(3, WITNESSED)
    rig.pin(trained_model())
    rig.send(traffic(30_000))
    commit, batches, calls, ahead = Transactions.commit, DecodeAhead.batches, [], threading.Event()

    def watched(self, *polled, keep_back):
        (ahead.set if keep_back else ahead.clear)()
        return batches(self, *polled, keep_back=keep_back)

    def faulty(self, *arguments):
        calls.append(ahead.is_set())
        return outcome if calls[-1] and sum(calls) in (2, 5, 9) else commit(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr("worker.kafka.polling.BATCH_SIZE", 500)
        patch.setattr("worker.stream.processor.Outbox.is_due", lambda *_, **__: True)
        patch.setattr(DecodeAhead, "batches", watched)
        patch.setattr(Transactions, "commit", faulty)
        counts = rig.run()
    assert rig.processes[0].status.aborts == 3
    assert counts["records"] == counts["scored"] == 30_000
    rig.assert_undisturbed()


def test_a_users_function_stays_on_the_thread_that_loaded_it(rig, tmp_path):
    path = tmp_path / "lookup.py"
    path.write_text(
        "import json, sqlite3\n"
        "database = sqlite3.connect(':memory:')\n"
        "def decode(record):\n"
        "    database.execute('select 1')\n"
        "    return json.loads(record.value)\n"
    )
    rig.send(traffic(30_000))
    counts = rig.run({"input.function": f"{path}:decode"})
    assert (counts["records"], counts["rejected"]) == (30_000, 0)
