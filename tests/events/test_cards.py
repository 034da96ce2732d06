import hashlib
import uuid

import pytest

from tests.events.decoding import CARD_NUMBER, SECRET, causes, decode, feed, only, rows
from worker.errors import SetupError
from worker.events.cards import CardNames, card_number_in
from worker.events.decoder import Decoder
from worker.events.keys import key_of
from worker.settings.input import InputSettings

SPELLINGS = [
    CARD_NUMBER,
    int(CARD_NUMBER),
    "9990 0100 0000 4178",
    "9990\xa00100\xa00000\xa04178",
    " 9990-0100-0000-4178",
    f"{CARD_NUMBER}=29041010000000000",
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
@pytest.mark.parametrize("field", ["merchant", "bin", "category", "country", "channel"])
def test_a_card_number_in_another_field_is_withheld(field, spelling):
    shown = only({"amount": 1, field: spelling})[field]
    assert shown == {"bin": "999001"}.get(field, "************4178")


@pytest.mark.parametrize("secret", [{}, {"card_secret": SECRET}])
@pytest.mark.parametrize("spelling", [*SPELLINGS, f"order-{CARD_NUMBER}"])
def test_an_id_that_passes_for_a_card_number_is_hidden_but_still_found(spelling, secret):
    given = [spelling, "4111111111111111", spelling]
    events = decode(*({"amount": 1, "id": it, "card": "tok"} for it in given), **secret).events
    shown, other, again = events.texts("id")
    assert shown == again != other
    assert "4178" not in shown
    cards = names(**secret)
    assert cards.reference("id", str(spelling)) == cards.reference("id", shown) == shown
    assert key_of(shown) == events.id[0]


def test_without_a_secret_an_events_own_card_number_is_never_hashed():
    ids = [CARD_NUMBER, f"{CARD_NUMBER}:000123", "4111111111111111", "tx"]
    events = decode(*({"amount": 1, "id": it, "card": CARD_NUMBER} for it in ids)).events
    assert events.texts("id") == ["0-0", "0-1", names().reference("id", ids[2]), "tx"]
    assert events.id.tolist() == list(map(key_of, events.texts("id")))


def test_with_a_secret_merchants_that_pass_for_card_numbers_stay_apart():
    numbers = ["4111111111111111", "4000000000061111"]
    events = decode(*({"amount": 1, "merchant": it} for it in numbers), card_secret=SECRET).events
    assert events.merchant[0] != events.merchant[1]
    assert all(text.startswith("merchant_") for text in events.texts("merchant"))


@pytest.mark.parametrize("first", [1766 * 10**15, 4234 * 10**14, 8515 * 10**12, 6069 * 10**8])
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
