import json

from tests.stream.traffic import trained_model


def test_models_are_listed_pinned_by_prefix_and_unpinned(rig):
    old, new = trained_model(0), trained_model(1)
    for model in (old, new):
        rig.models.publish(model)
    assert old.name in rig.command("model", "pin", old.name[:6]).stdout
    listed = map(json.loads, rig.command("model", "list", "--json").stdout.splitlines())
    assert [(it["name"], it["state"]) for it in listed] == [(new.name, ""), (old.name, "pinned")]
    assert "No stored model" in rig.command("model", "pin", "zz").stderr
    rig.command("model", "unpin")
    assert f"{new.name}  serving" in rig.command("model", "list").stdout
