import itertools
from contextlib import closing

import pytest

from worker.backtest.threads import read_ahead, writing_behind


def test_reading_ahead_keeps_the_order_and_an_error_comes_in_its_turn():
    items = read_ahead(10 // number for number in (5, 2, 0, 1))
    assert (next(items), next(items)) == (2, 5)
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_reading_stays_a_few_items_ahead_and_ends_with_its_caller():
    endless = itertools.count()
    with closing(read_ahead(endless)) as items:
        assert next(items) == 0
    assert next(endless) <= 5


@pytest.mark.parametrize("numbers", [(0, 1, 1, 1, 1), (1, 1, 1, 0)], ids=["first", "last"])
def test_a_write_that_fails_is_never_overlooked(numbers):
    with pytest.raises(ZeroDivisionError), writing_behind(lambda number: 1 / number) as write:
        list(map(write, numbers))
