"""The stored record of one card. Its counts fade exponentially, each over its own span."""

from operator import itemgetter
from typing import NamedTuple

from worker.arrays import Bools, FieldDefaults, Floats, Floats32, Ints, Records
from worker.detection.features.declared import KNOWN_ENTITIES
from worker.native.hash_table import record

HOUR_BANDS = 8
RECENT_MERCHANTS = 16

CARD = record(
    ("last_time", "f8"),
    ("last_elapsed", "f8"),  # The clock's elapsed time at the card's last event.
    ("placed_time", "f8"),  # Of the card's last card-present event with coordinates.
    # Velocity
    ("age_s", "f4"),
    ("events_5m", "f4"),
    ("events_1h", "f4"),
    ("events_day", "f4"),
    ("events_week", "f4"),
    ("events_month", "f4"),
    ("peak_5m", "f4"),
    ("peak_1h", "f4"),
    ("declines_1h", "f4"),
    ("tiny_1h", "f4"),
    # Spending, in multiples of the card's usual amount, so that currencies can be added
    ("purchases_day", "f4"),
    ("spend_day", "f4"),
    ("spend_week", "f4"),
    ("spend_month", "f4"),
    ("memory", "f4"),
    # Habits
    ("placed", "f4"),
    ("lat", "f4"),
    ("lon", "f4"),
    ("hour_weights", "f4", HOUR_BANDS),
    ("category_weights", "f4", 12),
    ("country_weights", "f4", 3),
    ("categories", "u4", 12),
    ("countries", "u4", 3),
    ("merchants", "u2", RECENT_MERCHANTS),
    # The latest run of events, counted exactly for reasons
    ("run_start", "f8"),
    ("run_events", "f4"),
    ("run_declines", "f4"),
)

ADDED_CARD_FIELDS: FieldDefaults = {
    "last_elapsed": itemgetter("touched"),
    **dict.fromkeys(("run_start", "run_events", "run_declines"), 0),
}
"""What each field that was added after format 1 holds in a card from an older snapshot."""

CARD_ENTITIES = record(
    ("card", "u8"), ("weights", "f4", KNOWN_ENTITIES), ("tags", "u4", KNOWN_ENTITIES)
)
"""The entities of one kind, such as devices, that a card uses most."""


class EventCards(NamedTuple):
    """Each event's card, as `observe_velocity` leaves it for the steps that follow."""

    like: Records
    """An empty array of CARD. The other fields have one value for each event."""
    addresses: Ints
    """Of the card's record, or NOWHERE if the event has no card."""
    aged_s: Floats
    """The time by which the card's history fades at this event."""
    gap_s: Floats32
    """Seconds since the card's last event: negative if out of order, NaN if there was none."""
    is_new: Bools
    """This is the card's first event."""
