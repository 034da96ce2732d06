"""What the metrics say about the input: each field's presence, and each model input's drift."""

import numpy as np
import structlog

from worker.detection.feed.distributions import Distributions
from worker.detection.feed.watch import FeedWatch
from worker.detection.scoring.result import BatchResult

log = structlog.get_logger()

DRIFTED_PSI = 2.0
"""Far above the customary 0.25, which an hour's events pass when set against a month's."""
_KEPT_ROWS, _LEAST_ROWS = 2048, 256
_ROWS_A_BATCH, _STRIDE = 32, 8


class RecentInputs:
    """A sample of the latest events' model inputs, in a ring."""

    def __init__(self) -> None:
        self._reference = Distributions()
        self._values, self._count = np.zeros((0, 0)), 0

    def observe(self, result: BatchResult) -> None:
        if result.model is None or not (reference := result.model.distributions).names:
            return
        if reference.names != self._reference.names:
            self._values, self._count = np.empty((_KEPT_ROWS, len(reference.names))), 0
        self._reference, rows = reference, result.feature_rows
        # The first id is a hash, so even batches of one event are sampled at this rate.
        stride = max(_STRIDE, len(rows) // _ROWS_A_BATCH if self._count >= _KEPT_ROWS else 0)
        chosen = np.arange(int(result.events.id[:1].sum()) % stride, len(rows), stride)
        if len(chosen):
            places = (self._count + np.arange(len(chosen))) % _KEPT_ROWS
            self._values[places] = rows.take(chosen).matrix(reference.names)
            self._count += len(chosen)

    def psi(self) -> dict[str, float]:
        """Return each input's PSI against the model's sample, once there are enough rows."""
        if self._count < _LEAST_ROWS:
            return {}
        indexes = self._reference.stability_index(self._values[: self._count])
        return dict(zip(self._reference.names, indexes.tolist(), strict=True))


class FeedHealth:
    """The scoring thread writes it. Each public table is replaced whole, so any may read them."""

    def __init__(self) -> None:
        self.presence: dict[str, float] = {}
        self.usual_presence: dict[str, float] = {}
        self.broken: dict[tuple[str, str], bool] = {}
        self.psi: dict[str, float] = {}
        self._inputs = RecentInputs()
        self._drifted: set[str] = set()
        self._has_news = False

    def observe(self, result: BatchResult) -> None:
        self._inputs.observe(result)
        self._has_news = True

    def review(self, watch: FeedWatch) -> None:
        fields = watch.presence()
        self.presence = {it.field: it.recent for it in fields}
        self.usual_presence = {it.field: it.usual for it in fields}
        sound = dict.fromkeys(((it.field, "vanished") for it in fields), False)
        self.broken = sound | dict.fromkeys(watch.faults(), True)
        if self._has_news:
            self.psi, self._has_news = self._inputs.psi(), False
            self._report_drift()

    def _report_drift(self) -> None:
        for field, psi in self.psi.items():
            if psi > DRIFTED_PSI and field not in self._drifted:
                self._drifted.add(field)
                log.warning("input_drifted", field=field, psi=round(psi, 2))
            elif psi < DRIFTED_PSI / 2 and field in self._drifted:
                self._drifted.remove(field)
                log.info("input_settled", field=field, psi=round(psi, 2))
