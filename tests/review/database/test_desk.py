import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import pytest

from tests.review.office import HOLD_S, START, alert, digest, event
from worker.review.database import tables
from worker.review.database.desk import Conflict
from worker.review.database.tables import signed_key

CASE = digest("c")


@pytest.fixture
def office(office):
    office.raise_alerts(alert("c", event("a"), opens=True), alert("c", event("b", 1)))
    office.take_in("events", [event("unflagged", 2)])
    return office


def mark(office, name, fraud, now=START, analyst="ana", case=CASE):
    was = office.label(name)
    with office.desk(analyst, now) as desk:
        return desk.mark(signed_key(name), was, case, fraud=fraud)


def undo(office, action_id, now=START, analyst="ana"):
    with office.desk(analyst, now) as desk:
        desk.undo(action_id)


def test_a_decision_covers_the_alerts_that_were_seen_and_keeps_single_verdicts(office):
    mark(office, "a", fraud=False)
    seen = office.case("c")
    office.raise_alerts(alert("c", event("unseen", 3)))
    with office.desk() as desk:
        desk.decide(CASE, seen.version, seen.alerts, fraud=True)
    assert office.verdicts() == [("a", False), ("b", True)]
    assert (office.case("c").status, office.case("c").late_alerts) == ("fraud", 1)
    office.decide("c", fraud=True, analyst="ben")
    assert office.verdicts()[2:] == [("unseen", True)]
    assert (office.case("c").decided_by, office.case("c").late_alerts) == ("ana", 0)


def test_of_analysts_who_decide_at_once_only_one_succeeds(office):
    def attempt(number):
        with suppress(Conflict), office.desk(f"analyst{number}") as desk:
            return desk.decide(CASE, 0, 2, fraud=bool(number % 2))

    with ThreadPoolExecutor(6) as pool:
        assert len(list(filter(None, pool.map(attempt, range(6))))) == 1
    assert len(office.verdicts()) == 2


def test_a_verdict_on_an_event_is_refused_if_its_label_changed_unseen(office):
    mark(office, "unflagged", fraud=True, analyst="ben", case=None)
    with pytest.raises(Conflict, match="changed"), office.desk() as desk:
        desk.mark(signed_key("unflagged"), None, CASE, fraud=False)
    assert office.label("unflagged") is True


def test_an_undo_within_the_holding_time_leaves_nothing_to_send(office):
    undo(office, office.decide("c", fraud=True), START + HOLD_S - 1)
    case = office.case("c")
    assert (case.status, case.owner, case.decided_at) == ("open", None, None)
    assert (office.verdicts(), office.label("a")) == ([], None)
    history = [(it.analyst, it.kind, it.undone) for it in office.rows(tables.actions)]
    assert history == [("ana", "fraud", True), ("ana", "undo", False)]


def test_a_later_undo_sends_the_earlier_verdict_again(office):
    office.decide("c", fraud=False)
    undo(office, office.decide("c", fraud=True, now=START + 100), START + 200)
    assert [fraud for name, fraud in office.verdicts() if name == "a"] == [False, True, False]
    assert (office.case("c").status, office.label("a")) == ("genuine", False)


def test_a_first_verdict_that_has_gone_stands_and_says_so_until_the_next_decision(office):
    undo(office, mark(office, "a", fraud=True), START + HOLD_S)
    undo_id = office.rows(tables.actions)[-1].id
    assert "already have 1 verdict" in office.client().get(f"/?did={undo_id}").text
    assert office.label("a") is True
    office.decide("c", fraud=False, now=START + 100)
    assert office.label("a") is False


def test_only_ones_own_latest_change_can_be_undone(office):
    first = office.decide("c", fraud=True)
    with pytest.raises(Conflict):
        undo(office, first, analyst="ben")
    second = office.decide("c", fraud=False, analyst="ben")
    with pytest.raises(Conflict):
        undo(office, first)
    undo(office, second, analyst="ben")
    undo(office, first)
    with pytest.raises(Conflict):
        undo(office, first)
    assert office.verdicts() == []


def test_a_chargeback_corrects_a_verdict_and_an_echo_of_an_older_one_does_not(office):
    office.decide("c", fraud=True)
    office.decide("c", fraud=False)
    office.take_in("labels", [it.record for it in office.rows(tables.verdicts)[:2]])
    assert (office.label("a"), office.label("b")) == (False, False)
    chargeback = {
        "id": "a",
        "fraud": True,
        "source": "chargeback",
        "known_at": "2090-01-01T00:00:00Z",
    }
    office.take_in("labels", [chargeback])
    assert ">Chargeback<" in office.client().get(f"/cases/{CASE}").text
    mark(office, "a", fraud=False)
    assert office.rows(tables.verdicts)[-1].record["known_at"].startswith("2090-01-01T00:00:00.001")


def test_after_any_changes_the_records_teach_exactly_the_labels_that_the_page_shows(office):
    rng, now, done, names = random.Random(0), START, [], ["a", "b", "unflagged"]
    for _ in range(80):
        now += rng.choice([0, 1, HOLD_S])
        fraud, move = rng.random() < 0.5, rng.randrange(5)
        if move == 0:
            done.append(office.decide("c", fraud, now=now))
        elif move == 1:
            done.append(mark(office, rng.choice(names), fraud, now, case=rng.choice([CASE, None])))
        elif done:
            with suppress(Conflict):
                undo(office, done.pop(rng.choice([-1, -1, len(done) // 2])), now)
        records = [it.record for it in office.rows(tables.verdicts)]
        by_time = sorted(records, key=lambda it: datetime.fromisoformat(it["known_at"]))
        taught = dict.fromkeys(names) | {it["id"]: it["fraud"] for it in by_time}
        assert taught == {name: office.label(name) for name in names}
    assert sum(it.undone for it in office.rows(tables.actions)) > 10


def test_an_alert_whose_id_was_cut_sends_no_verdict_and_says_so(office):
    cut = alert("cut", event("x" * 128 + "…")) | {"trimmed": True}
    office.take_in("alerts", [cut, alert("cut", event("whole")) | {"trimmed": True}])
    office.decide("cut", fraud=True)
    with pytest.raises(Conflict, match="whole id"), office.desk() as desk:
        desk.mark(signed_key(cut["alert_id"]), None, None, fraud=True)
    assert office.verdicts() == [("whole", True)]
    assert "sends no verdict on it" in office.client().get(f"/cases/{digest('cut')}").text


def test_a_mistyped_card_number_in_a_note_is_masked_too(office):
    with office.desk() as desk:
        desk.note(CASE, "She read out 4111 1111 1111 1112, order 123456789012")
    wanted = "She read out ************1112, order 123456789012"
    assert office.rows(tables.actions)[0].detail == wanted
