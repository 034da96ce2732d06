"""Records in, outputs waiting in an outbox."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import structlog

from worker.detection.alerts import Alert, build_alerts
from worker.detection.assessment import Assessment
from worker.detection.detector import Detector
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.decoder import Decoded, Rejection
from worker.settings import Settings
from worker.stream.arrivals import with_arrivals
from worker.stream.holdings import Holdings
from worker.stream.intake import Intake
from worker.stream.outbox import Outbox
from worker.stream.records import Records
from worker.stream.refits import Refits
from worker.stream.rejections import dead_letter
from worker.stream.spread import SpreadCheck
from worker.stream.status import Status
from worker.stream.trimming import alert_output

log = structlog.get_logger()


@dataclass
class Scoring:
    settings: Settings
    intake: Intake
    detector: Detector
    holdings: Holdings
    refits: Refits
    spread: SpreadCheck
    status: Status
    halt: SetupError | None = None
    """Why the worker must stop, once it has committed what came before."""

    def handle(self, records: Records, outbox: Outbox) -> None:
        replayed, new = self.holdings.unread(records)
        if replayed:
            self.replay(replayed)
        if new:
            self.score(new, outbox)

    def replay(self, records: Records) -> None:
        """Rebuild state from records whose outputs are already committed."""
        self._detect(self.intake.decoded(records).events, records, None)
        self.holdings.advance(records.next_offsets())
        self.status.counts["replayed"] += len(records)

    def score(self, records: Records, outbox: Outbox) -> None:
        decoded = self.intake.decoded(records)
        if stop_at := self._follow_streaks(decoded):
            # The streak stays unread, so that it is scored once the settings are right.
            partition, offset = stop_at
            before = records.where((records.partition != partition) | (records.offset < offset))
            return self.score(before, outbox) if before else None
        self.spread.observe(decoded.events)
        if flagged := self._detect(decoded.events, records, outbox):
            outbox.arrivals_s += records.arrivals_s(flagged)
        self.holdings.advance(records.next_offsets())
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
        """Gives the partition and offset of each record that raised an alert."""
        events, flagged = with_arrivals(events, records, self.detector.labels), set()
        for piece in self.detector.pieces(events, punctual=False):
            with self.status.timing("detect"):
                assessment = self.detector.assess(piece)
            if outbox is not None:
                with self.status.timing("alert"):
                    alerts = self._publish(assessment, outbox)
                    flagged |= {(it.source.partition, it.source.offset) for it in alerts}
            self.refits.tend()
        for event, fields in self.detector.take_notices():
            log.warning(event, **fields)
        return flagged

    def _publish(self, assessment: Assessment, outbox: Outbox) -> list[Alert]:
        counts, kafka = outbox.counts, self.settings.kafka
        counts["scored" if assessment.model else "warm_up"] += len(assessment.events)
        counts["repeated"] += assessment.repeats
        counts["suppressed"] += int(np.count_nonzero(assessment.suppressed))
        alerts = build_alerts(assessment, self.settings, kafka.input_topic)
        for alert in alerts:
            outbox.outputs.append(alert_output(alert, kafka.alerts_topic))
            counts["flagged"] += 1
            counts["cases"] += alert.opens_case
        return alerts

    def _follow_streaks(self, decoded: Decoded) -> tuple[int, int] | None:
        """Update every partition's streak, or none and give where one that is too long began."""
        active, kafka, events = self.holdings.active, self.settings.kafka, decoded.events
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
