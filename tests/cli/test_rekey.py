import json
import time
from collections import Counter

from tests.stream.rig import until
from tests.stream.traffic import traffic


def test_a_killed_and_restarted_rekey_copies_each_record_once_keyed_by_card(make_rig, kafka):
    rig = make_rig(4, {"kafka.client.group.instance.id": "only"})
    rig.flags["kafka.client.transaction.timeout.ms"] = 3000
    source = kafka.create_topic(f"{rig.name}-source", 3)
    values = [*(value for _, value in traffic(60_000, 1000)), b"{", None]
    stamp_ms = round(time.time() - 3600) * 1000  # The broker soon deletes what is past retention.
    rig.send([(None, value) for value in values], source, timestamp=stamp_ms, headers={"a": "b"})
    killed = rig.start("rekey", source)
    until(lambda: sum(rig.ends()) > 10_000)
    killed.kill()
    assert sum(rig.ends()) < len(values)
    restarted = rig.start("rekey", source)
    until(lambda: sum(rig.ends()) > len(values) and len(rig.read(rig.input, 4)) >= len(values))
    restarted.signal(15)
    assert restarted.wait() == 0
    copies = rig.read(rig.input, 4)
    assert Counter(copy.value() for copy in copies) == Counter(values)
    assert {(copy.timestamp()[1], *copy.headers()) for copy in copies} == {(stamp_ms, ("a", b"b"))}
    keyed = [copy for copy in copies if copy.key()]
    assert len(keyed) == 60_000
    assert all(copy.key().decode() == json.loads(copy.value())["card"] for copy in keyed)
    assert len({(copy.key(), copy.partition()) for copy in keyed}) == len(
        {it.key() for it in keyed}
    )


def test_a_topic_is_not_copied_onto_itself(rig):
    assert "input topic itself" in rig.command("rekey", rig.input).stderr
