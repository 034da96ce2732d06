"""Two analysts' day in Chromium, with a real worker and broker, an outage and a crash."""

import csv
import json
import signal
import time

import pytest
from playwright.sync_api import expect

from tests.review.browsing import press, tab, write
from tests.review.office import START, event
from tests.servers import KafkaServer, free_port
from tests.stream.rig import until
from tests.stream.traffic import trained_model

# No score reaches 0.99, so the rule alone decides which events are flagged.
WORKER = {
    "alerts.anomaly_score": 0.99,
    "alerts.rules": [{"name": "large", "when": {"amount": {"at_least": 500}}}],
}
CARDS = ("stolen", "holiday", "tricky")


@pytest.fixture
def broker():
    with KafkaServer() as server:
        yield server


def purchase(card, name, hours_ago, amount):
    hour = (time.time() - START) / 3600 - hours_ago
    fields = event(f"{card}-{name}", hour, card=f"tok_{card}", amount=amount, merchant=f"m_{card}")
    return fields["card"].encode(), json.dumps(fields).encode()


def open_case(page, card):
    write(page, "/", f"tok_{card}")
    press(page, "Enter")
    page.keyboard.press("j")
    press(page, "Enter")
    expect(page.locator("h1")).to_have_text(f"tok_{card}")


def cases_arrive(rig, ana):
    expect(ana.locator(".empty")).to_contain_text("No alerts yet")
    rig.send(purchase(card, n, 300 - 20 * n, 20 + n) for n in range(10) for card in CARDS)
    rig.send([purchase("stolen", "probe", 97, 1), purchase("stolen", "large", 96, 900)])
    rig.send([purchase("holiday", "large", 96, 600), purchase("tricky", "large", 96, 700)])
    rig.send([purchase("stolen", "after", 90, 25)])
    expect(ana.locator("tr[data-row]")).to_have_count(3)
    expect(ana.locator("tr", has_text="tok_stolen")).to_contain_text("900.00 EUR")


def ana_confirms_a_theft(ana):
    open_case(ana, "stolen")
    until(lambda: ana.reload() and ana.locator("#events tbody tr").count() == 13)
    expect(ana.locator("#alerts")).to_contain_text('Matches the rule "large"')
    expect(ana.locator("#timeline")).to_contain_text("median purchase is 24.00 EUR")
    press(ana, "t")
    ana.keyboard.press("j")
    ana.keyboard.press("j")
    expect(ana.locator("tr.selected")).to_contain_text("stolen-probe")
    press(ana, "Shift+F")
    expect(ana.locator("tr.selected .tag")).to_have_text("Fraud")
    write(ana, "n", "Rang the holder: not hers.")
    ana.keyboard.press("Escape")
    press(ana, "q")
    ana.keyboard.press("j")
    press(ana, "Enter")
    expect(ana.locator("textarea")).to_have_value("Rang the holder: not hers.")
    press(ana, "f")


def ana_corrects_a_slip(ana):
    ana.goto("/")
    with ana.expect_navigation():
        ana.get_by_text("tok_holiday").click()
    press(ana, "f")
    expect(ana.locator("h1")).to_have_text("tok_tricky")
    expect(ana.locator(".toast")).to_contain_text("You marked the previous case as fraud")
    press(ana, "u")
    expect(ana.locator(".case-head")).to_contain_text("tok_holiday Open")
    press(ana, "g")


def ana_hands_over_while_ben_looks(ana, ben):
    open_case(ben, "tricky")
    write(ana, "n", "Ben, you know this merchant.")
    ana.keyboard.press("Escape")
    write(ana, "h", "ben")
    press(ana, "Enter")
    expect(ana.locator("tr[data-row]")).to_contain_text("ben")
    press(ben, "g")
    expect(ben.locator(".notice.bad")).to_contain_text("ana handed the case to ben")
    expect(ben.locator("#history")).to_contain_text("you know this merchant")
    expect(ben.locator(".case-head")).to_contain_text("Open")


def the_lead_looks(page, folder):
    page.goto("/lead")
    expect(page.locator("#precision")).to_contain_text("67%")
    expect(page.locator("#by-reason tbody tr")).to_have_text(
        "Rule: large 2 1 0 67%", use_inner_text=True
    )
    expect(page.locator("#model")).to_contain_text(trained_model().name)
    with page.expect_download() as download:
        page.get_by_text("Export all cases").click()
    download.value.save_as(folder / "cases.csv")
    with (folder / "cases.csv").open(encoding="utf-8-sig", newline="") as file:
        cases = {
            it["card"]: (it["status"], it["decided_by"], it["notes"]) for it in csv.DictReader(file)
        }
    assert cases == {
        "tok_stolen": ("fraud", "ana", "ana: Rang the holder: not hers."),
        "tok_holiday": ("genuine", "ana", ""),
        "tok_tricky": ("fraud", "ben", "ana: Ben, you know this merchant."),
    }


def the_worker_has_learned(rig, ana):
    """Days after its case, a cleared card's alert joins it, and the others know of their frauds."""
    worker = rig.thread(WORKER).await_ready()
    until(lambda: worker.status.feedback["joined"] or worker.status.feedback["repeated"])
    rig.send_anew(purchase(card, "again", 0, 600) for card in CARDS)
    rig.drain()
    last = {alert["event"]["id"]: alert for alert in rig.alerts()[-3:]}
    frauds = {
        card: round(last[f"{card}-again"]["features"].get("card_frauds", 0)) for card in CARDS
    }
    assert frauds == {"stolen": 2, "holiday": 0, "tricky": 1}
    ana.goto("/")
    expect(ana.locator("#views")).to_contain_text("Alerts since closing 1")
    expect(ana.locator("tr[data-row]")).to_have_count(2)
    expect(ana.locator("#cases")).not_to_contain_text("tok_holiday")
    with ana.expect_navigation():
        ana.get_by_text("tok_stolen").click()
    expect(ana.locator("#other-cases")).to_contain_text("Fraud")


def test_a_day_of_verdicts_reaches_the_worker_through_an_outage_and_a_crash(
    browser, broker, make_rig, tmp_path
):
    rig = make_rig(kafka=broker)
    broker.create_topic(rig.feedback_topic)
    rig.pin(trained_model())
    ours = {"database": f"sqlite:///{tmp_path}/review.db", "port": free_port(), "send_after": 0}
    overrides = {f"review.{name}": value for name, value in ours.items()}
    review, worker = rig.start("review", overrides=overrides), rig.thread(WORKER)
    url = review.await_event("review_started")[0]["url"]
    with tab(browser, url, "ana") as ana, tab(browser, url, "ben") as ben:
        cases_arrive(rig, ana)
        ana_confirms_a_theft(ana)
        ana_corrects_a_slip(ana)
        ana_hands_over_while_ben_looks(ana, ben)
        until(lambda: worker.status.feedback["corrected"], "the corrected verdict")
        worker.stop()

        broker.kill()
        press(ben, "f")
        review.kill()
        review = rig.start("review", overrides=overrides)
        review.await_event("review_started")
        ben.goto("/")
        expect(ben.locator(".empty")).to_contain_text("The queue is clear")
        expect(ben.locator("#status")).to_contain_text("to send")
        broker.start()
        expect(ben.locator("#status")).to_have_text("Live")

        the_lead_looks(ben, tmp_path)
        the_worker_has_learned(rig, ana)
    review.signal(signal.SIGTERM)
    assert review.wait() == 0
    assert "Traceback" not in review.text
    assert review.events("review_stopped")[0]["alerts"] == 3
