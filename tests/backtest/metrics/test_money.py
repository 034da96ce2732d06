import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backtest.history import backtest, traffic
from tests.backtest.metrics.by_hand import measured
from worker.backtest.metrics.decision import decision_figures
from worker.backtest.money_terms import MoneyTerms
from worker.backtest.report.money_wording import balance
from worker.backtest.report.wording import caveats
from worker.times import DAY, HOUR

EUR, USD, JPY = 1, 2, 3
TERMS = MoneyTerms(5, "EUR", 4 * HOUR, 7 * DAY, {"USD": 0.5})
# The threshold is 3, so an event with a case is one with a risk of 3 or more.
HISTORY = [
    # hour, card, amount, currency, approved, fraud, risk, case
    (0, 1, 10, EUR, 1, 1, 1, 0),  # Gone: it came before the alert.
    (1, 1, 20, EUR, 1, 1, 3.5, 11),  # Gone: the alert itself. Card 1 is blocked from hour 5.
    (2, 2, 70, EUR, 1, 0, 3.5, 12),  # A false alert costs a case, and blocks nothing.
    (3, 3, 1, USD, 0, 1, 5, 13),  # Declined, but its alert blocks card 3 from hour 7.
    (4, 4, 1000, JPY, 1, 1, 5, 14),  # No exchange rate: in no sum.
    (5, 1, 40, EUR, 1, 1, 5, 11),  # Gone: just as the block comes.
    (6, 1, 100, EUR, 1, 1, 1, 0),  # Prevented, though it raised no alert.
    (7, 1, 500, EUR, 0, 1, 1, 0),  # Declined anyway.
    (8, 3, 60, USD, 1, 1, 1, 0),  # Prevented: 30 EUR.
    (9, 2, 300, EUR, 1, 1, 1, 0),  # Missed. Its holder has card 2 blocked at hour 177.
    (10, 4, 9000, JPY, 1, 1, 1, 0),  # Prevented, in yen.
    (11, 1, -80, EUR, 1, 1, 1, 0),  # A refund is no loss.
    (50, 1, 200, EUR, 1, 1, 5, 15),  # Prevented, so its case is never opened.
    (200, 1, 800, EUR, 1, 1, 1, 0),  # Card 1's holder had it blocked at hour 168.
    (201, 2, 7, EUR, 1, 1, 5, 16),  # Likewise, so no case.
    (960, 1, 3, EUR, 1, 1, 2, 0),  # Missed: a month later this is another card.
]


def figures(folder, terms=TERMS, history=HISTORY, **more):
    hour, card, amount, currency, approved, label, risk, case = np.array(history).T
    measurement = measured(
        folder,
        time=hour * HOUR,
        card_key=card,
        amount=amount,
        currency=currency,
        approved=approved,
        label=label,
        risk=risk,
        case=case,
        flagged=risk >= 3,
        threshold=3,
        **{"currencies": ("EUR", "USD", "JPY")} | more,
    )
    return decision_figures(measurement, terms, 3, DAY)


def test_the_money_figures_equal_a_hand_calculation(tmp_path):
    money = figures(tmp_path)["money"]
    assert money["fraud"] == {
        "prevented": {"frauds": 5, "value": 100 + 30 + 200},
        "gone_before_block": {"frauds": 4, "value": 10 + 20 + 40},
        "missed": {"frauds": 2, "value": 300 + 3},
        "already_blocked": {"frauds": 2, "value": 800 + 7},
        "declined": {"frauds": 2, "value": 0.5 + 500},
    }
    assert [money[key] for key in ("prevented", "cases", "cost", "net")] == [330, 4, 20, 310]
    assert (money["prevented_per_case"], money["cases_per_day"]) == (
        82.5,
        pytest.approx(4 / 15.375),
    )
    assert [tuple(it.values()) for it in money["currencies"]] == [
        ("EUR", 11, 1980, 300, True),
        ("JPY", 2, 10_000, 9000, False),
        ("USD", 2, 61, 60, True),
    ]


def test_each_rates_money_equals_a_hand_calculation(tmp_path):
    rates = {row["rate"]: row["money"] for row in figures(tmp_path)["rates"]}
    keys = ("prevented", "cases", "cost", "net")
    assert [rates[0.001][key] for key in keys] == [330, 4, 20, 310]
    # From a risk of 4 there is no false alert, and card 1 is blocked only from hour 9.
    assert [rates[0.0001][key] for key in keys] == [30 + 200, 3, 15, 215]
    # From 2, the last fraud opens a case too.
    assert [rates[0.01][key] for key in keys] == [330, 5, 25, 305]


@pytest.mark.parametrize(("hours", "prevented"), [(0, 370), (5, 200), (49, 0)])
def test_a_slower_block_prevents_less(tmp_path, hours, prevented):
    terms = MoneyTerms(5, "EUR", hours * HOUR, 7 * DAY, {"USD": 0.5})
    assert figures(tmp_path, terms)["money"]["prevented"] == prevented


def test_an_alert_before_the_measured_events_blocks_nothing_but_a_holder_still_does(tmp_path):
    money = figures(tmp_path, score_from=6 * HOUR)["money"]
    assert (money["prevented"], money["cases"]) == (0, 1)
    assert money["fraud"]["already_blocked"]["value"] == 807


def test_without_a_cost_there_is_no_net_and_the_commonest_currency_stands_alone(tmp_path):
    money = figures(tmp_path, MoneyTerms(block_delay_s=4 * HOUR))["money"]
    assert [money[key] for key in ("currency", "prevented", "cost", "net")] == [
        "EUR",
        300,
        None,
        None,
    ]


def test_a_cost_in_a_currency_that_no_fraud_has_gives_no_net(tmp_path):
    found = figures(tmp_path, MoneyTerms(5, "GBP"))
    assert {it["money"]["net"] for it in (found, *found["rates"])} == {None}
    assert balance(found["money"]).startswith("No fraud is in GBP")


def test_amounts_without_a_currency_are_in_that_of_the_cost(tmp_path):
    history = [(0, 1, 10, 0, 1, 1, 5, 1), (9, 1, 25, 0, 1, 1, 1, 0)]
    assert figures(tmp_path, history=history, currencies=())["money"]["net"] == 20


def test_an_attack_on_many_cards_is_one_case_at_any_rate_that_flags_no_more(tmp_path):
    attack = [(card, card, 10, EUR, 1, 1, 5, 77) for card in (1, 2, 3)]
    found = figures(tmp_path, history=[*attack, (9, 4, 10, EUR, 1, 0, 2, 0)])
    cases = {row["rate"]: row["money"]["cases"] for row in found["rates"]}
    assert (found["money"]["cases"], cases[0.0001], cases[0.001], cases[0.01]) == (1, 1, 1, 2)


def prevented_event_by_event(history, delay):
    blocked, first, last, saved = {}, {}, {}, 0
    for hour, card, amount, _, approved, fraud, risk, _ in history:
        if not (fraud and card):
            continue
        if hour - last.get(card, hour) > 720:
            blocked.pop(card, None), first.pop(card, None)
        last[card] = hour
        if approved and hour <= first.setdefault(card, hour) + 168:
            saved += amount * (hour > blocked.get(card, np.inf))
        if risk >= 3:
            blocked.setdefault(card, hour + delay)
    return saved


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([0, 4, 100]))
def test_any_history_gives_what_a_plain_loop_gives(tmp_path_factory, seed, delay):
    rng = np.random.default_rng(seed)
    hours = rng.choice([0, 1, 4, 30, 500], 60, p=[0.2, 0.3, 0.3, 0.15, 0.05]).cumsum()
    highs = (4, 100, 1, 2, 2, 5, 9)
    history = np.column_stack([hours, *(rng.integers(high, size=60) for high in highs)])
    terms = MoneyTerms(1, block_delay_s=delay * HOUR)
    money = figures(tmp_path_factory.mktemp("any"), terms, history, currencies=())["money"]
    assert money["prevented"] == prevented_event_by_event(history.tolist(), delay)
    assert sum(it["value"] for it in money["fraud"].values()) == history[:, 2] @ history[:, 5]


def test_a_backtest_of_a_file_gives_the_sum_that_its_scores_give(tmp_path):
    rows = traffic().with_columns(currency=pl.lit("EUR"))
    result = backtest(tmp_path, rows, money=MoneyTerms(2, "EUR", 60))
    frauds = result.scores.hstack(rows["label", "amount", "approved"]).filter(label=1)
    blocked = pl.col("time").filter("flagged").min().over("card") + pl.duration(seconds=60)
    saved = frauds.filter(pl.col("time") > blocked, "approved")["amount"].sum()
    money = result.metrics["money"]
    assert money["prevented"] == pytest.approx(saved)
    assert saved > 0
    assert money["net"] == pytest.approx(saved - 2 * money["cases"])


def test_a_currency_that_is_left_out_is_named(plain):
    apart = [{"currency": "JPY", "frauds": 2, "added": False}]
    metrics = plain.metrics | {"money": plain.metrics["money"] | {"currencies": apart}}
    assert any("leave out 2 frauds in JPY" in note for note in caveats(metrics))


def test_frauds_without_cards_are_not_valued(tmp_path):
    metrics = backtest(tmp_path, traffic().drop("card")).metrics
    assert metrics["money"] is None
    assert any("can't be valued" in note for note in caveats(metrics))
