"""Every row of the table of input fields reaches batches, rules, alerts and `check`."""

import dataclasses

import polars as pl
import pytest

from tests.events.decoding import CARD_NUMBER, SECRET, decode, read
from worker.arrays import Floats, Keys
from worker.backtest.sources.chunk import Chunk, from_frame, to_frame
from worker.check.proposal import propose
from worker.detection.alerting.alerts import build_alerts
from worker.detection.detector import Detector
from worker.detection.features.catalog import BY_NAME
from worker.events.batch import EventBatch
from worker.settings import Settings
from worker.settings.fields import FIELDS, KEYED_FIELDS, FieldPaths, Kind

NOT_FROM_ONE_FIELD = {"remote", "quiet", "features", "feature_names"}
NOT_FROM_ONE_FIELD |= {"partition", "offset", "text_row", "text", "arrived"}
NOT_FROM_ONE_FIELD |= {"entities", "entity_names", "codes", "code_names", "detail_names"}
# Two values of each kind, in the form that alerts show.
VALUES = {
    Kind.NAME: ("first", "second"),
    Kind.CODE: ("0741", "0742"),
    Kind.TIME: ("2026-03-09T12:00:00Z", "2026-03-09T13:00:00Z"),
    Kind.MONEY: (12.5, 30.25),
    Kind.NUMBER: (1.5, 2.5),
    Kind.YES_NO: (True, False),
}
FIRST, SECOND = ({name: VALUES[it.kind][at] for name, it in FIELDS.items()} for at in (0, 1))
ELSEWHERE = {name: f"their_{name}" for name in FIELDS}
MOVED = [{ELSEWHERE[name]: value for name, value in it.items()} for it in (FIRST, SECOND)]


def flagged_by(when, events):
    """The `event` objects of the alerts that one rule raises."""
    settings = Settings(alerts={"rules": [{"name": "test", "when": when}]})
    detector = Detector(settings)
    detector.adopt(0)
    results = map(detector.score, detector.pieces(events))
    return [alert.event for it in results for alert in build_alerts(it, settings, "payments")]


def test_a_batch_has_one_column_of_the_right_type_for_each_field():
    columns = {it.name: it.type for it in dataclasses.fields(EventBatch)}
    own = {name: type_ for name, type_ in columns.items() if name not in NOT_FROM_ONE_FIELD}
    assert own == {name: Keys if name in KEYED_FIELDS else Floats for name in FIELDS}


def test_each_row_names_the_setting_that_it_stands_at():
    defaults = [(name, it.default) for name, it in FieldPaths.model_fields.items() if it.default]
    assert defaults == [(name, name) for name in FIELDS]


def test_no_field_hides_a_feature_from_rules():
    assert FIELDS.keys() & BY_NAME.keys() <= {"amount"}


@pytest.mark.parametrize("field", [name for name in FIELDS if name != "time"])
def test_a_field_goes_from_a_record_through_a_rule_to_the_alert(field):
    events = decode(*MOVED, **ELSEWHERE).events
    (event,) = flagged_by({field: SECOND[field]}, events)
    assert list(event.items()) == list(SECOND.items())


@pytest.mark.parametrize("form", ["csv", "parquet", "ndjson"])
def test_every_field_goes_from_a_file_through_a_sort_on_disk_to_the_alert(tmp_path, form):
    path = tmp_path / f"events.{form}"
    getattr(pl.DataFrame(MOVED), f"write_{form}")(path)
    (chunk,) = read(path, **ELSEWHERE)
    stored = to_frame(Chunk(chunk.events, chunk.labels, chunk.events.time))
    assert flagged_by({"id": "second"}, from_frame(stored).events) == [SECOND]


@pytest.mark.parametrize("field", FIELDS)
def test_no_field_carries_a_card_number_to_an_alert(field):
    decoded = decode(FIRST, SECOND | {field: CARD_NUMBER}, card_secret=SECRET)
    events = flagged_by({"amount": {"above": 0}}, decoded.events)
    assert len(events) + len(decoded.rejected) == 2
    assert CARD_NUMBER not in str([events, decoded.rejected])


def test_check_proposes_every_field_by_its_own_name():
    records = [{name.upper(): value for name, value in it.items()} for it in (FIRST, SECOND)]
    assert propose(records, "topic").settings == {name: name.upper() for name in FIELDS}
