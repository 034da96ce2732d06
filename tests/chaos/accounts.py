"""What must hold after a chaos run, however the records were interleaved."""

import json
from collections import Counter

from tests.chaos.feed import MALFORMED
from tests.stream.rig import apart_from_shared_counts


def check_copies(sent, source, copies):
    """Every record of the source is in the input topic once, unchanged and keyed by its card."""
    require_once(map(_serial, source), range(sent), "source records")
    require_once(map(_serial, copies), range(sent), "rekeyed records")
    originals = {_serial(it): (it.value(), it.timestamp()) for it in source}
    for copy in copies:
        assert (copy.value(), copy.timestamp()) == originals[_serial(copy)]
        if copy.value() != MALFORMED:
            assert copy.key().decode() == json.loads(copy.value())["card"]


def check_outputs(records, alerts, dead_letters):
    """Each malformed record has one dead letter. Each witness and planted event has one alert."""
    values = {(it.partition(), it.offset()): it.value() for it in records}
    events = {place: json.loads(value) for place, value in values.items() if value != MALFORMED}
    require_once(map(_place, dead_letters), values.keys() - events.keys(), "dead letters")
    witnesses = {place for place, event in events.items() if 20 <= event["amount"] < 40}
    assert len(witnesses) > len(events) / 20
    flagged = [_place(alert) for alert in alerts]
    require_once(flagged, witnesses.union(flagged), "alerts")
    assert len({alert["alert_id"] for alert in alerts}) == len(alerts), "an alert_id was repeated"
    assert all(alert["event"]["id"] == events[_place(alert)]["id"] for alert in alerts)
    planted = {place for place, event in events.items() if event["id"].startswith("planted")}
    assert planted
    missed = planted.difference(flagged)
    assert not missed, f"delivery was exact, but the planted events at {missed} went unflagged"


def check_same(alerts, undisturbed):
    """Compare all that doesn't rest on shared counts, which come when they come."""
    ours, theirs = map(apart_from_shared_counts, (alerts, undisturbed))
    for alert, expected in zip(ours, theirs, strict=True):
        assert alert == expected, f"an undisturbed run gives\n{expected}\nand not\n{alert}"


def require_once(found, expected, what):
    found, expected = Counter(found), Counter(expected)
    lost, extra = sorted(expected - found), sorted(found - expected)
    assert not lost, f"{len(lost)} {what} were lost, such as {lost[:5]}"
    assert not extra, f"{len(extra)} {what} were repeated or made up, such as {extra[:5]}"


def _serial(record):
    return int(dict(record.headers())["serial"])


def _place(output):
    return output["source"]["partition"], output["source"]["offset"]
