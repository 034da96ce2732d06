"""Reasons are true of the raw rows, and say more than context."""

import random
import re
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.reasons.__main__ import birmingham
from benchmarks.reasons.audit import Audit
from benchmarks.reasons.claims import CHECKS, NO_CLAIM, judge
from benchmarks.reasons.history import History
from tests.detection.traffic import DAY, HOUR, START, ordinary, planted, play
from worker.backtest.label_delay import Feedback
from worker.demo.simulator import Simulator
from worker.detection.alerting.reasons import Leading, in_words
from worker.detection.alerting.sentences import SENTENCES
from worker.detection.alerting.wording import duration
from worker.detection.features.catalog import NAMES

NOON = START + 2 * DAY + 12 * HOUR
SPREE = planted("x", NOON + 600 * pl.int_range(4, eager=True), card="big", amount=4000.0)
HABIT = planted("h", START + 4 * HOUR * pl.int_range(9, eager=True), card="big", amount=20.0)


@pytest.fixture(scope="module")
def played():
    return play(ordinary(days=3, per_day=1500), HABIT, SPREE)


def reasons(played, major, minor=(), **features):
    leading = Leading(list(major), list(minor))
    return in_words(leading, {"amount": 900.0} | features, "EUR", played.detector.model)


def test_reasons_on_simulated_traffic_are_true_of_its_rows():
    traffic = pl.concat(it.labelled() for it in Simulator(cards=300, events=12_000, attacks=24))
    audit = Audit(traffic, {"label": "label"}, Feedback(1800, DAY), rate=0.01)
    judged = audit.judged(audit.alerts(), 200)
    assert {"run", "spree", "rush", "travel", "amount against the card"} <= set(judged["claim"])
    assert judged["is_true"].mean() >= 0.99, judged.filter(~pl.col("is_true"))["text"].to_list()
    assert (judged["claim"] == NO_CLAIM).mean() < 0.05


def test_reasons_on_real_spending_with_bare_dates_and_refunds_are_true(shared):
    audit = birmingham(shared / "data")
    judged = audit.judged(replace(audit, table=audit.table.head(12_000)).alerts(), 100)
    assert judged["is_true"].mean() >= 0.99, judged.filter(~pl.col("is_true"))["text"].to_list()


@pytest.mark.parametrize(
    ("true", "false"),
    [
        (
            "4,000.00 USD is 3.9 times the average of this card's previous 12 purchases, 1,015.00",
            "3.9>7.7",
        ),
        (
            "This card's last 4 purchases came to 16,000.00 USD within 30 minutes",
            "30 minutes>1 hour",
        ),
        ("This card was used 4 times within 30 minutes", "30>15"),
        ("4,000.00 USD is far more than most purchases overall", "more>less"),
        ("This card was last used 10 minutes earlier", "last used>first seen"),
    ],
)
def test_the_audit_tells_a_false_reason_from_a_true_one(true, false):
    last = History(pl.concat([HABIT, SPREE]), {}).at(12)
    assert judge(true, last)[1]
    assert not judge(true.replace(*false.split(">")), last)[1]


def test_a_spree_is_told_in_exact_figures_however_large_it_is(played):
    features = played.alerts["x3"].features
    texts = [it.text for it in reasons(played, ["card_day_spend", "card_burst_1h"], **features)]
    assert texts[0].startswith("This card's last 4 purchases came to 16,000.00 EUR within 30 min")
    assert texts[1] == "This card was used 4 times within 30 minutes"
    first = "4,000.00 USD is 200 times the average of this card's previous 9 purchases, 20.00"
    assert first in [reason.text for reason in played.alerts["x0"].reasons]


def test_an_hour_or_one_decline_is_never_the_only_reason(played):
    night = {"hour": 2.0, "hour_rarity": 4.0, "declined": 1.0, "amount_vs_all": 9.0}
    context = ["hour", "declined"]
    assert [it.code for it in reasons(played, context, **night)] == ["combination", *context]
    with_a_fact = reasons(played, context, ["amount_vs_all"], **night)
    assert [it.code for it in with_a_fact] == ["amount_vs_all", *context]


def test_a_feature_without_a_sentence_is_silent_or_lends_its_weight(played):
    features = {"merchant_volume": 9.0, "card_memory": 9.0}
    features |= {"card_run_events": 5.0, "card_run_declines": 5.0, "card_run_s": 130.0}
    (reason,) = reasons(played, ["merchant_volume", "card_memory"], **features)
    text = "This card was used 5 times within 2 minutes 10 seconds, and declined each time"
    assert (reason.code, reason.text) == ("card_memory", text)


def test_sentences_speak_for_features_that_exist():
    assert SENTENCES.keys() <= set(NAMES)


def test_whichever_features_are_missing_a_sentence_is_whole_and_one_that_the_audit_reads(played):
    choose, texts = random.Random(0).choice, set()
    for _ in range(200):
        values = {name: choose([None, 0.0, 0.004, 1.0, 2.0, 5.0, 300.0, 1e30]) for name in NAMES}
        features = {name: it for name, it in values.items() if it is not None}
        features |= {"hour": 23.0} if "hour" in features else {}
        texts |= {it.text for name in SENTENCES for it in reasons(played, [name], **features)}
    unread = [text for text in texts if not any(it.fullmatch(text) for it, _ in CHECKS)]
    assert [text[:23] for text in unread] == ["No one thing stands out"]


@given(st.floats(1, 1e8))
def test_a_duration_is_rounded_up_by_a_tenth_at_most(seconds):
    units = {"d": DAY, "h": HOUR, "m": 60, "s": 1}
    parts = re.findall(r"([\d,]+) (\w)", duration(seconds))
    said = sum(int(count.replace(",", "")) * units[unit] for count, unit in parts)
    assert seconds <= said <= max(1.1 * seconds, seconds + 1)
