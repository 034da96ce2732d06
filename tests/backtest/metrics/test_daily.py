from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from worker.backtest.metrics.daily import DailyTopK, whole_days

event = st.tuples(st.integers(0, 6), st.booleans(), st.integers(1, 8))


@given(
    st.lists(st.lists(event, min_size=1, max_size=30), min_size=1, max_size=4), st.integers(1, 4)
)
def test_daily_precisions_follow_their_definitions(days, k):
    checks, caught, of_events, of_cards = DailyTopK(k), set(), [], []
    for day in days:
        scores, fraud, cards = zip(*day, strict=True)
        checks.add_day(np.array(scores, float), np.array(fraud), np.array(cards, np.uint64))
        ranked = sorted(day, key=lambda it: -it[0])
        of_events.append(fmean(fraud for _, fraud, _ in ranked[:k]))
        checked = list(dict.fromkeys(card for _, _, card in ranked if card not in caught))[:k]
        hits = {card for _, fraud, card in day if fraud and card in checked}
        of_cards += [len(hits) / len(checked)] if checked else []
        caught |= hits
    assert checks.precision() == pytest.approx(fmean(of_events))
    assert checks.card_precision() == pytest.approx(fmean(of_cards))


@given(st.lists(st.integers(-5, 20), min_size=1), st.integers(1, 6))
def test_no_day_is_split_and_no_event_lost(quarters, size):
    clock = 21600.0 * np.sort(quarters)
    parts = ({"clock": clock[at : at + size]} for at in range(0, len(clock), size))
    days = [day["clock"].tolist() for day in whole_days(parts)]
    assert days == [clock[clock // 86400 == day].tolist() for day in np.unique(clock // 86400)]
