"""Settings of the forest, of alerts, and of how much history is kept."""

from typing import Self

from pydantic import ConfigDict, Field, model_validator

from worker.settings.rules import Rule
from worker.settings.section import Seconds, Section, Time

BUDGETS = {"rate", "cases_per_day", "anomaly_score"}
_DAY_S = 86400.0


class ForestSettings(Section):
    trees: int = Field(default=100, ge=1, le=2000, description="Trees in the forest.")
    sample_size: int = Field(
        default=256, ge=2, le=16384, description="ψ, the rows that each tree grows on."
    )
    window: Seconds = Field(
        default=30 * _DAY_S,
        ge=60,
        description="The span of event time that the forest learns from.",
    )
    reservoir_size: int | None = Field(
        default=None,
        le=2_000_000,
        description="Rows that trees draw from. Unset: trees × sample_size.",
    )

    @property
    def pool(self) -> int:
        """The number of rows that trees draw their samples from."""
        return self.reservoir_size or self.trees * self.sample_size

    @model_validator(mode="after")
    def _reservoir_holds_a_sample(self) -> Self:
        if self.reservoir_size is not None and self.reservoir_size < self.sample_size:
            raise ValueError("reservoir_size must be at least sample_size")
        return self


class AlertSettings(Section):
    model_config = ConfigDict(validate_by_name=True)

    rate: float = Field(
        default=0.002,
        gt=0,
        le=0.5,
        description="The share of ordinary traffic to flag. Surges and long cases come on top.",
    )
    cases_per_day: float | None = Field(
        default=None,
        gt=0,
        description="In place of `rate`: the cases a day that ordinary traffic may open.",
    )
    anomaly_score: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="In place of `rate`: flag from this anomaly score, and by it alone.",
    )
    case_gap: Seconds = Field(
        default=_DAY_S, description="A case ends when it has had no alert for this long."
    )
    start: Time | None = Field(
        default=None,
        alias="from",
        description="Earlier events are learned from, and raise no alert.",
    )
    rules: tuple[Rule, ...] = Field(
        default=(), description="Conditions that always flag, that suppress, or that only count."
    )

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        budgets = BUDGETS & self.model_fields_set
        given = sorted(name for name in budgets if getattr(self, name) is not None)
        if len(given) > 1:
            raise ValueError(f"set only one of {' and '.join(given)}")
        return self


class HistorySettings(Section):
    """Bounds on what the whole deployment remembers. Its partitions share them equally."""

    idle_expiry: Seconds = Field(
        default=90 * _DAY_S,
        ge=3600,
        description="A card, merchant or BIN is forgotten when idle for this long.",
    )
    max_cards: int = Field(
        default=10_000_000,
        ge=1000,
        description="Past this many cards, or merchants and entities, the idlest are forgotten.",
    )
    recent_events: int = Field(
        default=200_000,
        ge=1000,
        description="How many recent events are kept, to detect repeats and to join labels to.",
    )
    flagged_events: int = Field(
        default=100_000,
        ge=1000,
        description="How many recent flagged events are also kept, for the same purposes.",
    )
    horizon: Seconds = Field(
        default=120 * _DAY_S,
        ge=3600,
        description="The span that the ranker learns from: at least twice the chargeback delay.",
    )
    feed_hold: Seconds = Field(
        default=3 * _DAY_S,
        description="Learning stops for at most this long when a field vanishes or amounts jump.",
    )
    labels: int = Field(
        default=100_000,
        ge=1000,
        description="How many recent labels are kept. Older frauds stay in fraud history, as sums.",
    )
