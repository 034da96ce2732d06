import json
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.chaos.accounts import check_copies, check_outputs, check_same
from tests.chaos.faults import FAULTS
from tests.chaos.feed import MALFORMED
from tests.chaos.run import BOUND_S, Scenario, drawn_rounds, run_chaos

CRASHES = (
    ("restart_redis",),
    ("kill_worker", "kill_transaction_coordinator"),
    ("pause_rekey", "freeze_leader"),
)
UPKEEP = (("join_worker", "add_partitions"), ("leave_rekey", "stop_broker"))


@pytest.mark.parametrize(
    "scenario",
    [Scenario(CRASHES, pinned=True), Scenario(UPKEEP, pinned=False, protocol="consumer")],
    ids=["crashes", "upkeep"],
)
def test_faults_on_three_brokers_lose_nothing_and_work_soon_goes_on(cluster, tmp_path, scenario):
    assert max(run_chaos(scenario, cluster, tmp_path).recoveries_s) <= BOUND_S


def test_a_long_run_has_every_kind_of_fault_about_equally_often():
    drawn = Counter(name for faults in drawn_rounds(101, seed=1) for name in faults)
    assert drawn.total() == 101
    assert drawn.keys() == FAULTS.keys()
    assert set(drawn.values()) == {4, 5}


def record(offset, value):
    fields = {"partition": 0, "offset": offset, "value": value, "key": b"c", "timestamp": (1, 5)}
    fields["headers"] = [("serial", str(offset).encode())]
    return SimpleNamespace(**{name: (lambda it=it: it) for name, it in fields.items()})


def exact_run():
    names = ["witness", "planted"]
    events = [{"id": name, "card": "c", "amount": 25} for name in names]
    values = [*(json.dumps(event).encode() for event in events), MALFORMED]
    places = [{"source": {"partition": 0, "offset": offset}} for offset in range(3)]
    ruled = {"reasons": [{"code": "rule:witness"}], "features": {}}
    alerts = [places[n] | ruled | {"alert_id": n, "event": event} for n, event in enumerate(events)]
    records = [record(*pair) for pair in enumerate(values)]
    return {"copies": records, "alerts": alerts, "dead_letters": places[2:]}


def audit(copies, alerts, dead_letters):
    check_copies(3, exact_run()["copies"], copies)
    check_outputs(copies, alerts, dead_letters)
    check_same(alerts, exact_run()["alerts"])


@pytest.mark.parametrize("topic", ["copies", "alerts", "dead_letters"])
def test_the_audit_notices_one_record_that_is_lost_or_repeated(topic):
    run = exact_run()
    audit(**run)
    with pytest.raises(AssertionError, match="lost"):
        audit(**run | {topic: run[topic][1:]})
    with pytest.raises(AssertionError, match="repeated"):
        audit(**run | {topic: run[topic] + run[topic][:1]})
