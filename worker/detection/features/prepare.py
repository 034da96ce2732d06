"""Gather what a batch's features need from its partitions and from the shared history."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worker.arrays import Ints, Keys, Records
from worker.detection.clock import Clock, Readings
from worker.detection.features.declared import Declared
from worker.detection.features.kernel_input import Columns, Outputs
from worker.detection.features.matrix import Rows, custom_names
from worker.detection.features.observe import Workspace
from worker.detection.features.profiles import Profiles, profile_keys, salted
from worker.detection.shared.history import NO_USUALS, SharedHistory
from worker.detection.shared.observations import CURRENCY
from worker.events.batch import EventBatch


class Prepared(NamedTuple):
    rows: Rows
    """Blank until `observe` has had the workspace."""
    work: Workspace
    keys: Keys
    """The batch's `profile_keys`."""


def prepare(
    batch: EventBatch,
    parts: Sequence[tuple[Clock, Profiles, Ints]],
    history: SharedHistory,
    usuals: Records | None,
) -> Prepared:
    """Advance the clocks, and find each event's records.

    `parts` has an entry for each partition, with the places of its events in the batch.
    """
    declared = Declared(batch.entity_names, batch.code_names)
    fields = {field: salted(batch.keys(field), field) for field in declared.fields}
    entities = dict(list(fields.items())[: len(declared.entities)])
    step, over_limit = history.begin(batch, list(entities.values()))
    keys = profile_keys(batch.card, batch.currency, entities)
    if over_limit.any():
        keys[1, step.line.keys[CURRENCY, step.places] != batch.currency] = 0
    readings, addresses = (
        np.empty((len(Readings._fields), len(batch))),
        np.empty(keys.shape, np.int64),
    )
    for clock, profiles, places in parts:
        readings[:, places] = now = clock.advance(batch.time[places])
        addresses[:, places] = profiles.locate(keys.take(places, axis=1), now.elapsed)
    rows = Rows.blank(len(batch), custom_names(batch.feature_names, declared))
    declared_keys = np.array(list(fields.values()), np.uint64).reshape(len(fields), len(batch))
    dates_only = history.bare_dates.among(batch.time)
    events = Columns.of(batch, Readings(*readings), dates_only, over_limit, declared_keys)
    out = Outputs(rows.built_in, rows.custom, 1 + len(batch.feature_names))
    usuals = NO_USUALS if usuals is None else usuals
    return Prepared(rows, Workspace(events, rows.meta, out, step, usuals, addresses), keys)
