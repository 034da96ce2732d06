"""Restore a newly assigned partition: load its snapshot, and choose the offset to read from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import structlog

from worker.detection.partition import PartitionState
from worker.errors import SetupError
from worker.settings import Settings
from worker.store.snapshots import SavedPartitions, Snapshot
from worker.stream.dead_letters import Streak
from worker.stream.input_topic import Extent, Identity, InputTopic, Position

log = structlog.get_logger()

_RESET = "stop all workers and run `fraud-worker reset` to rebuild history from the topic"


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
    start: Position
    """Where reading begins, which is `plan.replay_from`."""
    truncated: bool
    """The log has lost records that were scored."""

    @property
    def streak(self) -> Streak:
        return Streak.from_metadata(self.extent.metadata)


def recover(
    partition: int, topic: InputTopic, saved: SavedPartitions, settings: Settings, *, new: bool
) -> Recovery:
    """Load a partition's state and plan its replay. It blocks on both Kafka and Redis.

    `new` says that the partition was added while we ran.
    """
    # In this order, a save by the previous owner can't put the snapshot ahead of the offset.
    snapshot = saved.load(partition)
    extent, identity = topic.extent(partition), topic.identity()
    place = f"{settings.kafka.input_topic} partition {partition}"
    _require_same_topic(place, snapshot, identity)
    snapshot, surviving, truncated = _follow_truncation(partition, topic, snapshot, extent)
    _require_consistent(place, snapshot, surviving)
    if surviving.committed is not None:
        resume_at = surviving.committed
    elif snapshot is not None:
        resume_at = snapshot.next_offset
    else:
        resume_at = extent.first if new else topic.start(partition, extent)
    saved_at = snapshot.next_offset if snapshot else None
    has_past = snapshot is not None or extent.committed is not None
    plan = make_plan(saved_at, resume_at, extent.first, settings.kafka.max_replay * has_past)
    if has_past:
        _report(partition, plan, snapshot, resume_at, extent, identity)
    state, epochs = None, {surviving.committed: surviving.committed_epoch}
    if snapshot is not None and plan.keeps_snapshot:
        state = PartitionState.from_arrays(snapshot.arrays, settings, identity.partition_count)
        epochs.setdefault(snapshot.next_offset, snapshot.leader_epoch)
    start = Position(plan.replay_from, epochs.get(plan.replay_from))
    return Recovery(plan, state, identity, extent, start, truncated)


def _follow_truncation(
    partition: int, topic: InputTopic, snapshot: Snapshot | None, extent: Extent
) -> tuple[Snapshot | None, Extent, bool]:
    """Move the snapshot and the committed offset back to the last record that the log still has.

    The snapshot keeps its state, since the events that the log has lost did happen.
    """
    was = now = Position(extent.committed or 0, extent.committed_epoch)
    if extent.committed is not None:
        now = topic.verify(partition, was, extent)
        extent = extent._replace(committed=now.offset, committed_epoch=now.epoch)
    if snapshot is not None:
        saved = Position(snapshot.next_offset, snapshot.leader_epoch)
        left = now if saved == was else topic.verify(partition, saved, extent)
        if now.offset < min(was.offset, left.offset):  # A snapshot may have no epoch to tell by.
            left = now
        if extent.committed is None:
            was, now = saved, left
        snapshot = replace(snapshot, next_offset=left.offset, leader_epoch=left.epoch)
    if truncated := now.offset < was.offset:
        effect = "the records now at these offsets are scored"
        fields = {"first_offset": now.offset, "lost": was.offset - now.offset, "effect": effect}
        log.error("log_truncated", partition=partition, **fields)
    return snapshot, extent, truncated


def make_plan(snapshot_at: int | None, resume_at: int, first: int, max_replay: int) -> Plan:
    """Plan a replay from the snapshot, or from `max_replay` records back if that is nearer."""
    emit_from = max(resume_at, first)
    if snapshot_at is not None and emit_from - max(snapshot_at, first) <= max_replay:
        return Plan(max(snapshot_at, first), emit_from, keeps_snapshot=True)
    return Plan(max(first, emit_from - max_replay), emit_from, keeps_snapshot=False)


def _require_same_topic(place: str, snapshot: Snapshot | None, identity: Identity) -> None:
    if snapshot and "" != snapshot.topic_id != identity.topic_id != "":
        raise SetupError(f"The snapshot of {place} is from a topic since recreated: {_RESET}.")


def _require_consistent(place: str, snapshot: Snapshot | None, extent: Extent) -> None:
    reached = extent.end if extent.committed is None else extent.committed
    if snapshot and snapshot.next_offset > reached:
        raise SetupError(
            f"The snapshot of {place} is at offset {snapshot.next_offset}, ahead of Kafka's "
            f"{reached}. If the offsets were moved back on purpose, {_RESET}."
        )
    if reached > extent.end:
        raise SetupError(
            f"The committed offset of {place} is {reached}, past its end at {extent.end}: "
            f"move it back with kafka-consumer-groups --reset-offsets, then {_RESET}."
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
