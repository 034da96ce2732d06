"""Compare the demo's alerts with the attacks that the simulator planted."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from worker.demo.simulator import Traffic


class Kind(NamedTuple):
    """The results for one kind of attack. An attack is caught if any of its events is flagged."""

    name: str
    planted: int
    caught: int
    events: int
    flagged: int


@dataclass
class Period:
    """The counts for the time before the ranker went live, or for the time since."""

    alerts: int = 0
    true_alerts: int = 0
    frauds: int = 0


class Scorecard:
    def __init__(self, attacks: list[str]) -> None:
        self._kinds = attacks
        self._attack_of: dict[int, int] = {}
        """For each fraudulent event's number, its attack."""
        self._flagged: set[int] = set()
        self._events_seen = 0
        self.ranker_from: int | None = None
        """The number of the first event that a model with a ranker flagged."""
        self.ranker_time = ""

    def add_traffic(self, traffic: Traffic) -> None:
        """Record which of the simulator's next events are fraud."""
        (rows,) = np.nonzero(traffic.attack >= 0)
        self._attack_of.update(
            zip((rows + self._events_seen).tolist(), traffic.attack[rows].tolist(), strict=True)
        )
        self._events_seen += len(traffic)

    def is_fraud(self, alert: Mapping[str, Any]) -> bool:
        return _number(alert) in self._attack_of

    def add_alerts(self, alerts: Iterable[Mapping[str, Any]], rankers: Mapping[str, bool]) -> None:
        """Record new alerts. `rankers` says, by model name, whether the model has a ranker."""
        for alert in sorted(alerts, key=_number):
            self._flagged.add(_number(alert))
            if self.ranker_from is None and rankers.get(alert["model"]):
                self.ranker_from, self.ranker_time = _number(alert), alert["event"]["time"]

    def kinds(self) -> list[Kind]:
        hit = [attack for number, attack in self._attack_of.items() if number in self._flagged]
        planted, caught, events, flagged = (
            Counter(self._kinds[attack] for attack in attacks)
            for attacks in (range(len(self._kinds)), set(hit), self._attack_of.values(), hit)
        )
        return [Kind(it, planted[it], caught[it], events[it], flagged[it]) for it in planted]

    def periods(self) -> tuple[Period, Period]:
        """Before and since the ranker first went live."""
        periods = Period(), Period()
        for number in self._flagged | self._attack_of.keys():
            period = periods[self.ranker_from is not None and number >= self.ranker_from]
            flagged, fraud = number in self._flagged, number in self._attack_of
            period.alerts += flagged
            period.frauds += fraud
            period.true_alerts += flagged and fraud
        return periods


def _number(alert: Mapping[str, Any]) -> int:
    return int(alert["event"]["id"].removeprefix("tx_"))
