import numpy as np
import pytest

from worker.native.key_set import KeySet


@pytest.mark.parametrize("size", [0, 1, 128, 129, 50_000])
def test_it_holds_exactly_its_keys(size):
    keys = np.random.default_rng(size).integers(1, 2**64, 2 * size + 10, np.uint64)
    assert KeySet(keys[:size]).holds(keys).tolist() == [True] * size + [False] * (size + 10)


def test_keys_that_share_the_last_place_wrap_round_and_zero_is_never_held():
    keys = np.array([2**64 - 1, 0, 2**64 - 2, 2**64 - 3, 1, 2**64 - 4], np.uint64)
    assert KeySet(keys[:-1]).holds(keys).tolist() == [True, False, True, True, True, False]
