"""Markup and formulas stay text, and card numbers reach neither a page nor the database."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

from tests.review.browsing import press, tab, write
from tests.review.office import Office, alert, digest, event
from worker.review.database import tables
from worker.review.web.server import listen, serving
from worker.review.web.wording import key_text

MARKUP = "\"'></title></textarea></svg><img src=x><script>alert(1)</script>{{7*7}}" + "W" * 300
NUMBER = "4111111111111111"
SPELLINGS = [NUMBER, "4111 1111 1111 1111", "4111-1111-1111-1111", f";{NUMBER}=2912101?"]


def every_page(card):
    case, card = digest("c"), key_text(tables.signed_key(card))
    return ["/", "/?view=all", f"/cases/{case}", f"/cards/{card}", "/lead"]


def test_markup_and_long_names_stay_text_and_within_the_screen(browser, make_office):
    office = make_office(review={"port": 0})
    texts = dict.fromkeys(["merchant", "category", "currency"], MARKUP)
    flagged = [event(f"{MARKUP}{n}", n, card=f"{MARKUP}{n // 2}", **texts) for n in range(3)]
    flagged[1] |= {table: {"x": MARKUP, MARKUP: "x"} for table in ("entities", "codes", "details")}
    flagged[0][MARKUP] = {MARKUP: MARKUP}
    office.raise_alerts(*(alert("c", it, code=MARKUP, text=MARKUP) for it in flagged))
    with serving(office.app, listen(office.settings.review)) as url, tab(browser, url, "a") as page:
        press(page, "s")
        write(page, "n", MARKUP)
        page.keyboard.press("Escape")
        write(page, "h", MARKUP)
        press(page, "Enter")
        write(page, "/", MARKUP)
        press(page, "Enter")
        for address in [page.url, *every_page(f"{MARKUP}0")]:
            page.goto(address)
            expect(page.locator("main")).to_contain_text("<script>alert(1)</script>{{7*7}}")
            assert page.locator("main img, body script").count() == 0
            for width in (1360, 800, 360):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width, address


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+1", "@SUM(1)", "\u3000=1", "\uff1d1"])
def test_formulas_stay_text_in_the_export(make_office, formula):
    office = make_office()
    fields = dict.fromkeys(["card", "merchant", "currency"], formula)
    office.take_in("alerts", [alert("c", event("a", **fields), code=formula, text=formula)])
    with office.desk(formula) as desk:
        desk.note(digest("c"), f'";{formula}\n{formula}')
    office.decide("c", fraud=True, analyst=formula)
    text = office.client().get("/cases.csv?view=all").data.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text, newline=""))
    theirs = {
        "card",
        "merchant",
        "currency",
        "reason",
        "reason_code",
        "owner",
        "decided_by",
        "notes",
    }
    assert {name for name, cell in row.items() if cell.startswith("'")} == theirs
    assert row["at_stake"] == "20.0"


@pytest.mark.parametrize("secret", [None, "a secret of sixteen bytes"])
def test_no_card_number_reaches_a_page_or_the_database(office, secret):
    office = Office(office.database, input={"card_secret": secret})
    client, shown = office.client(f"ana {NUMBER}"), []
    office.take_in("events", [event(f"plain{number}") for number in range(400)])
    for hour, number in enumerate(SPELLINGS):
        fields = dict.fromkeys(["card", "merchant", "category", "country", "bin"], number)
        leaky = event(number, hour, **fields, unmapped=number)
        old_alert = alert("c", leaky | {number: int(NUMBER), "amount": int(NUMBER)}, text=number)
        assert office.take_in("events", [leaky])["events"] == 1
        assert office.take_in("alerts", [old_alert])["alerts"] == 1
        office.take_in("labels", [{"id": number, "fraud": True, "card": number}])
        form = {
            "version": office.case("c").version,
            "seen": 1,
            "note": f"See {number}",
            "to": number,
        }
        for post in (form | {"do": "hand"}, form | {"do": "fraud"}, form | {"do": number}):
            shown.append(client.post(f"/cases/{digest('c')}?q={number}", data=post))
        shown.append(client.post("/search", data={"q": number}))
        shown += [
            client.get("/", query_string={it: number}) for it in ("q", "owner", "reason", "view")
        ]
    office.decide("c", fraud=False)
    pages = [client.get(it) for it in [*every_page(office.case("c").card), "/cases.csv?view=all"]]
    assert {page.status_code for page in pages} == {200}
    stored = [str(row) for table in tables.metadata.sorted_tables for row in office.rows(table)]
    for text in [*stored, *(f"{it.headers}{it.text}" for it in shown + pages)]:
        assert not re.search(r"4111(\D|%\w\w){0,2}1111(\D|%\w\w){0,2}1111", text)
    assert "See ************1111" in pages[2].text
    if secret:
        assert office.listed(["c"], f"view=all&q={NUMBER}") == ["c"]
