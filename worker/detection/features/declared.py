"""The features of the entities and codes that the settings declare.

They are custom columns of a batch's rows, after the user's own features. Each entity and code also
has a tag column, with the top half of its key, from which fraud rates are counted. No model or
alert shows a tag.
"""

from enum import IntEnum
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Self

from worker.detection.features.feature import Feature, Use

if TYPE_CHECKING:
    from worker.settings.input import InputSettings

TAG = "tag:"
KNOWN_ENTITIES = 6
"""A card remembers this many of each kind of entity: those that it uses most."""
OLDEST_DAYS = 30.0
"""An age stops here, or the ranker would read the date from it."""


class E(IntEnum):
    """The order of an entity's columns, for kernels."""

    cards = 0
    cards_usual = 1
    burst = 2
    cards_kind = 3
    all_cards = 4
    age_days = 5
    rarity = 6
    is_new = 7


ENTITY_WIDTH = len(E)


def entity_features(name: str) -> tuple[Feature, ...]:
    """Declare an entity's features, in the order of `E`."""
    cards = f"{name}_cards"
    return (
        Feature(cards, Use.RANKER, "Cards like this one that first used it within about 8 hours"),
        Feature(f"{cards}_usual", Use.RANKER, f"The usual `{cards}`"),
        Feature(
            f"{name}_burst",
            Use.WATCHED,
            f"How far `{cards}` is above twice its usual, in standard deviations",
            spread=0.5,
            calm=3.0,
        ),
        Feature(f"{cards}_kind", Use.RANKER, f"What `{cards}` counts: 0 all, 1 declined, 2 new"),
        Feature(f"{name}_all_cards", Use.RANKER, "The number of cards that have used it"),
        Feature(f"{name}_age_days", Use.RANKER, "Days since it was first seen, up to 30"),
        Feature(
            f"{name}_rarity", Use.FOREST, "ln of the card's events over those with it", calm=10
        ),
        Feature(f"{name}_is_new", Use.RANKER, "1 if it is not among the card's 6 commonest"),
    )


def rate_feature(name: str) -> Feature:
    meaning = "The share of fraud in its past events, as a multiple of the overall share"
    return Feature(f"{name}_fraud_rate", Use.RANKER, meaning)


class Declared(NamedTuple):
    """The names of the declared entities and codes."""

    entities: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: "InputSettings") -> Self:
        return cls(tuple(settings.entities), tuple(settings.codes))

    @classmethod
    @lru_cache(maxsize=256)
    def among(cls, columns: tuple[str, ...]) -> Self:
        """Read the names from the tag columns of stored rows."""
        tags = [name.removeprefix(TAG).partition(".") for name in columns if name.startswith(TAG)]
        return cls(*(tuple(it[2] for it in tags if it[0] == kind) for kind in cls._fields))

    @property
    def features(self) -> dict[str, Feature]:
        """Each entity's features, and then the fraud rates of the entities and of the codes."""
        return _features(self)

    @property
    def rates(self) -> tuple[str, ...]:
        return tuple(rate_feature(name).name for name in self.entities + self.codes)

    @property
    def fields(self) -> tuple[str, ...]:
        """Their names as a batch spells them, such as "entities.device"."""
        return tuple(f"{kind}.{name}" for kind, names in self._asdict().items() for name in names)

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(TAG + field for field in self.fields)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.features, *self.tags)


@lru_cache(maxsize=64)
def _features(declared: Declared) -> dict[str, Feature]:
    histories = [it for name in declared.entities for it in entity_features(name)]
    rates = map(rate_feature, declared.entities + declared.codes)
    return {feature.name: feature for feature in (*histories, *rates)}
