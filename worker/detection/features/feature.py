"""The properties that each feature declares in the catalog."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property


class Use(Enum):
    """Which models see a feature."""

    FOREST = auto()
    """An input of the forest. Values far beyond the sample's range add risk too."""
    WATCHED = auto()
    """Adds risk only when beyond the usual range, so it doesn't dilute the forest."""
    RANKER = auto()
    """For the ranker alone, which also sees the two kinds above."""
    SHOWN = auto()
    """For reasons and rules only."""


@dataclass(frozen=True)
class Feature:
    """A built-in feature.

    `reason` is a format string. Its placeholders may be any feature's name, one that
    `reasons._word` defines, or two words such as `absent_or_present`, chosen by whether the value
    is non-zero.
    """

    name: str
    use: Use
    meaning: str
    reason: str
    spread: float = 1.0
    """The least spread used for scaling, so that a uniform sample doesn't magnify noise."""
    calm: float = 0.0
    """Values up to this never count as out of range."""
    two_sided: bool = False
    """Whether low values are unusual too. Otherwise only values above the median count."""
    tail_slope: float = 0.0
    """The slope of the risk added in the top 0.5%. A forest can't tell large from very large."""
    basis: str = ""
    """The feature that gives the reason its usual value: an amount's multiple, or a usual count."""
    notable: float = -math.inf
    """Below this value, the feature is given as a reason only when there is no other."""
    about: str = ""
    """An alert gives only one reason among the features that share this subject."""
    needs_time_of_day: bool = False
    """The feature is missing for an event whose time is a bare date."""
    since_format: int = 1
    """The stored format that introduced it. In older data, its name is a user's feature."""

    @cached_property
    def subject(self) -> str:
        return self.about or self.name
