"""What storing events costs the detector, without Kafka: `python -m benchmarks.stored_events`.

Events are scored with refits and snapshots, as in a backlog. Each run is a process of its own.
"""

import argparse
import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import wraps

import numpy as np

from benchmarks.timing import print_table
from worker.demo.simulator import EVENTS_PER_CARD_DAY, Simulator
from worker.detection.detector import Detector
from worker.detection.partition import PartitionState
from worker.detection.precompile import warm_up
from worker.detection.training.trainer import train
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.kafka.polling import BATCH_SIZE
from worker.settings import Settings

STEPS = ("admit", "keep", "training_data", "to_arrays")
HEADER = ["Cards", "Partitions", *(f"`{it}`, CPU ns an event" for it in STEPS), "Peak MB"]
_SNAPSHOT_EVERY = 300_000


def timed(method, spent: Counter):
    @wraps(method)
    def timing(*arguments, **options):
        start = time.thread_time()
        result = method(*arguments, **options)
        spent[method.__name__] += time.thread_time() - start
        return result

    return timing


def batches(settings: Settings, events: int, cards: int, partitions: int):
    decoder = Decoder(settings.input, CardNames(settings.input, may_number=False))
    for chunk in Simulator(cards=cards, events=events, days=events / cards / EVENTS_PER_CARD_DAY):
        values = chunk.values()
        for start in range(0, len(values), BATCH_SIZE):
            offsets = np.arange(len(part := values[start : start + BATCH_SIZE]))
            batch = decoder.decode(part, offsets * 0, offsets, ()).events
            yield replace(batch, partition=(batch.card % np.uint64(partitions)).astype(np.int64))


def measure(events: int, cards: int, partitions: int) -> list[str]:
    settings, spent, unsaved = Settings(), Counter(), 0
    warm_up(settings)
    for step in STEPS:
        setattr(PartitionState, step, timed(getattr(PartitionState, step), spent))
    detector = Detector(settings, partitions)
    for partition in range(partitions):
        detector.adopt(partition)
    for batch in batches(settings, events, cards, partitions):
        for piece in detector.pieces(batch, punctual=False):
            detector.score(piece)
            if detector.refit_overdue():
                parts = map(detector.training_data, detector.partitions)
                detector.use(train(list(parts), detector.model, settings).model)
        if (unsaved := unsaved + len(batch)) >= _SNAPSHOT_EVERY:
            unsaved = 0
            for partition in detector.partitions:
                _ = detector.snapshot(partition), detector.training_data(partition)
            del _
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    figures = cards, partitions, *(1e9 * spent[it] / events for it in STEPS), peak_mb
    return [f"{figure:,.0f}" for figure in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    events = parser.parse_args().events
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        runs = [pool.submit(measure, events, *run) for run in ((100_000, 1), (5000, 1), (5000, 24))]
        print_table("Stored events", HEADER, (run.result() for run in runs))


if __name__ == "__main__":
    main()
