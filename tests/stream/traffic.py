"""Input for tests of delivery, and a model to pin."""

import json
from functools import cache

import numpy as np

from worker.demo.simulator import Simulator
from worker.detection.detector import Detector
from worker.detection.training.trainer import train
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.settings import Settings

WITNESSED = {
    "alerts.rules": [{"name": "witness", "when": {"amount": {"at_least": 20, "below": 21}}}]
}
"""Flags about one event in a hundred whatever the model, so the right alerts are known."""

FLAG_ALL = {"alerts.rules": [{"name": "all", "when": {"amount": {"at_least": -1e9}}}]}


@cache
def traffic(events, cards=500, seed=0, attacks=None):
    """Pairs of key and value, at two or three events a card a day."""
    days = max(2, events // cards * 2 // 5)
    simulator = Simulator(cards=cards, events=events, days=days, seed=seed, attacks=attacks)
    return [pair for chunk in simulator for pair in zip(chunk.keys(), chunk.values(), strict=True)]


def changed(record, **fields):
    key, value = record
    return key, json.dumps(json.loads(value) | fields).encode()


def detector_after(records, settings=None):
    """A detector whose one partition has seen the records, refitting as they came."""
    settings = settings or Settings()
    decoder = Decoder(settings.input, CardNames(settings.input, may_number=False))
    offsets = np.arange(len(records))
    events = decoder.decode([value for _, value in records], offsets * 0, offsets, ()).events
    detector = Detector(settings)
    detector.adopt(0)
    for piece in detector.pieces(events):
        detector.score(piece)
        if detector.refit_due():
            model = train([detector.training_data(0)], detector.model, settings).model
            detector.use(model) if model else detector.skip_refit()
    return detector


@cache
def trained_model(seed=0):
    return detector_after(traffic(6000, seed=100 + seed, attacks=0)).model
