"""A live ranker serves until its successor does."""

import sys
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl
import pytest

from tests.detection.traffic import DAY, START, Played, play
from tests.detection.training.test_ranker_training import VERDICTS, labelled, with_fraud
from tests.detection.training.test_refits import restarted
from worker.detection.features.matrix import Rows
from worker.detection.scoring import model as model_module
from worker.detection.scoring.ranker import can_train
from worker.detection.training.trainer import train

FEATURES = [f"x{number}" for number in range(6)]
ALERTS = {"rate": 0.005}
CHANGE = START + 6 * DAY


@pytest.fixture(scope="module")
def frame():
    return with_fraud(days=8)


@pytest.fixture(scope="module")
def taught(frame):
    before = frame.filter(pl.col("time") < CHANGE)
    played = play(before, feedback=VERDICTS, alerts=ALERTS, input={"features": FEATURES})
    assert played.detector.model.ranker
    return played


@pytest.fixture
def no_openmp(monkeypatch):
    class NoOpenMp:
        def find_spec(self, name, *_):
            if name == "lightgbm":
                raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    monkeypatch.setattr(sys, "meta_path", [NoOpenMp(), *sys.meta_path])
    can_train.cache_clear()
    yield
    can_train.cache_clear()


def trees(model):
    return model.ranker.booster.trees.value.tobytes()


def test_a_ranker_outlives_a_release_that_adds_a_built_in_feature(taught, monkeypatch):
    monkeypatch.setattr(model_module, "NAMES", (*model_module.NAMES, "novel"))
    live, training_data = taught.detector.model, [taught.detector.training_data(0)]
    assert not live.suits(taught.settings)
    waiting = train(training_data, live, taught.settings, ranker=False).model
    assert waiting.suits(taught.settings)
    assert trees(waiting) == trees(live)
    succeeded = train(training_data, live, taught.settings)
    assert [notice.event for notice in succeeded.notices][-1] == "ranker_retrained"


def test_an_imported_ranker_outlives_other_settings_though_no_label_is_held(taught, frame):
    live = Played(input={"features": [*FEATURES, "more"]}, seed=5)
    live.detector.use(taught.detector.model)
    live.play(frame.filter(pl.col("time") >= CHANGE))
    assert live.detector.model.suits(live.settings)
    assert trees(live.detector.model) == trees(taught.detector.model)


def test_an_imported_ranker_is_not_replaced_by_a_worse_one_with_a_few_labels(taught, frame):
    live = Played(VERDICTS, alerts=ALERTS, input={"features": FEATURES})
    live.detector.use(taught.detector.model)
    live.play(frame.filter(pl.col("time") >= CHANGE).head(6000))
    assert labelled(live.detector).meta["fraud"].sum() > 10
    assert "ranker_kept" in live.notices
    assert trees(live.detector.model) == trees(taught.detector.model)


def test_a_successor_does_not_take_the_lack_of_a_new_feature_for_fraud(taught, frame):
    later = frame.filter(pl.col("time") >= CHANGE)
    noise = np.random.default_rng(1).normal(size=len(later))
    more = restarted(taught, input={"features": [*FEATURES, "more"]})
    more.play(later[:2000].with_columns(more=noise[:2000]))
    model = more.detector.model
    # As when the next labels arrive, by which time the sample has the feature throughout.
    due = replace(model, facts=msgspec.structs.replace(model.facts, validation=None))
    successor = train([more.detector.training_data(0)], due, more.settings).model
    assert "more" in successor.ranker.booster.names
    booster, examples = successor.ranker.booster, labelled(more.detector)
    frauds = examples.take(examples.meta["fraud"]).matrix(booster.names)
    without = booster.log_odds(Rows.from_matrix(frauds, booster.names))
    frauds[:, booster.names.index("more")] = noise[: len(frauds)]
    with_it = booster.log_odds(Rows.from_matrix(frauds, booster.names))
    assert abs(np.mean(without - with_it)) < 1


def test_without_openmp_a_live_ranker_is_kept_and_its_validation_left_to_others(taught, no_openmp):
    live, training_data = taught.detector.model, [taught.detector.training_data(0)]
    validation = msgspec.structs.replace(live.facts.validation, label_counts={})
    due = replace(live, facts=msgspec.structs.replace(live.facts, validation=validation))
    model, notices = train(training_data, due, taught.settings)
    assert (trees(model), model.facts.validation) == (trees(live), validation)
    assert notices[-1].event == "ranker_not_trained"
    assert "OpenMP" in notices[-1].fields["reason"]


def test_without_openmp_the_forest_keeps_its_own_schedule_and_says_why(no_openmp, monkeypatch):
    # Young profiles are on the edge of drift, so any change to the sample can add refits.
    monkeypatch.setattr("worker.detection.training.drift.has_drifted", lambda *_: False)
    played = play(with_fraud(days=3), feedback=VERDICTS, alerts={"rate": 0.01})
    assert "OpenMP" in played.detector.model.summary()["ranker_verdict"]
    assert not played.detector.refit_due()
    assert len(played.models) <= len(play(with_fraud(days=3), alerts={"rate": 0.01}).models) + 1
