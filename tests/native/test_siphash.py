import numpy as np

from worker.native.siphash import keyed_hashes


def test_it_gives_the_published_result_for_eight_bytes_and_keeps_zero():
    low, high = np.frombuffer(bytes(range(16)), "<u8")
    hashes = keyed_hashes(np.array([low, 0], np.uint64), low, high)
    assert hashes.tolist() == [0x93F5F5799A932462, 0]
