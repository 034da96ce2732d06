"""Stored records come to today's types by field name, or are refused and left alone."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.test_codec import in_format
from tests.stream.traffic import detector_after, traffic
from worker.arrays import nest
from worker.detection.features.catalog import NAMES
from worker.detection.features.matrix import Rows
from worker.detection.key_spread import empty_sightings
from worker.detection.scoring.model import Model
from worker.store import migrations
from worker.store.codec import FORMAT, Incompatible, decode, encode
from worker.store.migrations import LAYOUTS, migrate, read_arrays
from worker.store.model_file import read_model
from worker.store.snapshots import SavedPartitions, Snapshot

RELEASED_MODEL = Path(__file__).with_name("formats") / "1" / "ranked.fraud-model"
PLACES = [(kind, name) for kind, layout in LAYOUTS.items() for name in layout]


@pytest.fixture(scope="module")
def detector():
    return detector_after(traffic(1200, cards=40))


@pytest.fixture(scope="module")
def values(detector):
    return {
        "snapshot": detector.snapshot(0),
        "training data": detector.training_data(0).to_arrays(),
        "block of a training sample": nest(
            sample=detector.training_data(0).sample.rows.to_arrays()
        ),
        "model": detector.model.to_arrays(),
        "label book": detector.labels.to_arrays(),
        "keying check": {"seen": empty_sightings(1)[0]},
    }


def retyped(records, names, **types):
    """The records with just these fields, in this order, and some of them of other types."""
    fields = [(name, types.get(name) or records.dtype[name]) for name in names]
    result = np.zeros(records.shape, fields)
    for name in set(names) - set(types):
        result[name] = records[name]
    return result


def same(ours, theirs):
    fields = ours.dtype.names
    return ours.dtype == theirs.dtype and all(
        ours[name].tobytes() == theirs[name].tobytes() for name in fields
    )


@pytest.mark.parametrize("kind", LAYOUTS)
def test_every_array_of_records_that_is_stored_has_its_layout_and_is_not_copied(values, kind):
    arrays = values[kind]
    assert {name: it.dtype for name, it in arrays.items() if it.dtype.names} == LAYOUTS[kind]
    for name, array in migrate(FORMAT, arrays).items():
        assert array.size == 0 or np.shares_memory(array, arrays[name])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(PLACES), st.data())
def test_fields_are_found_by_name_in_any_order(values, place, data):
    kind, name = place
    records = values[kind][name]
    shuffled = retyped(records, data.draw(st.permutations(records.dtype.names)))
    assert same(read_arrays(encode(values[kind] | {name: shuffled}))[name], records)


@pytest.mark.parametrize(("kind", "name"), PLACES)
def test_an_undeclared_difference_is_refused_by_name(values, kind, name):
    records = values[kind][name]
    first, *others = fields = records.dtype.names
    for changed, cause in [
        (retyped(records, others), f"lacks the field {first}"),
        (retyped(records, [*fields, "novel"], novel="f8"), "has an unknown field novel"),
        (retyped(records, fields, **{first: "S8"}), f"has another type in the field {first}"),
    ]:
        with pytest.raises(Incompatible, match=f"stored {kind} of format.*{name} {cause}"):
            migrate(FORMAT, values[kind] | {name: changed})


def test_a_snapshot_that_lacks_a_table_is_refused(values):
    arrays = {name: it for name, it in values["snapshot"].items() if name != "cases"}
    with pytest.raises(Incompatible, match="it lacks cases"):
        migrate(FORMAT, arrays)


def test_declared_fields_are_filled_in_or_dropped(values, monkeypatch):
    cards = values["snapshot"]["profiles.cards"]
    kept = [name for name in cards.dtype.names if name not in ("lat", "last_time")]
    old = retyped(cards, [*kept, "gone"], gone="u2")
    added = {"lat": 7.0, "last_time": lambda records: records["touched"]}
    monkeypatch.setitem(migrations.ADDED_FIELDS, cards.dtype, added)
    monkeypatch.setitem(migrations.REMOVED_FIELDS, cards.dtype, ["gone"])
    expected = cards.copy()
    expected["lat"], expected["last_time"] = 7.0, cards["touched"]
    migrated = migrate(FORMAT, values["snapshot"] | {"profiles.cards": old})
    assert same(migrated["profiles.cards"], expected)


def test_a_refused_snapshot_is_not_passed_over_as_damaged(redis, settings, detector):
    saved = SavedPartitions(redis, settings)
    saved.save(0, Snapshot(detector.snapshot(0), 1, "", 1), detector.training_data(0))
    arrays = detector.snapshot(0)
    arrays["recent.notes"] = retyped(arrays["recent.notes"], ["id", "card"])
    saved.save(0, Snapshot(arrays, 2, "", 1), detector.training_data(0))
    with pytest.raises(Incompatible, match=r"recent\.notes lacks the field"):
        saved.load(0)


def test_a_model_keeps_its_name_when_its_records_gain_a_field(monkeypatch):
    name, usual = read_model(RELEASED_MODEL).name, LAYOUTS["model"]["currencies"]
    wider = np.dtype([*((field, usual[field]) for field in usual.names), ("novel", "f8")])
    defaults = migrations.ADDED_FIELDS.get(usual, {}) | {"novel": 1.0}
    monkeypatch.setitem(LAYOUTS["model"], "currencies", wider)
    monkeypatch.setitem(migrations.ADDED_FIELDS, wider, defaults)
    migrated = read_model(RELEASED_MODEL)
    assert migrated.currencies["novel"].tolist() == [1.0]
    assert Model.from_arrays(read_arrays(encode(migrated.to_arrays()))).name == name


def test_a_users_feature_is_not_taken_for_a_new_built_in_one_of_its_name(values, monkeypatch):
    arrays, new = values["training data"], NAMES[0]
    count = len(arrays["reservoir.notes"])
    older = arrays | {
        "reservoir.derived": arrays["reservoir.derived"][:, 1:],
        "reservoir.given": np.full((count, 2), 5.0),
        "reservoir.names": np.array([*NAMES[1:], "amount", new]),
    }
    parts = {name.removeprefix("reservoir."): it for name, it in migrate(FORMAT, older).items()}
    built_in, own = Rows.from_arrays(parts).matrix((new, f"features.{new}")).T
    assert np.isnan(built_in).all()
    assert (own == 5).all()

    monkeypatch.setitem(migrations.ADDED_FEATURES, 2, [new])
    assert f"features.{new}" in read_model(RELEASED_MODEL).ranker.booster.names


def test_every_feature_since_the_first_release_is_declared():
    released = decode(RELEASED_MODEL.read_bytes())[1]["ranker.names"].tolist()
    declared = {name for names in migrations.ADDED_FEATURES.values() for name in names}
    unlearned = {name for name in NAMES if name.endswith("_usual")}
    assert set(NAMES) - set(released) - unlearned <= declared


@pytest.mark.parametrize("number", [0, FORMAT + 1])
def test_an_unknown_format_is_refused(values, number):
    with pytest.raises(Incompatible, match=f"format {number}"):
        read_arrays(in_format(number, encode(values["label book"])))
