"""A deployment that the first release stored goes on under this one."""

import json
import zipfile
from pathlib import Path
from urllib.parse import unquote

import msgspec
import numpy as np

from tests.store.test_codec import in_format
from tests.stream.traffic import FLAG_ALL, traffic
from worker.events.mapping.hashing import field_key
from worker.store.codec import FORMAT, decode, seal, unseal
from worker.store.snapshots import SavedPartitions

RELEASED = Path(__file__).parents[1] / "store" / "formats" / "1"


def edit_manifest(values, key, edit):
    """Change a manifest, and leave it in format 1."""
    manifest = json.loads(bytes(unseal(values[key])[1]))
    edit(manifest)
    values[key] = in_format(1, b"".join(seal(msgspec.json.encode(manifest))))


def released_state(ranked):
    """The first release's keys, for any topic, with its exported ranker as the pinned model."""
    with zipfile.ZipFile(RELEASED / "redis.zip") as archive:
        values = {unquote(name): archive.read(name) for name in archive.namelist()}
    values["fixture:{models}:0123456789abcdef:0"] = model = (
        RELEASED / "ranked.fraud-model"
    ).read_bytes()
    entry = {"id": "0123456789abcdef", "size": len(model), "saved_at": 0, "about": {"name": ranked}}
    edit_manifest(values, "fixture:{models}", lambda it: it.update(entries=[entry], pinned=ranked))
    state = "fixture:{input:transactions:0}:state"
    edit_manifest(values, state, lambda it: it["entries"][0]["about"].update(topic_id=""))
    return values


def test_it_goes_on_with_its_pin_ranker_labels_and_card_history(make_rig):
    rig = make_rig(overrides=FLAG_ALL)
    expected = json.loads((RELEASED / "expected.json").read_text())
    ranked = json.loads((RELEASED / "ranked.jsonl").read_text().splitlines()[0])["model"]
    values = released_state(ranked)
    for key, value in values.items():
        rig.redis.set(key.replace("fixture", rig.name).replace("transactions", rig.input), value)
    (before,) = (decode(value)[1] for key, value in values.items() if ":state:" in key)
    past = traffic(expected["next_offset"], cards=40, attacks=0)
    defrauded = json.loads(past[1100][1])
    assert field_key("card", defrauded["card"]) == before["examples.notes"]["card"][0]
    rig.send([*past, (b"k", json.dumps(defrauded | {"id": "a", "time": expected["last"]["time"]}))])

    counts = rig.run()

    (alert,) = rig.alerts()
    assert (counts["records"], counts["replayed"], alert["model"]) == (1, 0, ranked)
    assert alert["features"]["card_frauds"] > 0.9
    assert rig.models.catalog().pinned == ranked
    assert rig.models.named().ranker
    assert unseal(rig.redis.get(f"{rig.name}:{{input:{rig.input}:0}}:state"))[0] == FORMAT
    old = before["profiles.cards"]
    new = SavedPartitions(rig.redis, rig.settings).load(0).arrays["profiles.cards"]
    untouched = old["key"] != field_key("card", defrauded["card"])
    assert new["key"].tolist() == old["key"].tolist()
    for field in set(old.dtype.names) & set(new.dtype.names):
        np.testing.assert_array_equal(new[field][untouched], old[field][untouched])
