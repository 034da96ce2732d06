from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.backtest.history import as_chunk, backtest, epoch_s, traffic
from worker.backtest.label_delay import Feedback
from worker.backtest.replay import Replay
from worker.settings import Settings

BOTH = Feedback(verdict_delay_s=1800, chargeback_delay_s=6 * 3600)


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    return backtest(tmp_path_factory.mktemp("fed"), traffic(), feedback=BOTH)


@pytest.fixture(scope="module")
def chunk(tmp_path_factory):
    return as_chunk(tmp_path_factory.mktemp("chunk"), traffic())


def watch(chunk, feedback):
    """Each label that was learned, with the number of events assessed by then; and the flags."""
    replay, learned, flagged = Replay(Settings(), feedback), [], []
    learn = replay.detector.add_labels

    def spy(labels):
        learned.extend((label, len(flagged)) for label in labels)
        return learn(labels)

    replay.detector.add_labels = spy
    for step in replay.play([chunk]):
        flagged.extend(step.result.flagged)
    return learned, np.array(flagged)


@pytest.mark.parametrize("chunk_rows", [97, 1000])
def test_outputs_are_identical_at_any_batch_size(tmp_path, plain, chunk_rows):
    assert backtest(tmp_path, traffic(), chunk_rows=chunk_rows).outputs == plain.outputs


def test_outputs_of_many_row_groups_and_journal_parts_are_identical_too(
    tmp_path, plain, monkeypatch
):
    monkeypatch.setattr("worker.backtest.recording.tables._GROUP_ROWS", 700)
    monkeypatch.setattr("worker.backtest.recording.journal._PART_ROWS", 333)
    one, other = (backtest(tmp_path / str(n), traffic(), chunk_rows=n) for n in (450, 6000))
    assert one.outputs == other.outputs
    assert one.scores.equals(plain.scores)
    assert one.metrics == plain.metrics
    assert one.report == plain.report


def test_outputs_with_feedback_are_identical_at_any_batch_size(tmp_path, fed):
    assert fed.metrics["feedback"]["outcomes"]["joined"] > 20
    assert backtest(tmp_path, traffic(), chunk_rows=311, feedback=BOTH).outputs == fed.outputs


def test_another_seed_gives_other_scores(tmp_path, plain):
    assert not backtest(tmp_path, traffic(), settings=Settings(seed=1)).scores.equals(plain.scores)


def test_cutting_the_tail_changes_no_earlier_score(tmp_path, fed):
    assert backtest(tmp_path, traffic()[:4321], feedback=BOTH).scores.equals(fed.scores[:4321])


def test_without_feedback_the_labels_change_no_score(tmp_path, plain):
    shuffled = backtest(tmp_path, traffic().with_columns(pl.col("label").shuffle(seed=1)))
    assert shuffled.scores.equals(plain.scores)
    assert shuffled.metrics["average_precision"] < plain.metrics["average_precision"] / 2


def test_a_label_changes_no_score_before_it_is_known(tmp_path, fed):
    fraud = (pl.col("label") == 1) | pl.int_range(pl.len()).is_between(3000, 3200)
    changed = backtest(tmp_path, traffic().with_columns(label=fraud), feedback=BOTH)
    times = epoch_s(traffic())
    unaware = times.search_sorted(times[3000] + BOTH.verdict_delay_s, "left")
    assert changed.scores[:unaware].equals(fed.scores[:unaware])
    assert not changed.scores.equals(fed.scores)


@pytest.mark.parametrize("feedback", [BOTH, Feedback(None, 0)], ids=["delayed", "at once"])
def test_a_label_is_learned_just_before_the_first_event_at_or_after_its_time(chunk, feedback):
    learned, _ = watch(chunk, feedback)
    row_of = {key: row for row, key in enumerate(chunk.events.id.tolist())}
    assert learned
    for label, assessed in learned:
        row = row_of[label.id]
        delay_s = feedback.chargeback_delay_s if label.chargeback else feedback.verdict_delay_s
        assert label.known_at == chunk.clock[row] + delay_s
        assert assessed == max(chunk.clock.searchsorted(label.known_at), row + 1)


def test_verdicts_reveal_flagged_events_and_chargebacks_frauds(chunk):
    learned, flagged = watch(chunk, BOTH)
    ids, left_s = chunk.events.id, chunk.clock[-1] - chunk.clock
    verdicts = {label.id for label, _ in learned if not label.chargeback}
    chargebacks = {(label.id, label.card) for label, _ in learned if label.chargeback}
    due = (chunk.labels == 1) & (left_s >= BOTH.chargeback_delay_s)
    assert verdicts == set(ids[flagged & (left_s >= BOTH.verdict_delay_s)].tolist())
    assert chargebacks == set(zip(ids[due].tolist(), chunk.events.card[due].tolist(), strict=True))


def test_a_caller_can_corrupt_the_verdicts(chunk):
    learned, _ = watch(chunk, Feedback(1800, analyst=lambda fraud: not fraud))
    truth = dict(zip(chunk.events.id.tolist(), chunk.labels == 1, strict=True))
    assert {label.fraud == truth[label.id] for label, _ in learned} == {False}


def test_an_event_without_a_label_earns_no_verdict(chunk):
    learned, flagged = watch(replace(chunk, labels=np.full(len(chunk), np.nan)), BOTH)
    assert flagged.any()
    assert not learned


def test_a_pinned_model_scores_the_first_event_and_is_never_replaced(tmp_path, plain):
    pinned = backtest(tmp_path, traffic(), pinned=plain.model)
    assert pinned.scores["risk"].null_count() == 0
    assert {alert["model"] for alert in pinned.alerts} == {plain.model.name}
    assert pinned.metrics["refits"] == 0


def test_chargebacks_taken_a_span_at_a_time_give_the_features_and_counts_of_punctual_ones(
    chunk, plain
):
    def replayed(size, punctual):
        replay = Replay(Settings(), Feedback(1800, 2 * 86400), pinned=plain.model)
        replay._pending._span_s *= not punctual
        steps = list(
            replay.play(chunk.take(slice(at, at + size)) for at in range(0, len(chunk), size))
        )
        features = np.vstack([step.result.rows for step in steps])
        return features.tobytes(), replay.label_outcomes, len(steps)

    chunk = replace(chunk, labels=(np.arange(len(chunk)) % 9 == 0).astype(float))
    punctual, in_spans = replayed(len(chunk), True), replayed(len(chunk), False)
    assert punctual[:2] == in_spans[:2] == replayed(777, False)[:2]
    assert punctual[1]["joined"] > 100
    assert in_spans[2] < punctual[2] - 200


def test_a_chargeback_that_is_in_the_book_ahead_of_its_time_trains_nothing(chunk):
    replay = Replay(Settings(), Feedback(None, 2 * 86400))
    chunk, ahead = replace(chunk, labels=(np.arange(len(chunk)) % 9 == 0).astype(float)), 0
    for step in replay.play([chunk]):
        data, known_through = replay._training_data(0), step.clock[0] - 2 * 86400
        sampled = data.sample.rows.meta
        assert (data.reservoir.meta["time"][data.fraud] <= known_through).all()
        assert (sampled["time"][sampled["labelled"]] <= known_through).all()
        ahead += replay.detector.training_data(0).fraud.sum() - data.fraud.sum()
    assert ahead > 100
