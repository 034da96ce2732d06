from tests.stream.traffic import trained_model


def test_nothing_is_deleted_without_a_yes(rig):
    rig.pin(trained_model())
    assert rig.command("reset", "--all", stdin="n\n").returncode != 0
    assert rig.models.catalog().pinned
    assert rig.command("reset", "--all", "--yes").returncode == 0
    assert rig.models.catalog().serving is None
