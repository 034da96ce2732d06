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
    """The counts for the time in which the forest served alone, or in which a ranker did."""

    alerts: int = 0
    true_alerts: int = 0
    frauds: int = 0


class Scorecard:
    def __init__(self, attacks: list[str]) -> None:
        self._kinds = attacks
        self._attack_of: dict[int, int] = {}
        """For each fraudulent event's number, its attack."""
        self._flagged: dict[int, bool] = {}
        """For each flagged event's number, whether its model had a ranker."""
        self._events_seen = 0
        self.ranker_time = ""
        """The time of the first event that a model with a ranker flagged."""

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
            self._flagged[_number(alert)] = by_ranker = rankers.get(alert["model"], False)
            if by_ranker and not self.ranker_time:
                self.ranker_time = alert["event"]["time"]

    def kinds(self) -> list[Kind]:
        hit = [attack for number, attack in self._attack_of.items() if number in self._flagged]
        planted, caught, events, flagged = (
            Counter(self._kinds[attack] for attack in attacks)
            for attacks in (range(len(self._kinds)), set(hit), self._attack_of.values(), hit)
        )
        return [Kind(it, planted[it], caught[it], events[it], flagged[it]) for it in planted]

    def periods(self) -> tuple[Period, Period]:
        """Without and with a ranker. A missed fraud counts against the last alert's model."""
        periods, by_ranker = (Period(), Period()), False
        for number in sorted(self._flagged.keys() | self._attack_of.keys()):
            by_ranker = self._flagged.get(number, by_ranker)
            period = periods[by_ranker]
            flagged, fraud = number in self._flagged, number in self._attack_of
            period.alerts += flagged
            period.frauds += fraud
            period.true_alerts += flagged and fraud
        return periods


def _number(alert: Mapping[str, Any]) -> int:
    return int(alert["event"]["id"].removeprefix("tx_"))
