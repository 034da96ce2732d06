import time

from tests.review.office import alert, digest, event
from worker.review.database import tables
from worker.review.database.retention import expire_some
from worker.times import DAY


def expire(office, days_on):
    with office.database.writing() as db:
        while expire_some(db, office.settings.review, time.time() + days_on * DAY):
            pass


def test_events_expire_and_their_case_can_still_be_decided(office):
    office.raise_alerts(alert("c", event("a")))
    expire(office, 29)
    assert len(office.rows(tables.events)) == 1
    expire(office, 31)
    assert office.rows(tables.events) == []
    assert "Corner Shop" in office.client().get(f"/cases/{digest('c')}").text
    office.decide("c", fraud=True)
    assert office.verdicts() == [("a", True)]


def test_closed_cases_expire_whole_but_open_ones_and_unsent_verdicts_never(office):
    office.raise_alerts(*(alert(name, event(name)) for name in ("open", "sent", "unsent")))
    office.take_in("events", [event("alone")])
    office.take_in("labels", [{"id": "open", "fraud": True}, {"id": "elsewhere", "fraud": True}])
    office.decide("sent", fraud=True, now=time.time())
    with office.desk(now=time.time()) as desk:
        desk.mark(tables.signed_key("alone"), None, None, fraud=True)
        desk.db.execute(tables.verdicts.update().values(sent=True))
    office.decide("unsent", fraud=False, now=time.time())
    expire(office, 399)
    kept = tables.cases, tables.alerts, tables.labels, tables.actions, tables.verdicts
    assert [len(office.rows(table)) for table in kept] == [3, 3, 5, 3, 3]
    expire(office, 401)
    assert [len(office.rows(table)) for table in kept] == [2, 2, 2, 1, 1]
    assert (office.label("open"), office.verdicts()) == (True, [("unsent", False)])
