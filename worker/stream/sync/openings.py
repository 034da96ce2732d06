"""Agree with other workers on which alert opens an attack's case."""

import time
from functools import partial

import msgspec

from worker.store.history_log import HistoryLog
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status
from worker.stream.processor import Outbox
from worker.stream.trimming import alert_output

_LONGEST_WAIT_S = 0.25


class Openings:
    """Two workers can flag an attack before either has heard from the other.

    They give it the same case, and Redis decides whose alert opens it. Scoring goes on meanwhile,
    and only the commit waits. Without an answer, the alert opens the case.
    """

    def __init__(self, log: HistoryLog, topic: str, status: Status) -> None:
        self._log, self._topic, self._status = log, topic, status
        self._background: BackgroundJob[dict[str, bool]] = BackgroundJob("case_opening", status)
        self._give_up_at: float | None = None

    def settled(self, outbox: Outbox) -> bool:
        """Correct the outbox's alerts by the answers so far. True if it may be committed."""
        is_first = self._background.take() or {}
        for index, alert in list(outbox.openings.items()):
            if alert.alert_id in is_first:
                del outbox.openings[index]
            if not is_first.get(alert.alert_id, True):
                joining = msgspec.structs.replace(alert, opens_case=False)
                outbox.outputs[index] = alert_output(joining, self._topic)
                outbox.counts["cases"] -= 1
        self._give_up_at = self._give_up_at or time.monotonic() + _LONGEST_WAIT_S
        if not outbox.openings or not self._status.redis_up or time.monotonic() > self._give_up_at:
            outbox.openings, self._give_up_at = {}, None
            return True
        if not self._background.busy:
            claims = [(alert.case_id, alert.alert_id) for alert in outbox.openings.values()]
            self._background.start(partial(self._ask, claims))
        return False

    def _ask(self, claims: list[tuple[str, str]]) -> dict[str, bool]:
        return {alert: self._log.first_to_open(case, alert) for case, alert in claims}
