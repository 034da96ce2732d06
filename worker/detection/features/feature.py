"""The properties that each feature declares in the catalog."""

from dataclasses import dataclass
from enum import Enum, auto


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
    """A built-in feature. It is given as a reason only if `alerting/sentences.py` names it."""

    name: str
    use: Use
    meaning: str
    spread: float = 1.0
    """The least spread used for scaling, so that a uniform sample doesn't magnify noise."""
    calm: float = 0.0
    """Values up to this never count as out of range."""
    two_sided: bool = False
    """Whether low values are unusual too. Otherwise only values above the median count."""
    tail_slope: float = 0.0
    """The slope of the risk added in the top 0.5%. A forest can't tell large from very large."""
    needs_time_of_day: bool = False
    """The feature is missing for an event whose time is a bare date."""
    since_format: int = 1
    """The stored format that introduced it. In older data, its name is a user's feature."""
