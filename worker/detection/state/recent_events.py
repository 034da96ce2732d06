"""The latest scored events by id, for spotting repeats and joining labels."""

import numpy as np

from worker.arrays import Arrays, Bools, Ints, Keys, lazy_zeros
from worker.detection.features.matrix import Rows
from worker.native.hash_table import ABSENT
from worker.native.jit import inlined, short_kernel
from worker.native.prefetch import look_ahead


class IdIndex:
    """A chained hash index of the latest `capacity` ids, which have their places in a ring.

    Ids are numbered from 1 as they come, and each links to the last one in its hash bucket. So
    forgetting takes no work: a number that is too old ends the chain.
    """

    def __init__(self, capacity: int) -> None:
        self.count = 0
        self._links = lazy_zeros((capacity, 2), np.uint64)  # The id, and the earlier number.
        self._latest = lazy_zeros((2 << capacity.bit_length(),), np.int64)

    def find(self, ids: Keys) -> Ints:
        """Return each id's latest place, or ABSENT."""
        return _find(self._latest, self._links, self.count, ids)

    def append(self, ids: Keys) -> None:
        """Give each id the next place, whether or not it has one."""
        self.count = _link_all(self._latest, self._links, self.count, ids)

    def reserve(self, ids: Keys, elsewhere: Ints) -> tuple[Bools, int]:
        """Give the next place to each id that has none here and is ABSENT `elsewhere`.

        Returns which ids got one, and how many.
        """
        before = self.count
        fresh, self.count = _reserve(self._latest, self._links, before, ids, elsewhere)
        return fresh, self.count - before


class RecentEvents(IdIndex):
    """A ring buffer of rows, which forgets the oldest first."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.rows = Rows.zeros(capacity)

    def __len__(self) -> int:
        return min(self.count, len(self.rows))

    def take(self, places: Ints) -> Rows:
        return self.rows.take(places)

    def fill_latest(self, rows: Rows, chosen: Ints) -> None:
        """Write the chosen rows, which are those of the ids that were last reserved."""
        # Widening would use up the memory of every empty place.
        if len(chosen) == self.count and rows.custom_names != self.rows.custom_names:
            self.rows = Rows.zeros(len(self.rows), rows.custom_names)
        self.rows = self.rows.written(self._latest_places(len(chosen)), rows, chosen)

    def keep_columns(self, names: tuple[str, ...]) -> None:
        self.rows = self.rows.buffer_with_custom(len(self), names)

    def add(self, rows: Rows, chosen: Ints | None = None) -> None:
        chosen = np.arange(len(rows)) if chosen is None else chosen
        fresh, _ = self.reserve(rows.meta["id"][chosen], np.full(len(chosen), ABSENT))
        self.fill_latest(rows, chosen[fresh])

    def forget(self, cards: Keys) -> None:
        """Blank these cards' rows. Their places stay taken, and their links stay in the chains."""
        places = np.flatnonzero(np.isin(self.rows.meta["card"][: len(self)], cards))
        self.rows.written(places, Rows.zeros(len(places), self.rows.custom_names))
        self._links[places, 0] = 0

    def oldest_first(self) -> Rows:
        """Copy the rows, oldest first."""
        return self.rows.take(self._latest_places(len(self)))

    def to_arrays(self) -> Arrays:
        return self.rows.copied(self._latest_places(len(self))).to_arrays()

    def _latest_places(self, count: int) -> Ints:
        first = (self.count - count) % len(self.rows)
        places = np.arange(first, first + count)
        return places if first + count <= len(self.rows) else places % len(self.rows)


@inlined
def _bucket(latest: Ints, key: np.uint64) -> int:
    return int(np.int64(key >> np.uint64(20)) & (len(latest) - 1))


@inlined
def _place_of(latest: Ints, links: Keys, count: int, key: np.uint64) -> int:
    number = latest[_bucket(latest, key)]
    while number > max(count - len(links), 0):
        place = (number - 1) % len(links)
        if links[place, 0] == key:
            return int(place)
        number = np.int64(links[place, 1])
    return ABSENT


@inlined
def _link(latest: Ints, links: Keys, count: int, key: np.uint64) -> int:
    """Give the next place to this id, and return the new count."""
    place = count % len(links)
    links[place, 0], links[place, 1] = key, latest[_bucket(latest, key)]
    latest[_bucket(latest, key)] = count + 1
    return count + 1


@short_kernel
def _find(latest: Ints, links: Keys, count: int, ids: Keys) -> Ints:
    places = np.empty(len(ids), np.int64)
    for i, key in enumerate(ids):
        places[i] = _place_of(latest, links, count, key) if count else ABSENT
    return places


@short_kernel
def _reserve(
    latest: Ints, links: Keys, count: int, ids: Keys, elsewhere: Ints
) -> tuple[Bools, int]:
    fresh, guesses = np.zeros(len(ids), np.bool_), np.empty(len(ids), np.int64)
    for i, key in enumerate(ids):
        guesses[i] = max(latest[_bucket(latest, key)] - 1, count - len(links), 0) % len(links)
    for i, key in enumerate(ids):
        look_ahead(links, guesses, i)
        if elsewhere[i] == ABSENT and _place_of(latest, links, count, key) == ABSENT:
            fresh[i], count = True, _link(latest, links, count, key)
    return fresh, count


@short_kernel
def _link_all(latest: Ints, links: Keys, count: int, ids: Keys) -> int:
    for key in ids:
        count = _link(latest, links, count, key)
    return count
