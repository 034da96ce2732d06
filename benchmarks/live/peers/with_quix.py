"""Quix Streams with River's half-space trees, which learn from every event.

Cards live in Quix's state store, with its changelog. Delivery is at least once, and the trees are
River's default ten. It leaves out input checks, repeats, saved models, reasons, cases and feedback.
"""

import tempfile
from collections import Counter

from quixstreams import Application, State
from river import anomaly, preprocessing

from benchmarks.live.peers.features import CardFeatures, new_card
from benchmarks.live.peers.job import COMMIT_EVERY_S, Job, begin, log, log_assignment


class Scorer:
    def __init__(self, alert_rate: float) -> None:
        self.counts = Counter[str]()
        self._features, self._scaler = CardFeatures(), preprocessing.MinMaxScaler()
        self._trees = anomaly.HalfSpaceTrees(seed=0)
        self._filter = anomaly.QuantileFilter(self._trees, 1 - alert_rate)

    def score(self, event: dict, state: State) -> dict | None:
        card = state.get("card") or new_card()
        row = dict(enumerate(self._features.observe(event, card)))
        state.set("card", card)
        self._scaler.learn_one(row)
        row = self._scaler.transform_one(row)
        score = self._trees.score_one(row)
        flagged = self._filter.classify(score)
        # The filter's own learn_one would score the event a second time.
        self._trees.learn_one(row)
        self._filter.quantile.update(score)
        self.counts["records"] += 1
        self.counts["flagged"] += flagged
        return {"event": event, "score": score} if flagged else None


class Announcing(Application):
    """Quix has no public callback for an assignment."""

    def _on_assign(self, *arguments: object) -> None:
        super()._on_assign(*arguments)
        log_assignment()


def application(job: Job, state_folder: str) -> Application:
    return Announcing(
        job.consumer["bootstrap.servers"],
        consumer_group=job.consumer["group.id"],
        auto_offset_reset="earliest",
        commit_interval=COMMIT_EVERY_S,
        consumer_poll_timeout=0.05,
        consumer_extra_config={
            name: value
            for name, value in job.consumer.items()
            if name.startswith(("fetch", "message", "queue"))
        },
        state_dir=state_folder,
        loglevel="WARNING",
    )


def main() -> None:
    job, _ = begin()
    scorer = Scorer(job.alert_rate)
    with tempfile.TemporaryDirectory() as state_folder:
        app = application(job, state_folder)
        alerts = app.dataframe(app.topic(job.input_topic)).apply(scorer.score, stateful=True)
        alerts.filter(bool).to_topic(app.topic(job.alerts_topic))
        app.run()
    log("worker_stopped", **scorer.counts)


if __name__ == "__main__":
    main()
