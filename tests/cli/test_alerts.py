import json

from tests.stream.traffic import FLAG_ALL, changed, traffic, trained_model


def test_the_queue_is_shown_from_the_start_as_json_or_as_inert_text(rig):
    assert "No alerts yet" in rig.command("alerts", "--from-start").stdout
    rig.pin(trained_model())
    rig.send([changed(traffic(2000)[0], amount=1e8, card="\x1b[2Jtok")])
    rig.run(FLAG_ALL)
    expected = rig.alerts()
    rig.send([(b"k", b"[]")], rig.alerts_topic)
    as_json = rig.command("alerts", "--from-start", "--json")
    assert list(map(json.loads, as_json.stdout.splitlines())) == expected
    assert "not_an_alert" in as_json.stderr
    table = rig.command("alerts", "--from-start").stdout
    assert "100,000,000.00" in table
    assert "\x1b" not in table
