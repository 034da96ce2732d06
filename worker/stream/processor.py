"""Score polled records, and hold their alerts and dead letters until the commit."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np
import structlog

from worker.detection.alerting.alerts import Alert, build_alerts
from worker.detection.detector import Detector
from worker.detection.scoring.result import BatchResult
from worker.detection.shared.observations import in_time_order
from worker.detection.state.labels import LabelBook
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.rejections import Decoded, Rejection
from worker.kafka.outputs import Output
from worker.kafka.polling import Records
from worker.settings import Settings
from worker.stream.assignment import Assignment
from worker.stream.dead_letters import dead_letter
from worker.stream.decode_ahead import DecodeAhead
from worker.stream.key_check import KeyCheck
from worker.stream.monitoring.status import Status
from worker.stream.sync.erasure import without_forgotten
from worker.stream.sync.model_sync import Refits
from worker.stream.trimming import alert_output

log = structlog.get_logger()


@dataclass
class Outbox:
    """The outputs and counts of the work since the last commit."""

    outputs: list[Output] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    causes: Counter[tuple[str, str]] = field(default_factory=Counter)
    rule_hits: Counter[tuple[str, str]] = field(default_factory=Counter)
    arrivals_s: list[float] = field(default_factory=list)
    """The timestamps of the records that raised the alerts."""
    openings: dict[int, Alert] = field(default_factory=dict)
    """By their index in `outputs`, the alerts that open a case which others may open too."""
    opened: float = field(default_factory=time.monotonic)

    def is_due(self, *, caught_up: bool, commit_s: float) -> bool:
        """Whether to commit now, given that the last commit took `commit_s`.

        Outputs go at once unless there is a backlog. Then they wait for 50 * commit_s, kept between
        0.1 and 0.5 s, so that commits take a small share of the time.
        """
        age_s = time.monotonic() - self.opened
        if not self.outputs:
            return age_s >= 0.5
        return caught_up or age_s >= min(max(0.1, 50 * commit_s), 0.5)


def with_arrivals(events: EventBatch, records: Records, labels: LabelBook) -> EventBatch:
    """Fill in `arrived` from the records' timestamps, if it can affect which labels count."""
    if not len(events) or not labels.any_sent_after(events.time.min()):
        return events
    return replace(events, arrived=records.timestamps_s(events.partition, events.offset))


@dataclass
class Processor:
    """Takes a batch through decoding and detection, into the outbox."""

    settings: Settings
    decode_ahead: DecodeAhead
    detector: Detector
    assignment: Assignment
    refits: Refits
    key_check: KeyCheck
    status: Status
    halt: SetupError | None = None
    """Why the worker must stop, once it has committed what came before."""

    def handle(self, records: Records, outbox: Outbox) -> None:
        replayed, new = self.assignment.unread(records)
        if replayed:
            self.replay(replayed)
        if new:
            self.score(new, outbox)

    def replay(self, records: Records) -> None:
        """Rebuild state from records whose outputs are already committed."""
        decoded, markers = self.decode_ahead.decoded(records), self.detector.labels.markers
        self._detect(without_forgotten(decoded, records, markers).events, records, None)
        self.assignment.advance(records.next_offsets())
        self.status.counts["replayed"] += len(records)

    def score(self, records: Records, outbox: Outbox) -> None:
        """Score new records, and put their alerts and dead letters in the outbox."""
        decoded = self.decode_ahead.decoded(records)
        if stop_at := self._follow_streaks(decoded):
            # The streak stays unread, so that it is scored once the settings are right.
            partition, offset = stop_at
            before = records.where((records.partition != partition) | (records.offset < offset))
            return self.score(before, outbox) if before else None
        decoded = without_forgotten(decoded, records, self.detector.labels.markers)
        self.key_check.observe(decoded.events)
        if flagged := self._detect(decoded.events, records, outbox):
            outbox.arrivals_s += records.arrivals_s(flagged)
        self.assignment.advance(records.next_offsets())
        outbox.outputs += [dead_letter(rejection, self.settings) for rejection in decoded.rejected]
        outbox.counts.update(
            records=len(records), rejected=len(decoded.rejected), skipped=decoded.skipped.total()
        )
        outbox.causes.update(("rejected", rejection.cause) for rejection in decoded.rejected)
        outbox.causes.update({("skipped", cause): n for cause, n in decoded.skipped.items()})
        return None

    def _detect(
        self, events: EventBatch, records: Records, outbox: Outbox | None
    ) -> set[tuple[int, int]]:
        """Run the detector, and return the partition and offset of each record with an alert.

        A replay has no outbox, and raises no alerts.
        """
        events, flagged = in_time_order(with_arrivals(events, records, self.detector.labels)), set()
        for piece in self.detector.pieces(events, punctual=False):
            with self.status.timing("detect"):
                result = self.detector.score(piece)
            if outbox is not None:
                with self.status.timing("alert"):
                    alerts = self._publish(result, outbox)
                    flagged |= {(it.source.partition, it.source.offset) for it in alerts}
            self.refits.update()
        self.detector.shared.advance(records.next_offsets())
        for event, fields in self.detector.take_notices():
            log.warning(event, **fields)
        return flagged

    def _publish(self, result: BatchResult, outbox: Outbox) -> list[Alert]:
        counts, kafka = outbox.counts, self.settings.kafka
        counts["scored" if result.model else "warm_up"] += len(result.events)
        counts["repeated"] += result.repeats
        counts["suppressed"] += int(np.count_nonzero(result.suppressed))
        self.status.feed.observe(result)
        if result.rule_set:
            outbox.rule_hits.update(self.status.rules.observe(result))
        alerts = build_alerts(result, self.settings, kafka.input_topic)
        has_peers = len(self.assignment.active) < self.detector.partition_count
        opens_attack = result.opens_case & (result.case != result.events.id) & has_peers
        for alert, is_contested in zip(alerts, opens_attack[result.flagged].tolist(), strict=True):
            if is_contested:
                outbox.openings[len(outbox.outputs)] = alert
            outbox.outputs.append(alert_output(alert, kafka.alerts_topic))
            counts["flagged"] += 1
            counts["cases"] += alert.opens_case
        return alerts

    def _follow_streaks(self, decoded: Decoded) -> tuple[int, int] | None:
        """Update every partition's streak of rejections.

        If one is too long, update none, set `halt`, and return its partition and first offset.
        """
        active, kafka, events = self.assignment.active, self.settings.kafka, decoded.events
        rejected: dict[int, list[Rejection]] = {n: [] for n in active if active[n].streak.length}
        for rejection in sorted(decoded.rejected, key=attrgetter("offset")):
            rejected.setdefault(rejection.partition, []).append(rejection)
        streaks = {}
        for number, rejections in rejected.items():
            good = events.offset[events.partition == number]
            streak, last = active[number].streak.after(
                good, rejections, kafka.max_rejections_in_a_row
            )
            if last is not None:
                self.halt = SetupError(streak.complaint(last, kafka.input_topic))
                return number, streak.first_offset
            streaks[number] = streak
        for number, streak in streaks.items():
            active[number].streak = streak
        return None
