from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backtest.history import as_chunk, traffic
from worker.backtest.sources.chunk import to_frame
from worker.backtest.sources.disk_sort import DiskSort


@pytest.fixture(scope="module")
def chunk(tmp_path_factory):
    return as_chunk(tmp_path_factory.mktemp("chunk"), traffic()[:300])


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), distinct=st.sampled_from([1, 5, 1000]))
def test_sorting_on_disk_is_a_stable_sort(tmp_path_factory, chunk, seed, distinct):
    times = np.random.default_rng(seed).integers(distinct, size=len(chunk)).astype(float)
    chunk, sort = replace(chunk, clock=times), DiskSort(tmp_path_factory.mktemp("runs"), 64)
    for start in range(0, len(chunk), 37):
        sort.add(chunk.take(slice(start, start + 37)))
    merged = pl.concat(map(to_frame, sort.chunks(50)))
    assert merged.equals(to_frame(chunk).sort("clock", maintain_order=True))
