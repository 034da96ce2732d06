"""Compiles or loads every kernel at start-up, since that takes longer than Kafka allows a poll."""

from dataclasses import fields, replace
from functools import partial

import numpy as np

from worker.arrays import Ints
from worker.detection.alerting.alerts import build_alerts
from worker.detection.detector import Detector
from worker.detection.features.matrix import Rows
from worker.detection.features.observe import observe
from worker.detection.scoring.anomaly import AnomalyModel
from worker.detection.scoring.fraud_rates import FraudRates
from worker.detection.scoring.ranker import Booster
from worker.detection.shared.entities import entity_keys
from worker.detection.shared.observations import Observations, in_time_order
from worker.detection.state.labels import Label, LabelBook
from worker.detection.training.examples import draw_examples
from worker.detection.training.ranker_calibration import calibrate
from worker.detection.training.schedule import WARM_UP_EVENTS
from worker.detection.training.trainer import train
from worker.events import decoder
from worker.events.batch import EventBatch
from worker.native.compiling import Progress, compile_together
from worker.native.jit import is_compiled
from worker.settings import Settings
from worker.settings.detection import AlertSettings, ForestSettings, HistorySettings
from worker.settings.fields import KEYED_FIELDS
from worker.settings.input import InputSettings
from worker.settings.rules import Rule

_SMALL_HISTORY = HistorySettings(recent_events=1000, flagged_events=1000)


class _NoText:
    def column(self, field: str, rows: Ints) -> list[str | None]:
        return [field] * len(rows)


def compile_kernels(settings: Settings, progress: Progress | None = None) -> None:
    """Compile or load the kernels of decoding and detection. By default progress is logged."""
    if is_first_run():
        shares = _warm_up_features, decoder.warm_up, _warm_up_without_features
        compile_together(shares, partial(warm_up, settings), progress)
    else:
        decoder.warm_up()
        warm_up(settings)


def is_first_run() -> bool:
    """Whether much is left to compile, judged by the kernel that takes longest."""
    return not is_compiled(observe)


def _warm_up_features() -> None:
    """Take the shortest way to the two kernels that are slowest to compile."""
    settings = Settings.model_construct(history=_SMALL_HISTORY)
    detector, batch = Detector(settings), _made_up(WARM_UP_EVENTS + 32, settings.input)
    detector.adopt(0)
    detector.score(batch.take(slice(WARM_UP_EVENTS)))
    if model := train([detector.training_data(0)], None, settings).model:
        detector.use(model)
        detector.score(batch.take(slice(WARM_UP_EVENTS, None)))


def _warm_up_without_features() -> None:
    """Reach the kernels of the forest and of labels, which needn't wait for the features'."""
    rows = Rows.zeros(WARM_UP_EVENTS)
    rows.built_in[:] = np.random.default_rng(0).random(rows.built_in.shape)
    model = AnomalyModel.fit(rows, ForestSettings(), 0)
    model.attribute(rows, model.score(rows)[0])
    _warm_up_labels()


def warm_up(settings: Settings) -> None:
    """Run made-up events through every step of a detector, which is then thrown away."""
    alerts = AlertSettings(rules=(Rule(name="any", action="shadow", when={"merchant": "any"}),))
    settings = settings.model_copy(update={"alerts": alerts, "history": _SMALL_HISTORY})
    detector, batch = Detector(settings), _made_up(WARM_UP_EVENTS + 128, settings.input)
    detector.adopt(0)
    detector.add_labels([Label(1, fraud=True, chargeback=True, known_at=0, card=1)])
    rows = detector.score(batch.take(slice(WARM_UP_EVENTS))).feature_rows
    model = train([detector.training_data(0)], None, settings).model
    assert model is not None
    booster = Booster(rows.names, np.zeros(len(rows.names)), model.anomaly.trees)
    detector.use(model)
    scored = detector.score(batch.take(slice(WARM_UP_EVENTS, -32))).events
    detector.add_labels([Label(int(scored.id[0]), fraud=True, chargeback=False, known_at=0)])
    examples = draw_examples([detector.training_data(0).sample], settings.history.horizon)
    rates = FraudRates.count(examples.rows, examples.fraud, examples.weights)
    detector.use(replace(model, ranker=calibrate(booster, examples, 1.0), fraud_rates=rates))
    detector.threshold = 0.0
    for piece in detector.pieces(batch.take(slice(-32, None))):
        build_alerts(detector.score(piece), settings, "")
    detector.add_labels([Label(int(batch.id[-1]), fraud=False, chargeback=False, known_at=0)])
    _warm_up_sharing(detector, batch)
    _warm_up_labels()


def _warm_up_labels() -> None:
    full_book = LabelBook(1)
    for number in (1, 2):
        full_book.add([Label(number, fraud=True, chargeback=True, known_at=number, card=1)])


def _warm_up_sharing(detector: Detector, batch: EventBatch) -> None:
    """Reach the kernels that only several partitions and workers need."""
    in_time_order(batch)
    detector.shared.count_off_the_clock(Observations.of(batch, []))
    entity_keys(batch.card, 0)


def _made_up(count: int, settings: InputSettings) -> EventBatch:
    numbers = np.arange(count)
    columns = {field.name: numbers.astype(np.float64) for field in fields(EventBatch)}
    columns |= dict.fromkeys(
        KEYED_FIELDS, numbers.astype(np.uint64) + np.uint64(1) << np.uint64(20)
    )
    columns |= dict.fromkeys(("currency", "category"), np.ones(count, np.uint64))
    columns |= dict.fromkeys(("remote", "quiet"), np.zeros(count, bool))
    columns |= dict.fromkeys(("partition", "offset", "text_row"), np.zeros(count, np.int64))
    others = {"features": np.empty((count, 0)), "feature_names": (), "text": _NoText()}
    others |= {
        "entities": np.ones((count, len(settings.entities)), np.uint64),
        "entity_names": tuple(settings.entities),
        "codes": np.ones((count, len(settings.codes)), np.uint64),
        "code_names": tuple(settings.codes),
        "detail_names": (),
    }
    return EventBatch(**columns | others)  # type: ignore[arg-type]
