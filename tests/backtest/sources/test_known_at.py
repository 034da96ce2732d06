"""A label is replayed when it says that it became known, and never sooner."""

import json
import uuid

import numpy as np
import polars as pl
import pytest
from confluent_kafka import Producer
from typer.testing import CliRunner

from tests.backtest.history import Result, epoch_s, save, traffic
from worker.cli import app
from worker.detection.detector import Detector
from worker.detection.state.labels import LabelBook
from worker.errors import SetupError
from worker.events.mapping.hashing import key_of

DAY_S = 86400
ROWS = (100, 200, 300)


@pytest.fixture(scope="module")
def events():
    """Ten days with three frauds, early on."""
    rows = traffic(events=1000, days=10, attacks=0).drop("label")
    return rows.with_columns(fraud=pl.int_range(pl.len()).is_in(ROWS))


@pytest.fixture
def replay(tmp_path, monkeypatch, events):
    """Runs the command. Gives each label learned as (row, fraud, seconds after its event)."""
    monkeypatch.chdir(tmp_path)
    save(events.drop("fraud"), tmp_path / "events.csv")
    times, row_of = epoch_s(events), {key_of(it): row for row, it in enumerate(events["id"])}
    learned, assessed = [], []
    learn, assess = LabelBook.add, Detector.score

    def spy_on_labels(self, labels, *more):
        for label in labels:
            if label.id in row_of and label.known_at <= times[-1]:
                row, due = row_of[label.id], times.search_sorted(int(label.known_at), "left")
                # A chargeback may be in the book up to a span ahead, and counts from its own time.
                ahead_s = 7 * 3600 * (label.chargeback and label.fraud)
                assert (
                    times.search_sorted(int(label.known_at) - ahead_s, "left")
                    <= sum(assessed)
                    <= due
                )
                learned.append((row, label.fraud, label.known_at - times[row]))
        return learn(self, labels, *more)

    def spy_on_events(self, batch, *more, **named):
        assessed.append(len(batch))
        return assess(self, batch, *more, **named)

    monkeypatch.setattr(LabelBook, "add", spy_on_labels)
    monkeypatch.setattr(Detector, "score", spy_on_events)

    def run(arguments, feedback="chargebacks"):
        learned.clear()
        assessed.clear()
        command = ["backtest", "--feedback", feedback, *arguments.split()]
        run.output = CliRunner().invoke(app, command, catch_exceptions=False).stdout
        return sorted(learned)

    return run


def labels(events, *words):
    """Each word is (row, fraud, days from the event until it was known)."""
    rows, frauds, days = map(list, zip(*words, strict=True))
    known_s = epoch_s(events)[rows] + (pl.Series(days, dtype=pl.Float64) * DAY_S).cast(pl.Int64)
    known_at = pl.from_epoch(known_s).dt.to_string("%FT%TZ")
    return pl.DataFrame({"id": events["id"][rows], "fraud": frauds, "known_at": known_at})


def after(*words):
    return [(row, fraud, days * DAY_S) for row, fraud, days in words]


WORDS = (100, True, 3), (200, True, 0.5), (300, True, 90)


def beside(events, reported):
    return events.join(reported["id", "known_at"], "id", "left", maintain_order="left").rename(
        {"fraud": "label"}
    )


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_a_file_of_labels_is_replayed_by_its_own_times(replay, events, tmp_path, suffix):
    path, reported = tmp_path / f"labels{suffix}", labels(events, *WORDS)
    if suffix == ".xlsx":
        reported.with_columns(pl.col("known_at").str.to_datetime("%FT%TZ")).write_excel(path)
    else:
        save(reported, path)
    assert replay(f"events.csv --labels {path.name}") == after(*WORDS[:2])


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize("order", [1, -1], ids=["sorted", "unsorted"])
def test_a_column_beside_the_label_is_replayed_too(replay, events, tmp_path, suffix, order):
    rows = beside(events, labels(events, *WORDS))
    save(rows[::order], tmp_path / f"labelled{suffix}")
    assert replay(f"labelled{suffix}") == after(*WORDS[:2])


def test_topics_are_replayed_by_their_labels_own_times(replay, events, kafka):
    def filled(rows):
        topic = kafka.create_topic(f"known-{uuid.uuid4().hex}", 1)
        producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
        for row in rows.iter_rows(named=True):
            producer.produce(topic, json.dumps(row))
        assert producer.flush(30) == 0
        return f"{topic} --kafka {kafka.bootstrap_servers}"

    reported = labels(events, *WORDS)
    assert replay(f"events.csv --labels-topic {filled(reported)}") == after(*WORDS[:2])
    assert replay(f"--topic {filled(beside(events, reported))}") == after(*WORDS[:2])


def test_a_given_delay_overrides_the_labels_times(replay, events, tmp_path):
    save(labels(events, *WORDS), tmp_path / "labels.csv")
    learned = replay("events.csv --labels labels.csv --chargeback-delay 2d")
    assert learned == after(*((row, True, 2) for row in ROWS))


def test_no_verdict_comes_before_its_labels_time_unless_a_delay_is_given(replay, events, tmp_path):
    save(labels(events, *((row, True, 2) for row in range(1000))), tmp_path / "labels.csv")
    arguments = "events.csv --labels labels.csv --set alerts.rate=0.05"
    assert {delay_s for _, _, delay_s in replay(arguments, "verdicts")} == {2 * DAY_S}
    learned = replay(f"{arguments} --verdict-delay 1h", "all")
    assert {delay_s for _, _, delay_s in learned} == {3600, 2 * DAY_S}


def test_a_label_without_a_usable_time_takes_the_default_delay(replay, events, tmp_path):
    reported = labels(events, (50, True, 1), (100, True, None), (150, True, -1), (200, True, 1))
    reported[3, "known_at"] = "last week"
    save(reported, tmp_path / "labels.csv")
    expected = after((50, True, 1), (100, True, 7), (150, True, 7), (200, True, 7))
    assert replay("events.csv --labels labels.csv") == expected
    counts = Result(tmp_path / "backtest").metrics["feedback"]["known_at"]
    assert counts == {"own": 1, "missing": 1, "unusable": 2}
    said = " ".join(replay.output.split())
    assert "Labels with no known_at (1) took the default delay" in said
    assert "before their event (2) took the default delay" in said
    assert b"chargebacks at their known_at" in Result(tmp_path / "backtest").report


def test_a_date_alone_counts_from_its_end(replay, events, tmp_path):
    reported = labels(events, (100, True, 0)).with_columns(pl.col("known_at").str.head(10))
    save(reported.select("id", Reported="known_at"), tmp_path / "labels.csv")
    learned = replay("events.csv --labels labels.csv --label-columns id,,Reported")
    assert learned == [(100, True, DAY_S - epoch_s(events)[100] % DAY_S)]
    with pytest.raises(SetupError, match="no column Filed"):
        replay("events.csv --labels labels.csv --label-columns id,,Filed")


def test_a_label_counts_from_its_first_report_and_until_it_is_overturned(replay, events, tmp_path):
    words = [(100, True, 4), (100, True, 1), (200, True, 1), (200, False, 3)]
    words += [(300, False, 1), (300, True, 2), (400, False, 1)]
    save(labels(events, *words), tmp_path / "labels.csv")
    expected = after((100, True, 1), (200, False, 3), (200, True, 1), (300, True, 2))
    assert replay("events.csv --labels labels.csv") == expected


def test_labels_that_are_not_yet_known_change_no_score(replay, events, tmp_path):
    chance = np.random.default_rng(0)
    days = chance.uniform(0.1, 5, 300).tolist()
    rows = chance.integers(0, 600, 300).tolist()
    words = [(row, at % 3 > 0, days[at]) for at, row in enumerate(rows) if rows.count(row) < 3]
    reported, cut = labels(events, *words), 800
    scores = []
    for known in (reported, reported.filter(pl.col("known_at") <= events["time"][cut])):
        save(known, tmp_path / "labels.csv")
        scores.append(
            (replay("events.csv --labels labels.csv"), Result(tmp_path / "backtest").scores)
        )
    (all_learned, all_scores), (early_learned, early_scores) = scores
    assert set(early_learned) < set(all_learned)
    times = epoch_s(events)
    assert early_learned == [it for it in all_learned if times[it[0]] + it[2] <= times[cut]]
    assert all_scores["risk"][:cut].count() > 100
    assert all_scores[:cut].equals(early_scores[:cut])


def test_an_ambiguous_date_is_refused_only_if_it_would_be_replayed(replay, events, tmp_path):
    save(events[100]["id", "fraud"].with_columns(known_at=pl.lit("01/02/2025")), tmp_path / "l.csv")
    assert len(replay("events.csv --labels l.csv --chargeback-delay 1d")) == 1
    with pytest.raises(SetupError, match="day_first"):
        replay("events.csv --labels l.csv")
