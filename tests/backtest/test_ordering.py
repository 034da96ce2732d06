import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backtest.history import save, traffic
from worker.backtest.chunk import Chunk
from worker.backtest.frames import to_frame
from worker.backtest.ordering import DiskSort, with_steady_clock
from worker.events.cards import CardNames
from worker.events.files import read_events
from worker.settings.input import InputSettings


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    path = save(traffic()[:300], tmp_path_factory.mktemp("frame") / "events.parquet")
    read = next(read_events([path], InputSettings(), CardNames(InputSettings(), may_number=True)))
    return to_frame(Chunk(read.events, read.labels, read.events.time))


def clocks(times, size=1000):
    frames = pl.DataFrame({"time": np.array(times, float)}).iter_slices(size)
    return pl.concat(with_steady_clock(frames))["clock"].to_list()


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), distinct=st.sampled_from([1, 5, 1000]))
def test_sorting_on_disk_is_a_stable_sort(tmp_path_factory, frame, seed, distinct):
    times = np.random.default_rng(seed).integers(distinct, size=len(frame)).astype(float)
    frame, sort = frame.with_columns(clock=times), DiskSort(tmp_path_factory.mktemp("runs"), 64)
    for part in frame.iter_slices(37):
        sort.add(part)
    merged = pl.concat(map(to_frame, sort.chunks(50)))
    assert merged.equals(frame.sort("clock", maintain_order=True))


@settings(max_examples=40)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=120), st.integers(1, 50))
def test_the_clock_never_goes_back_and_ignores_batch_size(times, size):
    assert clocks(times, size) == clocks(times) == sorted(clocks(times))
    assert clocks(sorted(times), size) == sorted(times)


@pytest.mark.parametrize("wrong", [0, 4e9])
@pytest.mark.parametrize("row", [0, 50, 98])
def test_one_wrong_date_moves_no_other_events_clock(wrong, row):
    times = list(range(1000, 1100))
    found = clocks([*times[:row], wrong, *times[row:]])
    assert found[row + 1 :] == times[row:]
