"""Detect bare dates: times that are only a date, and so arrive as some zone's midnight."""

from datetime import UTC, datetime, time, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from worker.arrays import Bools, Floats
from worker.native.jit import short_kernel
from worker.times import HOUR, MINUTE

_ZONE_STEP_S = 15 * MINUTE
"""Every zone's offset is a multiple of this."""
_SHORTEST_DAY_S = 22 * HOUR


class BareDates:
    """A time is bare if it is midnight in UTC or the input's zone, or times step by whole days."""

    def __init__(self, time_zone: str) -> None:
        self._zones = UTC, ZoneInfo(time_zone)
        self.latest = np.full(2, np.nan)
        """The last event's time, and the last that differed from it."""

    def among(self, times: Floats) -> Bools:
        """Return which of these times are bare dates."""
        bare, undecided = _by_whole_days(self.latest, times)
        for moment in np.unique(times[undecided]).tolist():
            if any(_begins_a_day(moment, zone) for zone in self._zones):
                bare |= times == moment
        return bare


def _begins_a_day(epoch_s: float, zone: tzinfo) -> bool:
    day = datetime.fromtimestamp(epoch_s, zone).date()
    return datetime.combine(day, time(), zone).timestamp() == epoch_s


@short_kernel
def _by_whole_days(latest: Floats, times: Floats) -> tuple[Bools, Bools]:
    """Split the times that are midnight in some zone into bare and undecided.

    A time is bare if it is about a day or more from the last different time.
    """
    bare, undecided = np.zeros(len(times), np.bool_), np.zeros(len(times), np.bool_)
    for i, moment in enumerate(times):
        if moment != latest[0]:
            latest[0], latest[1] = moment, latest[0]
        if moment == np.rint(moment / _ZONE_STEP_S) * _ZONE_STEP_S:
            undecided[i] = abs(moment - latest[1]) < _SHORTEST_DAY_S
            bare[i] = not undecided[i]
    return bare, undecided
