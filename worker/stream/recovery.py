"""Where a partition that has just arrived goes on from, and with what state."""

from dataclasses import dataclass
from typing import NamedTuple

import structlog

from worker.detection.partition import PartitionState
from worker.errors import SetupError
from worker.settings import Settings
from worker.store.partitions import SavedPartitions, Snapshot
from worker.stream.rejections import Streak
from worker.stream.topic import Extent, Identity, InputTopic

log = structlog.get_logger()


class Plan(NamedTuple):
    replay_from: int
    emit_from: int
    """Records below this only rebuild state: their outputs are already committed."""
    keeps_snapshot: bool


@dataclass(frozen=True)
class Recovery:
    plan: Plan
    state: PartitionState | None
    identity: Identity
    extent: Extent

    @property
    def streak(self) -> Streak:
        return Streak.from_metadata(self.extent.metadata)


def recover(
    partition: int, topic: InputTopic, saved: SavedPartitions, settings: Settings, *, new: bool
) -> Recovery:
    """Blocks on both servers. `new` says that the partition was added while we ran."""
    # In this order, a save by the previous owner can't put the snapshot ahead of the offset.
    snapshot = saved.load(partition)
    extent, identity = topic.extent(partition), topic.identity()
    _require_consistent(
        f"{settings.kafka.input_topic} partition {partition}", snapshot, extent, identity
    )
    if extent.committed is not None:
        resume_at = extent.committed
    elif snapshot is not None:
        resume_at = snapshot.next_offset
    else:
        resume_at = extent.first if new else topic.start(partition, extent)
    saved_at = snapshot.next_offset if snapshot else None
    has_past = snapshot is not None or extent.committed is not None
    plan = make_plan(saved_at, resume_at, extent.first, settings.kafka.max_replay * has_past)
    if has_past:
        _report(partition, plan, snapshot, resume_at, extent, identity)
    if snapshot is None or not plan.keeps_snapshot:
        return Recovery(plan, None, identity, extent)
    state = PartitionState.from_arrays(snapshot.arrays, settings, identity.partition_count)
    return Recovery(plan, state, identity, extent)


def make_plan(snapshot_at: int | None, resume_at: int, first: int, max_replay: int) -> Plan:
    """Replay from the snapshot. Without one in reach, rebuild from as far back as is allowed."""
    emit_from = max(resume_at, first)
    if snapshot_at is not None and emit_from - max(snapshot_at, first) <= max_replay:
        return Plan(max(snapshot_at, first), emit_from, keeps_snapshot=True)
    return Plan(max(first, emit_from - max_replay), emit_from, keeps_snapshot=False)


def _require_consistent(
    place: str, snapshot: Snapshot | None, extent: Extent, identity: Identity
) -> None:
    reset = "stop all workers and run `fraud-worker reset` to rebuild history from the topic"
    if snapshot and "" != snapshot.topic_id != identity.topic_id != "":
        raise SetupError(f"The snapshot of {place} is from a topic since recreated: {reset}.")
    reached = extent.end if extent.committed is None else extent.committed
    if snapshot and snapshot.next_offset > reached:
        raise SetupError(
            f"The snapshot of {place} is at offset {snapshot.next_offset}, ahead of Kafka's "
            f"{reached}. If the offsets were moved back on purpose, {reset}."
        )
    if reached > extent.end:
        raise SetupError(
            f"The committed offset of {place} is {reached}, past its end at {extent.end}: "
            f"move it back with kafka-consumer-groups --reset-offsets, then {reset}."
        )


def _report(
    partition: int,
    plan: Plan,
    snapshot: Snapshot | None,
    resume_at: int,
    extent: Extent,
    identity: Identity,
) -> None:
    say = log.bind(partition=partition)
    if resume_at < extent.first:
        say.error("records_aged_out", first_offset=resume_at, never_scored=extent.first - resume_at)
    known_to = snapshot.next_offset if snapshot and plan.keeps_snapshot else 0
    if known_to < plan.replay_from:
        cause = "retention" if plan.replay_from == extent.first else "kafka.max_replay"
        say.error("history_incomplete", lacks_from=known_to, to=plan.replay_from, cause=cause)
    if snapshot is None:
        say.warning("snapshot_missing", to_replay=plan.emit_from - plan.replay_from)
    elif snapshot.partition_count != identity.partition_count:
        announce_growth(snapshot.partition_count, identity.partition_count)


def announce_growth(before: int, now: int) -> None:
    effect = "cards that moved start a new history"
    log.warning("partition_count_changed", before=before, now=now, effect=effect)
