"""Restore a newly assigned partition: load its snapshot, and choose the offset to read from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import structlog

from worker.detection.partition import PartitionState
from worker.errors import SetupError
from worker.settings import Settings
from worker.store.snapshots import SavedPartitions, Snapshot
from worker.stream.dead_letters import Streak
from worker.stream.input_topic import Identity, InputTopic, PartitionOffsets, Position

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
    offsets: PartitionOffsets
    start: Position
    """Where reading begins, which is `plan.replay_from`."""
    truncated: bool
    """The log has lost records that were scored."""
    is_from_fewer_partitions: bool

    @property
    def streak(self) -> Streak:
        return Streak.from_metadata(self.offsets.metadata)


def recover(
    partition: int, topic: InputTopic, saved: SavedPartitions, settings: Settings, *, new: bool
) -> Recovery:
    """Load a partition's state and plan its replay. It blocks on both Kafka and Redis.

    `new` says that the partition was added while we ran.
    """
    # Load the snapshot before reading the offset. Otherwise the previous owner could commit and
    # save in between, and the snapshot would be ahead of our offset.
    snapshot = saved.load(partition)
    identity, offsets = topic.recent_identity(partition), topic.offsets(partition)
    place = f"{settings.kafka.input_topic} partition {partition}"
    _require_same_topic(place, snapshot, identity)
    snapshot, surviving, truncated = _follow_truncation(partition, topic, snapshot, offsets)
    _require_consistent(place, snapshot, surviving)
    if surviving.committed is not None:
        resume_at = surviving.committed
    elif snapshot is not None:
        resume_at = snapshot.next_offset
    else:
        resume_at = offsets.first if new else topic.start(partition, offsets)
    saved_at = snapshot.next_offset if snapshot else None
    has_past = snapshot is not None or offsets.committed is not None
    plan = make_plan(saved_at, resume_at, offsets.first, settings.kafka.max_replay * has_past)
    if has_past:
        _report(partition, plan, snapshot, resume_at, offsets, identity)
    state, epochs = None, {surviving.committed: surviving.committed_epoch}
    if snapshot is not None and plan.keeps_snapshot:
        state = PartitionState.from_arrays(snapshot.arrays, settings, identity.partition_count)
        epochs.setdefault(snapshot.next_offset, snapshot.leader_epoch)
    start = Position(plan.replay_from, epochs.get(plan.replay_from))
    has_grown = snapshot is not None and snapshot.partition_count != identity.partition_count
    return Recovery(plan, state, identity, offsets, start, truncated, has_grown)


def _follow_truncation(
    partition: int, topic: InputTopic, snapshot: Snapshot | None, offsets: PartitionOffsets
) -> tuple[Snapshot | None, PartitionOffsets, bool]:
    """Move the snapshot and the committed offset back to the last record that the log still has.

    The snapshot keeps its state, since the events that the log has lost did happen.
    """
    was = now = Position(offsets.committed or 0, offsets.committed_epoch)
    if offsets.committed is not None:
        now = topic.verify(partition, was, offsets)
        offsets = offsets._replace(committed=now.offset, committed_epoch=now.epoch)
    if snapshot is not None:
        saved = Position(snapshot.next_offset, snapshot.leader_epoch)
        left = now if saved == was else topic.verify(partition, saved, offsets)
        # A snapshot without a leader epoch can't show a truncation, so it follows the offset back.
        if now.offset < min(was.offset, left.offset):
            left = now
        if offsets.committed is None:
            was, now = saved, left
        snapshot = replace(snapshot, next_offset=left.offset, leader_epoch=left.epoch)
    if truncated := now.offset < was.offset:
        effect = "the records now at these offsets are scored"
        fields = {"first_offset": now.offset, "lost": was.offset - now.offset, "effect": effect}
        log.error("log_truncated", partition=partition, **fields)
    return snapshot, offsets, truncated


def make_plan(snapshot_at: int | None, resume_at: int, first: int, max_replay: int) -> Plan:
    """Plan a replay from the snapshot, or from `max_replay` records back if that is nearer."""
    emit_from = max(resume_at, first)
    if snapshot_at is not None and emit_from - max(snapshot_at, first) <= max_replay:
        return Plan(max(snapshot_at, first), emit_from, keeps_snapshot=True)
    return Plan(max(first, emit_from - max_replay), emit_from, keeps_snapshot=False)


def _require_same_topic(place: str, snapshot: Snapshot | None, identity: Identity) -> None:
    if snapshot and "" != snapshot.topic_id != identity.topic_id != "":
        raise SetupError(f"The snapshot of {place} is from a topic since recreated: {_RESET}.")


def _require_consistent(place: str, snapshot: Snapshot | None, offsets: PartitionOffsets) -> None:
    reached = offsets.end if offsets.committed is None else offsets.committed
    if snapshot and snapshot.next_offset > reached:
        raise SetupError(
            f"The snapshot of {place} is at offset {snapshot.next_offset}, ahead of Kafka's "
            f"{reached}. If the offsets were moved back on purpose, {_RESET}."
        )
    if reached > offsets.end:
        raise SetupError(
            f"The committed offset of {place} is {reached}, past its end at {offsets.end}: "
            f"move it back with kafka-consumer-groups --reset-offsets, then {_RESET}."
        )


def _report(
    partition: int,
    plan: Plan,
    snapshot: Snapshot | None,
    resume_at: int,
    offsets: PartitionOffsets,
    identity: Identity,
) -> None:
    say = log.bind(partition=partition)
    if resume_at < offsets.first:
        say.error(
            "records_aged_out", first_offset=resume_at, never_scored=offsets.first - resume_at
        )
    known_to = snapshot.next_offset if snapshot and plan.keeps_snapshot else 0
    if known_to < plan.replay_from:
        cause = "retention" if plan.replay_from == offsets.first else "kafka.max_replay"
        say.error("history_incomplete", lacks_from=known_to, to=plan.replay_from, cause=cause)
    if snapshot is None:
        say.warning("snapshot_missing", to_replay=plan.emit_from - plan.replay_from)
    elif snapshot.partition_count != identity.partition_count:
        announce_growth(snapshot.partition_count, identity.partition_count)


def announce_growth(before: int, now: int) -> None:
    effect = "cards that move take their history along"
    log.warning("partition_count_changed", before=before, now=now, effect=effect)
