import hashlib
import json
import random
import re
import uuid
from itertools import islice

import numpy as np
import pytest

from tests.events.decoding import (
    CARD_NUMBER,
    NOON,
    SECRET,
    Message,
    causes,
    decode,
    feed,
    only,
    rows,
)
from tests.events.spellings import any_spelling, leaked
from worker.card_numbers import card_number_in, card_number_of
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.settings.fields import KEYED_FIELDS
from worker.settings.input import InputSettings

NUMBER = "4111111111111111"
SPELLINGS = [
    CARD_NUMBER,
    int(CARD_NUMBER),
    "9990 0100 0000 4178",
    "9990\xa00100\xa00000\xa04178",
    " 9990-0100-0000-4178",
    f"{CARD_NUMBER}=29041010000000000",
    f"{CARD_NUMBER}D29041010000000000F",
    "9990/0100/0000/4178",
    f"%B{CARD_NUMBER}^DOE/JO^2904101?",
]


def names(may_number=False, **mapping):
    return CardNames(InputSettings(**mapping), may_number=may_number)


def test_every_spelling_of_a_card_number_gets_one_keyed_name():
    decoded = decode(*({"amount": 1, "card": it} for it in SPELLINGS), card_secret=SECRET)
    name = names(card_secret=SECRET).name(CARD_NUMBER)
    assert [it["card"] for it in rows(decoded.events)] == [name] * len(SPELLINGS)
    assert name == "card_960362c1342983a4cbfadf9e"  # Stored history depends on it.
    assert names(card_secret=SECRET).name(name) == name


def test_another_secret_gives_other_names_and_another_fingerprint():
    one, other = names(card_secret=SECRET), names(card_secret=SECRET + "!")
    assert one.key(CARD_NUMBER) != other.key(CARD_NUMBER)
    assert len({one.fingerprint, other.fingerprint, names().fingerprint}) == 3


def test_the_secret_may_come_from_a_file_with_a_newline(tmp_path):
    (tmp_path / "secret").write_text(SECRET + "\n")
    from_file = names(card_secret_file=tmp_path / "secret")
    assert from_file.name(CARD_NUMBER) == names(card_secret=SECRET).name(CARD_NUMBER)


def test_a_short_secret_is_refused():
    with pytest.raises(SetupError, match="could be guessed"):
        names(card_secret="hunter2")


@pytest.mark.parametrize("card", [*SPELLINGS, "9990010000004179", 501800000009])
def test_a_worker_without_a_secret_refuses_card_numbers_valid_or_not(card):
    with pytest.raises(SetupError, match="CARD_SECRET") as refusal:
        feed(Decoder(InputSettings(), names()), [{"amount": 1, "card": card}])
    assert "417" not in str(refusal.value)


def test_a_skipped_record_asks_for_no_secret():
    settings = InputSettings(skip={"test": True})
    decoded = feed(Decoder(settings, names()), [{"test": True, "card": CARD_NUMBER}])
    assert decoded.skipped == {"filtered": 1}


def test_a_backtest_without_a_secret_numbers_cards_as_they_appear():
    cards = ["4111111111111111", "tok_a", CARD_NUMBER, "4111 1111 1111 1111"]
    events = decode(*({"amount": 1, "card": it} for it in cards)).events
    assert events.texts("card") == ["card#1", "tok_a", "card#2", "card#1"]


def test_values_declared_to_be_tokens_are_left_alone():
    record = dict.fromkeys(("id", "card", "merchant"), CARD_NUMBER)
    assert only({"amount": 1} | record, tokens=list(record)).items() >= record.items()


@pytest.mark.parametrize("spelling", [*SPELLINGS, f"paid by {CARD_NUMBER} cvv 737"])
@pytest.mark.parametrize("field", ["bin", "category", "country", "channel"])
def test_a_card_number_in_another_field_is_withheld(field, spelling):
    shown = only({"amount": 1, field: spelling})[field]
    assert shown == {"bin": "999001"}.get(field, "************4178")


@pytest.mark.parametrize("secret", [{}, {"card_secret": SECRET}])
def test_no_spelling_comes_out_of_any_field(secret):
    rng = random.Random(0)
    planted = [(field, *any_spelling(rng)) for field in KEYED_FIELDS for _ in range(150)]
    decoded = decode(*({"amount": 1, field: value} for field, _, value in planted), **secret)
    assert len(decoded.events) > 0.95 * len(planted)
    shown = repr(rows(decoded.events)) + repr(decoded.rejected)
    assert not leaked([number for _, number, _ in planted], shown)


@pytest.mark.parametrize("secret", [{}, {"card_secret": SECRET}])
@pytest.mark.parametrize("spelling", [*SPELLINGS, f"order-{CARD_NUMBER}"])
def test_an_id_that_passes_for_a_card_number_is_hidden_but_its_repeat_is_told(spelling, secret):
    given = [spelling, "4111111111111111", spelling]
    records = [{"amount": 1, "id": it, "card": "tok"} for it in given]
    shown, other, again = (it["id"] for it in rows(decode(*records, **secret).events))
    assert shown == again != other
    assert shown == only(records[0], **secret)["id"] == names(**secret).reference("id", shown)
    assert "4178" not in shown


def test_with_a_secret_ids_and_merchants_keep_the_names_that_history_has():
    event = only({"amount": 1, "id": CARD_NUMBER, "merchant": CARD_NUMBER}, card_secret=SECRET)
    assert event["id"] == "id_04763d1efc04d0ecd81f5e9e"
    assert event["merchant"] == "merchant_253ed9d3940d75c0d72df6ad"


def alike_at_both_ends(count):
    numbers = (f"400005{middle:06}5556" for middle in range(10**6))
    return list(islice((it for it in numbers if card_number_in(it) == it), count))


@pytest.mark.parametrize("field", ["id", "merchant", "card"])
def test_without_a_secret_no_name_or_key_depends_on_a_numbers_middle(field):
    """Alert ids, case ids and stored keys are made from these, so none can give a number back."""
    records = [{"amount": 1, "id": "a", field: it} for it in alike_at_both_ends(20)]
    tokens = [{"amount": 1, "card": "tok"}] * 400
    events = feed(Decoder(InputSettings(), names()), records + tokens).events
    assert len({repr(it) for it in rows(events)[:20]}) == 1


@pytest.mark.parametrize("field", ["time", "amount", "card", "merchant"])
def test_without_a_secret_ids_that_are_alike_are_told_apart_by_their_events(field):
    ids = alike_at_both_ends(20)
    records = [{"amount": 1, "id": it, field: NOON + n} for n, it in enumerate(ids)]
    assert len(set(decode(*records).events.id.tolist())) == 20


@pytest.mark.parametrize("secret", [{}, {"card_secret": SECRET}])
@pytest.mark.parametrize("field", ["id", "merchant"])
def test_serial_numbers_that_pass_for_card_numbers_stay_apart(field, secret):
    values = [f"{NUMBER}{n:03}" for n in range(200)] + [NUMBER, "4000000000061111"]
    values += [f"{shop} {NUMBER}" for shop in ("cafe", "bar")]
    shown = decode(*({"amount": 1, field: it} for it in values), **secret).events.texts(field)
    assert len(set(shown)) == len(values)
    assert all(text.startswith(f"{field}_") for text in shown)


@pytest.mark.parametrize("stray", ["123456789012", NUMBER, f"tok_{NUMBER}x"])
def test_a_rare_token_that_looks_like_a_number_is_scored_without_a_secret(stray):
    records = [{"amount": 1, "card": it} for it in (*(f"t{n}" for n in range(99)), stray)]
    name = feed(Decoder(InputSettings(), names()), records).events.texts("card")[-1]
    assert re.fullmatch("card_[0-9a-f]{24}", name)
    # After a restart it may come first, and alone.
    alone = [json.dumps(records[-1]).encode()], np.zeros(1, int), np.array([99]), [Message()]
    assert Decoder(InputSettings(), names()).decode(*alone).events.texts("card") == [name]


def test_a_producer_that_turns_to_card_numbers_soon_stops_a_worker_without_a_secret():
    decoder = Decoder(InputSettings(), names())
    for _ in range(10):
        feed(decoder, [b'{"amount": 1, "card": "tok"}'] * 5000)
    with pytest.raises(SetupError, match="CARD_SECRET"):
        feed(decoder, [{"amount": 1, "card": NUMBER}] * 600)


def test_numeric_tokens_of_up_to_19_digits_keep_names_of_their_own():
    tokens = [f"{NUMBER}{n:03}" for n in range(100)]
    assert list(map(card_number_of, tokens)) == tokens


@pytest.mark.parametrize("field", ["id", "card", "merchant"])
def test_the_parts_of_a_name_are_judged_one_by_one(field):
    values = [("41111111", "11111111"), (NUMBER, "1"), ("4111:1111:1111:1111", "1")]
    records = [{"amount": 1, "a": a, "b": b} for a, b in values]
    harmless, *hidden = decode(*records, **{field: ["a", "b"]}).events.texts(field)
    assert harmless == "41111111:11111111"
    assert not leaked([NUMBER], "x".join(hidden))


def test_a_clock_reading_is_a_feature_like_any_other():
    records = [{"features": {"at": 1774111111111111111 + 10**9 * n}} for n in range(100)]
    assert not decode(*records).rejected


def test_a_listed_feature_may_not_be_named_by_a_card_number():
    with pytest.raises(ValueError, match="holds a card number"):
        InputSettings(features=[f"spent_{NUMBER}"])


@pytest.mark.parametrize("first", [1766 * 10**15, 1234 * 10**14, 8515 * 10**12, 6069 * 10**8])
def test_serial_numbers_that_no_network_issues_are_left_alone(first):
    assert not any(card_number_in(str(first + step)) for step in range(30))


def test_a_card_number_is_neither_an_amount_nor_a_feature():
    number = 4111111111111111
    records = [{"amount": number}, {"features": {"a": number}}, {"features": {str(number): 1}}]
    decoded = decode(*records, {"amount": int(CARD_NUMBER)}, {"amount": "4111111111111111.0"})
    assert [cause for _, cause in causes(decoded)] == [
        "bad_amount",
        *["bad_feature"] * 2,
        *["bad_amount"] * 2,
    ]
    assert "4111" not in str(decoded.rejected)


@pytest.mark.parametrize("more", [".5", ".2904", "2904.0", "737"])
def test_a_card_number_with_more_digits_is_rounded_away_in_an_amount_or_a_feature(more):
    events = decode({"amount": NUMBER + more, "features": {"a": json.loads(NUMBER + more)}}).events
    assert f"{events.amount[0]:.15e}".startswith("4.111111000000")
    assert events.features[0, 0] == events.amount[0]


def test_a_large_feature_is_rejected_only_if_it_is_itself_a_card_number():
    rng = random.Random(0)
    values = [rng.uniform(1, 10) * 10 ** rng.randint(19, 37) for _ in range(200)]
    values += [rng.randrange(10**12, 10**14) + 0.25 for _ in range(200)]
    values += [rng.randrange(7 * 10**17, 10**18) for _ in range(200)]
    events = decode(*({"features": {"a": it}} for it in values)).events
    assert events.features[:, 0].tolist() == pytest.approx(values, rel=1e-6)


def test_ids_made_from_a_clock_keep_their_names_without_a_secret():
    rng = random.Random(0)
    ids = [rng.randrange(16 * 10**power, 22 * 10**power) for power in (14, 17) for _ in range(200)]
    events = decode(*({"amount": 1, "id": it} for it in ids)).events
    assert events.texts("id") == list(map(str, ids))


@pytest.mark.parametrize("card", [4.111111111111111e17, "2.70319E+15"])
def test_a_rounded_card_number_is_rejected_and_not_merged(card):
    assert causes(decode({"amount": 1, "card": card})) == [(0, "bad_card")]


def test_uuids_digests_and_clock_readings_are_not_taken_for_card_numbers():
    digests = [hashlib.md5(bytes(size)).hexdigest() for size in range(5000)]
    clocks = [
        str(first + step) for first in (1773057600000000, 2026030912000000) for step in range(20)
    ]
    texts = [*digests, *(str(uuid.UUID(it)) for it in digests), *clocks]
    assert not any(map(card_number_in, texts))
