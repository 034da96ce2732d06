from tests.review.office import alert, digest, event
from worker.review.database import tables


def test_a_case_sums_its_alerts_and_takes_its_reason_from_the_riskiest(office):
    office.raise_alerts(alert("c", event("a", amount=100), 3.0, opens=True))
    counts = office.raise_alerts(
        alert("c", event("a", amount=100), 3.0, opens=True),
        alert("c", event("b", amount=5.5, card="tok_b"), 4.5, code="burst", text="Many"),
        alert("c", event("declined", amount=999, approved=False), 3.5),
        alert("c", event("refund", amount=-40), None),
        alert("c", event("abroad", amount=7000, currency="JPY"), 3.1),
    )
    case = office.case("c")
    assert (counts["alerts"], counts["repeated_alerts"]) == (4, 1)
    assert (case.alerts, case.cards, case.at_stake) == (5, 2, {"EUR": 105.5, "JPY": 7000})
    assert (case.risk, case.reason_code, case.reason, case.card) == (4.5, "burst", "Many", "tok_b")


def test_only_an_alert_that_the_worker_says_opens_its_case_reopens_it(office):
    office.raise_alerts(alert("c", event("a"), opens=True))
    office.decide("c", fraud=False)
    office.raise_alerts(alert("c", event("b"), 3.5), alert("c", event("a"), opens=True))
    assert (office.case("c").status, office.case("c").late_alerts) == ("genuine", 1)
    assert office.listed(["c"], "view=late") == ["c"]
    office.raise_alerts(alert("c", event("d"), opens=True))
    assert (office.case("c").status, office.case("c").late_alerts) == ("open", 0)
    assert "reopened the case for a new alert" in office.client().get(f"/cases/{digest('c')}").text


def test_bad_records_are_counted_and_lose_no_other(office):
    good = alert("c", event("a\0b", card="tok\0a", merchant="m\0"), text="NUL \0")
    trimmed = alert("bare", {"id": "…", "time": good["event"]["time"]}) | {"reasons": []}
    bad = [b"", b"[1]", b"\xff", b"[" * 100_000, good | {"case_id": "../x"}]
    bad += [good | {"event": event("a", **it)} for it in ({"time": "soon"}, {"amount": "much"})]
    counts = office.take_in("alerts", [*bad, good, trimmed])
    assert (counts["malformed"], counts["alerts"]) == (len(bad), 2)
    counts = office.take_in("events", [b"not json", good["event"], event("b", amount="x")])
    assert (counts["rejected"], counts["events"]) == (2, 1)
    counts = office.take_in("labels", [{"id": "a"}, {"id": "z", "fraud": True}])
    assert (counts["malformed"], counts["labels"]) == (1, 1)
    for case in office.rows(tables.cases):
        assert office.client().get(f"/cases/{case.id}").status_code == 200
    office.decide("c", fraud=True)
    assert office.verdicts() == [("a\0b", True)]
