import html
import re

import pytest

from tests.events.decoding import CARD_NUMBER
from tests.review.office import START, alert, digest, event
from worker.review.database import tables
from worker.review.database.queue import PAGE_CASES

NAMES = ["low", "high", "bens", "anas", "done"]


@pytest.fixture
def office(office):
    merchants = ["Café 100% Bio", "ACME Corp", "acme_shop", "Kiosk", "Kiosk"]
    for at, (name, risk, merchant) in enumerate(
        zip(NAMES, [3, 6, 5, 4, 7], merchants, strict=True)
    ):
        flagged = event(f"tx_{name}", card=f"tok_{name}", merchant=merchant)
        office.raise_alerts(alert(name, flagged, risk, code=f"code{at % 2}"), at=START + at)
    with office.desk() as desk:
        desk.assign(digest("bens"), 0, "ben")
        desk.assign(digest("anas"), 0, "ana")
    office.decide("done", fraud=True)
    return office


def test_the_queue_filters_searches_and_sorts(office):
    expected = {
        "": ["high", "bens", "anas", "low"],
        "sort=oldest": ["low", "high", "bens", "anas"],
        "sort=newest&risk=5": ["bens", "high"],
        "view=mine": ["anas"],
        "view=free": ["high", "low"],
        "view=closed": ["done"],
        "owner=ben": ["bens"],
        "reason=code1": ["high", "anas"],
        "q=Acme": ["high", "bens"],
        "q=acme_": ["bens"],
        "q=%25": ["low"],
        "q=CAFÉ": ["low"],
        "q=%00'--": [],
        "view=all&q=kiosk": ["done", "anas"],
        "q=tok_low": ["low"],
        "q=tx_high": ["high"],
        f"q={digest('anas')}": ["anas"],
        f"q={digest('alert tx_low')}": ["low"],
    }
    assert {query: office.listed(NAMES, query) for query in expected} == expected


def test_an_entity_finds_its_cases_and_a_case_links_to_them(make_office):
    office = make_office(input={"entities": {"ip": "entities.ip"}})
    addresses = {"one": "10.0.0.1", "same": "10.0.0.1", "longer": "10.0.0.12", "odd": CARD_NUMBER}
    for risk, (name, ip) in enumerate(addresses.items()):
        office.raise_alerts(alert(name, event(name, entities={"ip": ip}), 9 - risk))
    page = office.client().get(f"/cases/{digest('one')}").text
    query = html.unescape(re.search(r'class="chip" href="/[?](.+?)"', page)[1])
    assert '"faint">IP</span> <bdi>10.0.0.1<' in page
    assert office.listed(addresses, query) == ["one", "same"]
    assert office.listed(addresses, "q=10.0.0.1") == ["one", "same", "longer"]
    found = office.client().post("/search", data={"q": CARD_NUMBER}).location
    assert office.listed(addresses, found.partition("?")[2]) == ["odd"]
    assert CARD_NUMBER not in found + str(office.rows(tables.alerts) + office.rows(tables.events))


def test_the_next_case_is_the_riskiest_that_is_not_anothers_or_skipped(office):
    client, visited, skip = office.client(), [], ""
    while found := re.search(r"/cases/(\w+)", client.get(f"/next?skip={skip}").location):
        visited.append(skip := found[1])
    assert visited == list(map(digest, ["high", "anas", "low"]))
    client.get("/")
    assert client.get("/next?reason=code0").location == f"/cases/{digest('low')}?reason=code0"


def test_an_event_with_no_case_can_be_found_and_marked(office):
    office.take_in("events", [event("tx_quiet", card="tok_quiet")])
    client = office.client()
    found = client.post("/search", data={"q": " tx_quiet "}, follow_redirects=True)
    card = re.search(r'class="match" href="(.+?)"', found.text)[1]
    mark = re.search(r'name="mark" value="(\w+ none fraud)"', client.get(card).text)[1]
    assert "tx_quiet as fraud" in client.post(card, data={"mark": mark}, follow_redirects=True).text
    assert office.verdicts()[-1] == ("tx_quiet", True)
    assert client.post(card, data={"mark": mark}).status_code == 409


def test_pages_of_the_queue_and_of_an_attack_hold_everything_once(make_office):
    office, names = make_office(), [f"c{number}" for number in range(PAGE_CASES + 5)]
    office.raise_alerts(*(alert(name, event(name)) for name in names))
    assert sorted(office.listed(names) + office.listed(names, "page=2")) == sorted(names)
    office.raise_alerts(*(alert("attack", event(f"x{it}", card=f"tok_{it}")) for it in names))
    pages = (office.client().get(f"/cases/{digest('attack')}?cards_page={n}") for n in (1, 2))
    cards = [it for page in pages for it in re.findall(r"card=\w+[^>]*><bdi>tok_(\w+)", page.text)]
    assert sorted(cards) == sorted(names)


def test_a_wrong_value_gets_a_page_that_names_it(make_office):
    client = make_office().client()
    for address in ("/?view=x", "/?page=0", "/?risk=nan", f"/?q={'x' * 601}", "/lead?days=1e9"):
        answer = client.get(address)
        assert answer.status_code == 400
        assert re.search(r"[?](\w+)=", address)[1] in answer.text
    for address in (f"/cases/{digest('none')}", "/cases/%00", f"/cards/{'b' * 16}"):
        assert client.get(address).status_code == 404
    assert client.get(f"/?did={10**30}").status_code == 200


def test_a_refused_decision_keeps_the_note_in_its_box_and_saves_nothing(office):
    form = {"do": "genuine", "version": 0, "seen": 1, "note": "My long note"}
    answer = office.client().post(f"/cases/{digest('done')}", data=form)
    assert answer.status_code == 409
    assert answer.text.count("My long note") == answer.text.count("My long note</textarea>") == 1
    assert office.case("done").status == "fraud"
