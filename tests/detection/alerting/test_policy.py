import polars as pl
import pytest

from tests.detection.traffic import DAY, START, ordinary, planted, play
from worker.detection.detector import Detector
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.settings import Settings

LATER = START + 1.5 * DAY


def with_rules(*rules, frames):
    return play(ordinary(days=2), *frames, alerts={"rules": list(rules)})


def test_a_rule_flags_with_itself_as_the_reason_even_during_warm_up():
    rule = {"name": "embargo", "when": {"country": ["kp", "IR"], "amount": {"at_least": 40}}}
    events = planted(
        "x",
        [START + 1, LATER, LATER, LATER],
        country=["KP", "IR", "US", "IR"],
        amount=[40.0, 45, 45, 39],
    )
    played = with_rules(rule, frames=[events])
    assert played.of("x")["flagged"].to_list() == [True, True, False, False]
    assert played.alerts["x0"].risk is None
    assert [reason.code for reason in played.alerts["x1"].reasons] == ["rule:embargo"]


def test_a_rule_can_test_built_in_and_users_features():
    rule = {"name": "again", "when": {"card_gap_s": {"below": 5}, "features.emulator": 1}}
    events = planted("x", [LATER, LATER + 1, LATER + 2], card="new", emulator=[1.0, 1.0, 0.0])
    assert with_rules(rule, frames=[events]).of("x")["flagged"].to_list() == [False, True, False]


def test_a_suppressed_event_is_counted_and_a_flagging_rule_wins():
    quiet = {"name": "payroll", "action": "suppress", "when": {"merchant": "payroll"}}
    loud = {"name": "declined", "when": {"merchant": "payroll", "approved": False}}
    events = planted("x", [LATER] * 2, merchant="payroll", amount=1e6, approved=[True, False])
    scores = with_rules(quiet, loud, frames=[events]).of("x")
    assert scores.select("flagged", "suppressed").rows() == [(False, True), (True, False)]


def test_a_rule_may_name_a_card_by_its_number():
    number, secret = "4111111111111111", {"card_secret": "a made-up secret of some length"}
    name = CardNames(Settings(input=secret).input, may_number=False).name(number)
    rules = [{"name": "stolen", "when": {"card": number}}]
    played = play(
        planted("x", [LATER] * 2, card=[name, "other"]), input=secret, alerts={"rules": rules}
    )
    assert played.scores["flagged"].to_list() == [True, False]


def test_events_before_alerts_from_are_learned_from_but_raise_nothing():
    scores = play(ordinary(days=4), alerts={"from": START + 2 * DAY, "rate": 0.01}).scores
    before = pl.col("time") < START + 2 * DAY
    assert scores.filter(before)["suppressed"].any()
    assert not scores.filter(before)["flagged"].any()
    assert scores.filter(~before)["flagged"].any()


@pytest.mark.parametrize("when", [{"ammount": 5}, {"amount": "high"}, {"country": {"above": 1}}])
def test_a_rule_that_cannot_hold_is_refused_by_name(when):
    with pytest.raises(SetupError, match='Rule "typo"'):
        Detector(Settings(alerts={"rules": [{"name": "typo", "when": when}]}))
