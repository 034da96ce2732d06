import json
import subprocess
import sys
import time

import polars as pl
import pytest

from tests.events.decoding import consume, decoder_for, feed, file_rows, new_topic, rows
from worker.errors import SetupError
from worker.settings import load_settings
from worker.tools.send import send_file


def settings_for(kafka, topic, **more):
    servers = {"bootstrap_servers": kafka.bootstrap_servers, "input_topic": topic}
    return load_settings(None, {"kafka": servers | more})


def test_the_command_fills_a_topic_with_the_files_events_and_sums_up(kafka, tmp_path):
    path, topic = tmp_path / "a.csv", new_topic(kafka)
    path.write_text("Paid;card;label\n1,50 €;a;yes\n\nlots;b;no\n2,25 €;c;no\n")
    options = ["--kafka", kafka.bootstrap_servers, "--topic", topic, "--set", "input.amount=paid"]
    command = [sys.executable, "-m", "worker", "send", path, *options]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"Sent 3 records to {topic}." in printed
    assert "1 will be rejected, first row 2: amount is not a number." in printed
    messages = consume(kafka, topic)
    assert [(it.offset(), it.key()) for it in messages] == [(0, b"a"), (1, b"b"), (2, b"c")]
    decoded = feed(decoder_for(amount="paid"), [it.value() for it in messages])
    assert [(it["id"], it["amount"]) for it in rows(decoded.events)] == [
        ("0-0", 1.5),
        ("0-2", 2.25),
    ]


def test_cards_go_to_the_partitions_that_javas_producer_chooses(kafka, tmp_path):
    # Kafka's own test vectors: murmur2 of these is -973932308, -790332482 and 479470107.
    cards = {"21": -973932308, "foobar": -790332482, "abc": 479470107}
    pl.DataFrame({"card": list(cards) * 5, "amount": 1.0}).write_parquet(tmp_path / "a")
    topic = new_topic(kafka, 7)
    send_file(tmp_path / "a", settings_for(kafka, topic))
    placed = {(json.loads(it.value())["card"], it.partition()) for it in consume(kafka, topic, 7)}
    assert placed == {(card, (hashed & 0x7FFFFFFF) % 7) for card, hashed in cards.items()}


def test_every_row_arrives_through_a_tiny_queue(kafka, tmp_path):
    pl.DataFrame({"amount": range(60)}).write_parquet(tmp_path / "a")
    topic = new_topic(kafka)
    send_file(
        tmp_path / "a", settings_for(kafka, topic, client={"queue.buffering.max.messages": 10})
    )
    decoded = feed(decoder_for(), [it.value() for it in consume(kafka, topic)])
    assert rows(decoded.events) == file_rows(tmp_path / "a")


def test_a_rate_spreads_the_rows_out(kafka, tmp_path, monkeypatch):
    pl.DataFrame({"amount": range(4)}).write_parquet(tmp_path / "a")
    settings, waits = settings_for(kafka, new_topic(kafka)), []
    monkeypatch.setattr(time, "sleep", waits.append)
    send_file(tmp_path / "a", settings, rate=0.001)
    assert [round(wait / 1000) for wait in waits[-4:]] == [0, 1, 2, 3]


def test_a_missing_topic_is_named(kafka, tmp_path):
    with pytest.raises(SetupError, match="no topic never-made"):
        send_file(tmp_path / "a", settings_for(kafka, "never-made"))
