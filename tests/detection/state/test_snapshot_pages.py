import numpy as np

from tests.detection.traffic import ordinary, play
from worker.arrays import allocating_from, lazy_zeros, touched_pages


def test_a_snapshot_in_touched_pages_is_the_same_and_nearly_fits_them():
    detector = play(ordinary(days=20)).detector
    plain, pages = detector.snapshot(0), touched_pages(detector.snapshot_bytes(0))
    with allocating_from(pages):
        placed = detector.snapshot(0)
    assert {name: it.tobytes() for name, it in placed.items()} == {
        name: it.tobytes() for name, it in plain.items()
    }
    used = sum(it.nbytes for it in placed.values() if np.shares_memory(it, pages))
    assert used > 0.7 * len(pages)


def test_touched_pages_are_used_once_and_only_inside_the_block():
    pages = touched_pages(250_000)
    with allocating_from(pages):
        first, second, third = (lazy_zeros((100_001,), np.uint8) for _ in range(3))
    first[:] = 1
    later = lazy_zeros((100_001,), np.uint8)
    inside = [np.shares_memory(it, pages) for it in (first, second, third, later)]
    assert inside == [True, True, False, False]
    assert not second.any()
