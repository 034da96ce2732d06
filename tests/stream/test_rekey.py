import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.stream.rig import until
from tests.stream.traffic import traffic
from worker.stream.rekey import run_rekey
from worker.stream.transactions import Outcome, Transactions


def test_failed_commits_neither_lose_nor_repeat_a_record(rig, kafka, monkeypatch):
    source = kafka.create_topic(f"{rig.name}-source", 2)
    values = [value for _, value in traffic(30_000)]
    rig.send([(None, value) for value in values], source)
    commit = Transactions.commit
    faults = [(False, Outcome.ABORTED), (True, Outcome.IN_DOUBT), (False, Outcome.IN_DOUBT)]

    def faulty(*arguments):
        commits, outcome = faults.pop(0) if faults else (True, None)
        real = commit(*arguments) if commits else None
        return outcome or real

    monkeypatch.setattr(Transactions, "commit", faulty)
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_rekey, rig.settings, source, stop)
        try:
            until(lambda: running.done() or rig.ends()[0] > len(values))
        finally:
            stop.set()
        running.result()
    assert not faults
    assert Counter(copy.value() for copy in rig.read(rig.input)) == Counter(values)
