from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backtest.history import as_chunk, traffic
from worker.backtest.sources.chunk import interleaved
from worker.backtest.sources.merging import merged, with_steady_clock

sizes = st.integers(1, 50)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return as_chunk(tmp_path_factory.mktemp("whole"), traffic()[:200])


def cut(chunk, times, size, first_row=0):
    chunk = replace(chunk.take(slice(first_row, first_row + len(times))), clock=np.float64(times))
    return (chunk.take(slice(at, at + size)) for at in range(0, len(times), size))


def clocks(chunk, times, size=1000):
    return [time for part in with_steady_clock(cut(chunk, times, size)) for time in part.clock]


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 9), max_size=40).map(sorted), max_size=4), sizes, sizes)
def test_a_merge_is_a_stable_sort_of_the_streams_end_to_end(whole, streams, size, chunk_rows):
    cuts = [cut(whole, times, size, 40 * at) for at, times in enumerate(streams)]
    chunks = list(merged(cuts, chunk_rows))
    timed = [(t, 40 * at + row) for at, times in enumerate(streams) for row, t in enumerate(times)]
    expected = whole.events.take(np.array([row for _, row in sorted(timed)], np.int64))
    assert [key for it in chunks for key in it.events.id] == list(expected.id)
    assert [text for it in chunks for text in it.events.texts("id")] == expected.texts("id")


@pytest.mark.parametrize("times", [range(100), [7] * 100], ids=["rising", "all tied"])
def test_a_merge_reads_little_ahead_of_what_it_gives(whole, times):
    read = []
    streams = [(read.append(it) or it for it in cut(whole, times, 5)) for _ in range(2)]
    assert len(next(merged(streams, 10))) >= 5
    assert len(read) == 2


def test_a_feature_that_one_chunk_lacks_is_absent_from_its_events(tmp_path):
    rows = traffic()[:1]
    one, other = (as_chunk(tmp_path, rows.with_columns(**{f"features.{n}": 1})) for n in "ba")
    events = interleaved([one, other]).events
    assert events.feature_names == ("a", "b")
    np.testing.assert_equal(events.features, [[np.nan, 1], [1, np.nan]])


@settings(max_examples=40)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=120), sizes)
def test_the_clock_never_goes_back_and_ignores_batch_size(whole, times, size):
    assert clocks(whole, times, size) == clocks(whole, times) == sorted(clocks(whole, times))
    assert clocks(whole, sorted(times), size) == sorted(times)


@pytest.mark.parametrize("wrong", [0, 4e9])
@pytest.mark.parametrize("row", [0, 50, 98])
def test_one_wrong_date_moves_no_other_events_clock(whole, wrong, row):
    times = list(range(1000, 1100))
    assert clocks(whole, [*times[:row], wrong, *times[row:]])[row + 1 :] == times[row:]
