"""Proof that numba's bounds checking is on. Only `.ci/run` names this file, and so runs it."""

import numpy as np
import pytest

from worker.forest.lanes import LANES, at_root, moved, unpack
from worker.native.jit import inlined, kernel, short_kernel


@inlined
def _read_in_a_step(values, at):
    return values[at]


@kernel
def _call_the_step(values, at):
    return _read_in_a_step(values, at)


@kernel
def _read(values, at):
    return values[at]


@short_kernel
def _write(values, at):
    values[at] = 1


@kernel
def _split_a_block(columns, feature, places):
    unpack(moved(at_root(), columns, feature, 0, 0, 1), places)


@pytest.mark.parametrize("access", [_read, _write, _call_the_step])
def test_an_index_past_the_end_is_caught(access):
    # A view, so that an unchecked access harms nothing.
    values = np.zeros(8)[:4]
    access(values, 3)
    with pytest.raises(IndexError):
        access(values, 4)


@pytest.mark.parametrize(("feature", "room"), [(2, LANES), (1, LANES - 1)])
def test_a_vector_that_reaches_past_the_end_is_caught(feature, room):
    columns, places = np.ones(3 * LANES, np.float32)[: 2 * LANES], np.zeros(LANES, np.uint32)
    _split_a_block(columns, 1, places)
    assert places.all()
    with pytest.raises(IndexError):
        _split_a_block(columns, feature, places[:room])
