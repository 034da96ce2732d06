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


def test_an_exported_model_is_imported_elsewhere_and_serves_only_once_pinned(make_rig, tmp_path):
    origin, other, file = make_rig(), make_rig(), str(tmp_path / "a.fraud-model")
    moved, native = trained_model(0), trained_model(1)
    origin.models.publish(moved)
    other.models.publish(native)
    assert origin.command("model", "export", "--out", file).returncode == 0
    assert "File exists" in origin.command("model", "export", "--out", file).stderr
    assert json.loads(other.command("model", "show", file, "--json").stdout)["name"] == moved.name
    assert f"model pin {moved.name}" in other.command("model", "import", file).stdout
    assert native.name in other.command("model", "show").stdout
    other.command("model", "import", file, "--pin")
    assert other.models.named().name == other.models.catalog().pinned == moved.name
