import numpy as np
import pytest

from tests.detection.traffic import START, batch, planted, play
from worker.detection.alerting.rules import RuleSet, require_addable, without_card_numbers
from worker.detection.features.matrix import Rows
from worker.errors import SetupError
from worker.events.field_keys import field_keys
from worker.native.key_set import KeySet
from worker.settings.input import InputSettings
from worker.settings.rules import Rule, read_rules

SETTINGS = InputSettings(entities={"device": "d"}, codes={"cvv": "c"}, details={"name": "n"})
EVENTS = batch(
    planted(
        "x",
        [START] * 3,
        merchant=["bad", "good", None],
        amount=[5.0, 50, None],
        **{"entities.device": ["good", "bad", None], "codes.cvv": [None, "N", "M"]},
    )
)
LISTS = {
    ("blocked", field): KeySet(field_keys(field, ["bad"], SETTINGS))
    for field in ("merchant", "entities.device")
}


def after_events(when, settings=SETTINGS):
    rules = RuleSet([Rule(name="r", when=when)], settings, LISTS)
    matches = rules.matches(EVENTS, Rows.zeros(len(EVENTS)))
    return np.flatnonzero(matches).tolist(), [it[1:] for it in rules.problems()]


@pytest.mark.parametrize(
    ("when", "matched"),
    [
        ({"merchant": {"in_list": "blocked"}}, [0]),
        ({"merchant": {"not": {"in_list": "blocked"}}}, [1]),
        ({"merchant": {"not": ["bad"]}}, [1]),
        ({"merchant": {"not": {"not": "bad"}}}, [0]),
        ({"amount": {"not": 5}}, [1]),
        ({"amount": {"above": 1, "not": {"at_least": 10, "below": 60}}}, [0]),
        ({"device": {"in_list": "blocked"}}, [1]),
        ({"entities.device": "good"}, [0]),
        ({"codes": {"cvv": {"not": "M"}}}, [1]),
        ({"cvv": "N", "merchant": "good"}, [1]),
    ],
)
def test_lists_and_negation_never_match_a_missing_value(when, matched):
    assert after_events(when) == (matched, [])


@pytest.mark.parametrize(
    ("when", "kind", "sentence"),
    [
        ({"country": "US"}, "field_never_seen", "no event has had a value for country."),
        ({"features.x": 1}, "field_never_seen", "no event has had a value for features.x."),
        ({"merchant": ["bad", "Good"]}, "value_never_seen", 'no event has had merchant "Good".'),
        ({"cvv": {"not": "m"}}, "value_never_seen", 'no event has had cvv "m".'),
        ({"amount": [5, 6]}, "value_never_seen", "no event has had amount 6."),
        (
            {"amount": {"above": 50}},
            "value_never_seen",
            "no event has met its condition on amount.",
        ),
        ({"cvv": {"in_list": "blocked"}}, "inactive", "the list blocked is not loaded for cvv."),
    ],
)
def test_what_a_rule_tests_and_no_event_has_is_reported(when, kind, sentence):
    assert after_events(when)[1] == [(kind, f'Rule "r": {sentence}')]


def test_a_negated_list_that_is_missing_flags_nothing():
    assert after_events({"merchant": {"not": {"in_list": "allowed"}}})[0] == []


def test_a_shadow_rule_neither_flags_nor_suppresses_nor_is_a_reason():
    rules = [
        {"name": "shade", "action": "shadow", "when": {"amount": {"above": 0}}},
        {"name": "large", "when": {"amount": {"above": 10}}},
    ]
    played = play(planted("x", [START] * 2, amount=[5.0, 50]), alerts={"rules": rules})
    assert played.scores.select("flagged", "suppressed").rows() == [(False, False), (True, False)]
    assert [reason.code for reason in played.alerts["x1"].reasons] == ["rule:large"]


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"devise": "a"}, "Did you mean device?"),
        ({"name": "a"}, "only shown"),
        ({"amount": {"in_list": "blocked"}}, "a list holds texts"),
        ({"merchant": {"not": {"above": 1}}}, "with a text"),
        ({"card": "4111111111111111"}, "CARD_SECRET"),
        ({"amount": 1}, 'Two rules are named "r"'),
    ],
)
def test_an_unsound_rule_is_refused(when, message):
    with pytest.raises(SetupError, match=message):
        require_addable([Rule(name="r", when=when)], [Rule(name="r", when={"lat": 1})], SETTINGS)


def test_hiding_card_numbers_keeps_what_a_rule_matches():
    settings = InputSettings(card_secret="a made-up secret of some length")
    number, other = "4111111111111111", 5555555555554444
    when = {"card": {"not": [number, other]}, "merchant": number, "bin": number}
    hidden = without_card_numbers(Rule(name=f"like {number}", when=when), settings)
    assert number not in repr(hidden)
    assert str(other) not in repr(hidden)
    shown = {"card": hidden.when["card"].negated, "merchant": [hidden.when["merchant"]]}
    for field, original in (("card", [number, other]), ("merchant", [number])):
        assert (
            field_keys(field, shown[field], settings) == field_keys(field, original, settings)
        ).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no \\[\\[rules"),
        ("[[alerts.rules]]\nname = 'a'\nwhen = { amount = 1 }", "no \\[\\[rules"),
        (
            "[[rules]]\nname = 'a'\nwhen = { amount = { over = 1 } }",
            r"rules\.0\.when\.amount\.over",
        ),
        ("[[rules]]\nname = 'a'\nwhen = { card = { in_list = 'a b' } }", "a list's name has"),
        ("[[rules]\n", "line 1"),
        ("[[rules]]\nname = 'a'\nwhen = { amount = 1 }\n" * 201, "at most 200"),
        ("#" * 2**21, "over 1 MiB"),
    ],
    ids=range(7),
)
def test_a_wrong_file_of_rules_is_refused(tmp_path, text, message):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(SetupError, match=message):
        read_rules(tmp_path / "rules.toml")


def test_a_rule_can_test_an_entitys_features_and_a_users_feature_of_the_same_name():
    rules = [
        {"name": "shared", "when": {"device_all_cards": {"at_least": 3}}},
        {"name": "own", "when": {"features.device_all_cards": 7}},
    ]
    columns = {"entities.device": "d", "device_all_cards": [7.0, 0, 0, 0]}
    events = planted("x", START + np.arange(1, 5), card=list("abcd"), **columns)
    played = play(events, input={"entities": {"device": "d"}}, alerts={"rules": rules})
    assert [it.reasons[0].code for it in map(played.alerts.get, ("x0", "x3"))] == [
        "rule:own",
        "rule:shared",
    ]
    assert "x1" not in played.alerts
