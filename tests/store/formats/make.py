"""Write the current format's fixture: `python -m tests.store.formats.make`.

It is every key that a small deployment leaves in Redis, with what a release must make of them.
A released format's folder is never written again. Until its release, this replaces it.
"""

import json
import shutil
import zipfile
from pathlib import Path
from urllib.parse import quote

import msgspec
import numpy as np
from redis import Redis

from tests.detection.traffic import play
from tests.detection.training.test_ranker_training import VERDICTS, with_fraud
from tests.servers import RedisServer
from tests.store.test_formats import SETTINGS
from tests.stream.traffic import detector_after, traffic
from worker.detection.explain import explain, look_up
from worker.detection.state.labels import Label
from worker.events.mapping.hashing import field_key
from worker.store.blobs import Manifest
from worker.store.codec import FORMAT
from worker.store.coordination import label_blobs
from worker.store.model_file import write_model
from worker.store.models import Models
from worker.store.snapshots import SavedPartitions, Snapshot

_EVENTS = 1200


def store(redis, detector):
    snapshot = Snapshot(detector.snapshot(0), _EVENTS, "topic-id", 1)
    SavedPartitions(redis, SETTINGS).save(0, snapshot, detector.training_data(0))
    Models(redis, SETTINGS).publish(detector.model)
    Models(redis, SETTINGS).pin()
    label_blobs(redis, SETTINGS).add(detector.labels.to_arrays(), {}, lambda _, it: Manifest((it,)))


def expectations(detector, records):
    state, events = detector.partitions[0], []
    for number in np.linspace(_EVENTS - 150, _EVENTS - 1, 5, dtype=int).tolist():
        features = look_up(state, field_key("id", f"tx_{number}")).features
        risk, score, _ = explain(detector.model, features)
        events.append(
            {"id": f"tx_{number}", "risk": risk, "anomaly_score": score, "features": features}
        )
    last = json.loads(records[-1][1])
    return {"model": detector.model.name, "next_offset": _EVENTS, "last": last, "events": events}


def export_ranker(folder):
    """A model that has learned from verdicts, and alerts that it raised."""
    played = play(with_fraud(), feedback=VERDICTS, alerts={"rate": 0.005}, forest={"trees": 20})
    alerts = list(played.alerts.values())[-20:]
    model = played.models[alerts[-1].model]
    assert model.ranker is not None
    write_model(model, folder / "ranked.fraud-model")
    own = [alert for alert in alerts if alert.model == model.name][-5:]
    (folder / "ranked.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(own))


def make(folder):
    records = traffic(_EVENTS, cards=40, attacks=0)
    detector = detector_after(records, SETTINGS)
    detector.add_labels(
        [Label(field_key("id", "tx_1100"), True, True, detector.partitions[0].time)]
    )
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    export_ranker(folder)
    (folder / "expected.json").write_text(json.dumps(expectations(detector, records), indent=1))
    with RedisServer() as server, zipfile.ZipFile(folder / "redis.zip", "x") as archive:
        store(redis := Redis.from_url(server.url), detector)
        for key in sorted(redis.keys()):
            archive.writestr(quote(key), redis.get(key), zipfile.ZIP_LZMA)


if __name__ == "__main__":
    make(Path(__file__).with_name(str(FORMAT)))
