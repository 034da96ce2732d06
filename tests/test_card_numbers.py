import json
import random

import pytest
import structlog
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.card_numbers import KINDS, false_matches
from tests.events.spellings import NETWORKS, RARER, any_spelling, apart, card_number, expiry, leaked
from worker.card_numbers import card_number_in, card_number_of, masked, redacted, truncated
from worker.cli.display import printable
from worker.errors import SetupError
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.hashing import LONG_NUMBER, SUSPECT, hash_column
from worker.logs import start_logging

NUMBER = "4111111111111111"


def spellings(count):
    rng = random.Random(0)
    return [any_spelling(rng) for _ in range(count)]


def assert_screen_stops_what_the_check_finds(values):
    cells = RawColumn.of(values)
    for value, look in zip(
        values, hash_column(cells.kind, cells.value, cells.data, True)[1], strict=True
    ):
        assert look == SUSPECT or not card_number_in(str(value)), value
        assert look >= LONG_NUMBER or not card_number_of(str(value)), value


def test_the_search_for_leaks_reads_every_spelling_even_as_json():
    for number, value in spellings(300):
        assert leaked([number], json.dumps(value)) == leaked([number], str(value)) == [number]


@pytest.mark.parametrize(
    "text",
    [
        f"{NUMBER}D29041018765432100",
        f"{NUMBER}D2904101",  # As long as an ObjectId.
        f"{NUMBER}d29041018765432f",  # As long as an MD5.
        f"{NUMBER}FFFFFFFF",
        f"{NUMBER}FFFF2904",
        f"{NUMBER}E2904101",
        f"5A08{NUMBER}5F2403290430",
        f"9F2608C2A1B3E4D5F607185713{NUMBER}D29041018765432100000F",  # As long as a SHA-256.
        f"{NUMBER}2904",
        "4111/1111/1111/1111",
        "".join(chr(0xFF10 + int(digit)) for digit in NUMBER),
    ],
)
def test_spellings_that_look_like_something_else_are_found(text):
    assert card_number_in(text) == card_number_of(text) == NUMBER


def test_no_spelling_survives_any_way_of_hiding_it():
    for number, value in spellings(1500):
        text = str(value)
        shown = [masked(text), redacted(f"Can't read {text}: no."), truncated(text)]
        shown += [printable(value), str(SetupError(text))]
        assert not leaked([number], "x".join(shown)), value


def test_a_number_that_stands_apart_is_read_the_same_in_every_spelling():
    rng = random.Random(0)
    for _ in range(3000):
        number = card_number(rng, NETWORKS + RARER)
        assert card_number_of(text := apart(rng, number)) == number, text


def test_a_number_of_16_digits_is_read_the_same_with_its_expiry_run_on():
    rng = random.Random(0)
    for _ in range(1000):
        number = card_number(rng, [it for it in NETWORKS if it[1] == 16])
        assert card_number_of(number + rng.choice(["2904", "0429", "0429737"])) == number


def test_a_number_after_its_expiry_is_seldom_mistaken_for_another():
    rng = random.Random(0)
    numbers = [card_number(rng, [it for it in NETWORKS if it[1] == 16]) for _ in range(1000)]
    assert sum(card_number_of(expiry(rng) + it) != it for it in numbers) <= 10


def test_a_sentence_keeps_all_but_the_number():
    assert redacted(f"No file {NUMBER}D2904101F.csv at 10.20.30.40:9092.") == (
        "No file ************1111.csv at 10.20.30.40:9092."
    )
    brokers = ",".join(f"10.42.{n}.{n * 3}:9092" for n in range(80))
    assert redacted(brokers) == brokers


def test_the_screen_stops_every_spelling_and_every_false_match():
    rng = random.Random(0)
    others = [make(rng) for make in KINDS.values() for _ in range(100)]
    assert_screen_stops_what_the_check_finds([value for _, value in spellings(1500)] + others)


@settings(max_examples=200)
@given(
    st.lists(
        st.text("0123456789", min_size=1, max_size=9)
        | st.text(st.characters(categories=["Nd", "No"]), max_size=9)
        | st.characters(codec="utf-8")
        | st.sampled_from([NUMBER[:8], NUMBER[8:], *" -D="]),
        min_size=3,
        max_size=12,
    ).map("".join),
    st.integers(-(2**63), 2**64 - 1),
)
def test_the_screen_passes_nothing_that_the_full_check_would_catch(text, integer):
    assert_screen_stops_what_the_check_finds([text, integer])


@pytest.mark.parametrize(
    ("kinds", "most"),
    [
        (["UUID", "Our names", "ULID", "Stripe-like", "ISO 8601 time", "Epoch ms", "12 digits"], 0),
        (["Epoch µs", "Epoch ns"], 0),
        (["Alert id", "ObjectId", "MD5", "SHA-1", "SHA-256"], 2e-4),
        (["13 digits", "14 digits", "15 digits"], 0.04),
        (["16 digits"], 0.12),
    ],
)
def test_other_values_are_seldom_taken_for_card_numbers(kinds, most):
    rng = random.Random(1)
    for kind in kinds:
        assert false_matches([KINDS[kind](rng) for _ in range(10_000)]) <= most * 10_000, kind


def test_logs_mask_card_numbers_in_every_field_and_traceback(capsys):
    configuration = structlog.get_config()
    start_logging()
    try:
        raise ValueError(f"bad {NUMBER}")
    except ValueError:
        fields = {"rule": NUMBER, "cards": [int(NUMBER)], "by": {NUMBER: 1}, "risk": 0.4 + 1 / 90}
        structlog.get_logger().exception("failed", **fields)
    finally:
        structlog.configure(**configuration)
    line = json.loads(capsys.readouterr().err)
    assert line.pop("risk") == 0.4 + 1 / 90
    assert json.dumps(line).count("************1111") == 4
    assert not leaked([NUMBER], json.dumps(line))
