import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.stream.traffic import traffic
from worker.events.rejections import Rejection
from worker.stream.dead_letters import Streak

BAD = (b"k", b"<xml/>")


@given(st.text("gb", max_size=40), st.integers(1, 10), st.integers(1, 6))
def test_a_streak_is_found_however_the_records_are_batched(pattern, batch, limit):
    streak, last = Streak(), None
    for start in range(0, len(pattern), batch):
        offsets = range(start, min(start + batch, len(pattern)))
        good = np.array([offset for offset in offsets if pattern[offset] == "g"], np.int64)
        bad = [Rejection(0, offset, "", "") for offset in offsets if pattern[offset] == "b"]
        streak, last = Streak.from_metadata(streak.metadata).after(good, bad, limit)
        if last:
            break
    assert (streak.first_offset if last else -1) == pattern.find("b" * limit)


def test_a_changed_format_stops_the_worker_at_each_start_until_it_is_let_pass(rig):
    good = traffic(2000)
    rig.send([*good[:50], *[BAD] * 600])
    assert rig.run()["rejected"] == 600
    rig.send([*[BAD] * 400, *good[50:60]])
    for _ in range(2):
        line = rig.thread().await_failure()
        assert "1,000 records in a row" in line
        assert "offset 50 " in line
        assert "not_json" in line
        assert rig.committed() == [650]
    counts = rig.run({"kafka.max_rejections_in_a_row": 0})
    assert (counts["rejected"], counts["records"]) == (400, 410)


def test_events_before_a_streak_are_committed_and_the_streak_is_left_unread(rig):
    rig.send([*traffic(2000)[:50], *[BAD] * 20])
    rig.thread({"kafka.max_rejections_in_a_row": 20}).await_failure()
    assert rig.committed() == [50]
