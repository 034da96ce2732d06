import time

from tests.review.office import START, alert, event
from worker.events.mapping.hashing import key_of
from worker.review.database import tables
from worker.review.database.erasure import forget_cards
from worker.times import iso_time

AT = START + 100 * 3600
MARKER = {"forget": f"{key_of('tok_a'):016x}", "at": AT}


def tables_with_the_card(office):
    needles = ["tok_a", *(str(tables.signed_key(it)) for it in ("tok_a", "own", "shared", "quiet"))]
    texts = {
        it.name: repr(list(map(tuple, office.rows(it)))) for it in tables.metadata.sorted_tables
    }
    return {name for name, text in texts.items() if any(it in text.lower() for it in needles)}


def test_a_marker_erases_the_card_and_leaves_other_cards_in_its_attack(office):
    own, shared = alert("card", event("own")), alert("attack", event("shared"), 9.0, text="Worst")
    others = [alert("attack", event(it, card="tok_b", amount=5.0)) for it in ("b1", "b2")]
    office.raise_alerts(own, shared, others[0], at=START)
    office.take_in("events", [event("quiet")])
    office.decide("card", fraud=True)
    office.decide("attack", fraud=True)
    office.raise_alerts(others[1], at=START)
    with office.desk() as desk:
        desk.note(own["case_id"], "Rang Mrs Smith")
        desk.note(shared["case_id"], "TOK_A came first, then tok_b")
        desk.mark(tables.signed_key("quiet"), None, None, fraud=True)
    assert tables_with_the_card(office) == set(tables.metadata.tables) - {"markers", "positions"}

    assert office.take_in("labels", [MARKER])["markers"] == 1
    (case,) = office.rows(tables.cases)
    assert (case.alerts, case.cards, case.late_alerts, case.at_stake) == (2, 1, 1, {"EUR": 10})
    assert (case.card, case.risk, case.reason) == ("tok_b", 3.0, "It is large")
    assert sorted(it.number for it in office.rows(tables.alerts)) == [1, 2]
    details = [it.detail for it in office.rows(tables.actions)]
    assert details == ["", "[forgotten] came first, then tok_b"]
    assert (office.verdicts(), len(office.rows(tables.events))) == ([("b1", True)], 2)
    assert office.client().get(f"/cases/{case.id}").status_code == 200

    label = {"id": "own", "fraud": True, "card": "tok_a"}
    assert office.take_in("events", [event("own"), event("quiet", 200)], START)["forgotten"] == 2
    assert office.take_in("alerts", [own, shared], time.time())["forgotten"] == 2
    assert office.take_in("labels", [label, MARKER], START)["forgotten"] == 1
    assert tables_with_the_card(office) == {"markers"}


def test_what_happened_since_stays_though_the_marker_is_read_after_it(office):
    office.raise_alerts(alert("old", event("own")), alert("new", event("since", 101)))
    office.take_in("labels", [MARKER])
    office.raise_alerts(alert("new", event("later", 102)))
    assert [(it.alerts, it.card) for it in office.rows(tables.cases)] == [(2, "tok_a")]
    assert [iso_time(it.time) for it in office.rows(tables.events)] == [
        iso_time(START + hours * 3600) for hours in (101, 102)
    ]


def test_a_marker_from_the_future_or_for_no_card_is_malformed(make_office):
    wrong = [MARKER | {"at": time.time() + 3600}, MARKER | {"forget": "0" * 16}]
    assert make_office().take_in("labels", wrong)["malformed"] == 2


def test_a_word_that_was_given_for_a_card_stays_in_the_notes(office):
    office.raise_alerts(raised := alert("card", event("own")))
    with office.desk() as desk:
        desk.note(raised["case_id"], "The same card as tok_77")
    names = ["card", "tok_77"]
    with office.database.writing() as db:
        forget_cards(db, {key_of(it): AT for it in names}, AT, names)
    assert office.rows(tables.actions)[-1].detail == "The same card as [forgotten]"
