"""What any release has stored, this one must open."""

import json
import zipfile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

from worker.detection.detector import Detector
from worker.detection.explain import explain, look_up
from worker.detection.partition import PartitionState
from worker.detection.state.training_sample import is_last_copy
from worker.detection.training.trainer import train
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.mapping.hashing import field_key
from worker.settings import Settings
from worker.store.codec import FORMAT
from worker.store.coordination import label_blobs
from worker.store.model_file import read_model
from worker.store.models import Models
from worker.store.snapshots import SavedPartitions
from worker.tools.explain import parse_alerts

SETTINGS = Settings(name="fixture", forest={"trees": 20})


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request):
    return Path(__file__).with_name("formats") / str(request.param)


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture
def stored(folder, own_redis):
    with zipfile.ZipFile(folder / "redis.zip") as archive:
        own_redis.mset({unquote(name): archive.read(name) for name in archive.namelist()})
    return own_redis


def nearly(*scores):
    """Another processor's logarithms may differ in the last digits."""
    return pytest.approx(scores, rel=1e-6)


def test_a_stored_model_keeps_its_name_its_pin_and_its_scores(stored, expected):
    models = Models(stored, SETTINGS)
    model = models.named()
    assert model.name == models.catalog().pinned == expected["model"]
    for event in expected["events"]:
        scores = explain(model, event["features"])[:2]
        assert scores == nearly(event["risk"], event["anomaly_score"])


def test_an_exported_model_with_a_ranker_reproduces_its_alerts(folder):
    model = read_model(folder / "ranked.fraud-model")
    for alert in parse_alerts((folder / "ranked.jsonl").read_text(), "ranked.jsonl"):
        assert model.name == alert.model
        assert explain(model, alert.features)[:2] == nearly(alert.risk, alert.anomaly_score)


def test_a_stored_partition_remembers_its_events_and_cards_and_goes_on(stored, expected):
    saved, detector = SavedPartitions(stored, SETTINGS), Detector(SETTINGS)
    snapshot = saved.load(0)
    assert snapshot.next_offset == expected["next_offset"]
    state = PartitionState.from_arrays(snapshot.arrays, SETTINGS, snapshot.partition_count)
    for event in expected["events"]:
        features = look_up(state, field_key("id", event["id"])).features
        assert features == pytest.approx(event["features"], rel=1e-6)

    detector.adopt(0, state)
    detector.use(Models(stored, SETTINGS).named())
    values = [json.dumps(expected["last"] | it).encode() for it in ({}, {"id": "a", "amount": 9e6})]
    decoder = Decoder(SETTINGS.input, CardNames(SETTINGS.input, may_number=False))
    result = detector.score(decoder.decode(values, np.zeros(2, int), np.arange(2), ()).events)
    assert (result.repeats, result.flagged.tolist()) == (1, [True])
    assert result.rows[0, result.columns.index("amount_vs_card")] > 1000
    assert train(saved.training_data([0]), detector.model, SETTINGS).model


def test_a_stored_partitions_labelled_event_is_in_its_training_sample(stored):
    saved = SavedPartitions(stored, SETTINGS)
    state = PartitionState.from_arrays(saved.load(0).arrays, SETTINGS, 1)
    for rows in (state.sample.view(0).rows, saved.training_data([0])[0].sample.rows):
        meta = rows.meta[is_last_copy(rows.meta)]
        assert len(meta) > 1100
        assert meta["id"][meta["fraud"]].tolist() == [field_key("id", "tx_1100")]


def test_stored_labels_are_known_again(stored):
    blobs, detector = label_blobs(stored, SETTINGS), Detector(SETTINGS)
    detector.merge_labels(blobs.read(blobs.manifest().entries[0]))
    assert detector.labels.confirms(np.array([field_key("id", "tx_1100")], np.uint64)).all()
