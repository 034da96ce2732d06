"""Every Prometheus metric. Each is read from `Status` at a scrape, and costs scoring nothing."""

import time
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.registry import Collector

from worker.stream.monitoring.status import OUTCOMES, Status

PREFIX = "fraud_"


class MetricSpec(NamedTuple):
    name: str
    """A name that ends in _total makes it a counter."""
    meaning: str
    read: Callable[[Status], float | Mapping[Any, float] | Histogram | None]
    """A value, or one for each value of the labels. None leaves the metric out."""
    labels: tuple[str, ...] = ()


def _age_s(since: float | None) -> float | None:
    return None if since is None else max(0.0, time.time() - since)


def _of_model(read: Callable[[Any], Any]) -> Callable[[Status], Any]:
    return lambda status: read(model) if (model := status.model) else None


_RELEASE = version("fraud-worker")

_RULE_METRICS = (
    MetricSpec("rules_version", "Of the live rules in force, or 0.", lambda it: it.rules.version),
    MetricSpec(
        "rules_unreadable",
        "Versions of the rules and of their lists that should be in force, but are damaged.",
        lambda it: it.rules.unreadable,
    ),
    MetricSpec(
        "list_version",
        "Of each list that a rule tests.",
        lambda it: {name: version.number for name, version in it.rules.lists.items()},
        ("list",),
    ),
    MetricSpec(
        "rule_hits_total",
        "Committed events that matched the rule.",
        lambda it: it.rules.hits,
        ("rule", "action"),
    ),
    MetricSpec(
        "rule_recent_hits",
        "The rule's latest 10,000 hits on this worker, by label: fraud, genuine or none.",
        lambda it: it.rules.labels,
        ("rule", "label"),
    ),
    MetricSpec(
        "rule_precision",
        "Share of fraud among those of them that have a label.",
        lambda it: it.rules.precision,
        ("rule",),
    ),
    MetricSpec(
        "rule_problem",
        "1 if the rule is inactive, or tests a field or a value that no event has had.",
        lambda it: it.rules.problems,
        ("rule", "problem"),
    ),
)
_FEED_METRICS = (
    MetricSpec(
        "field_presence",
        "Share of the latest events that have the field.",
        lambda it: it.feed.presence,
        ("field",),
    ),
    MetricSpec(
        "field_usual_presence",
        "The same over the last few days, less the time in which it was broken.",
        lambda it: it.feed.usual_presence,
        ("field",),
    ),
    MetricSpec(
        "feed_broken",
        "1 while learning is held because the field vanished, or amounts rose or fell.",
        lambda it: it.feed.broken,
        ("field", "fault"),
    ),
    MetricSpec(
        "input_psi",
        "Population stability index of a model input: the latest events against the sample.",
        lambda it: it.feed.psi,
        ("field",),
    ),
)

METRICS = (
    MetricSpec("worker_info", "The release.", lambda _: {_RELEASE: 1}, ("version",)),
    MetricSpec("ready", "1 if /readyz says so.", lambda it: not it.unready_reasons()),
    MetricSpec(
        "server_up",
        "1 if the server answered when last asked.",
        lambda it: {"kafka": it.kafka_up, "redis": it.redis_up},
        ("server",),
    ),
    MetricSpec(
        "loop_age_seconds", "Time since the loop last went round.", lambda it: it.loop_age_s()
    ),
    MetricSpec(
        "lag_records", "Records past the committed offset.", lambda it: it.lag, ("partition",)
    ),
    MetricSpec(
        "stalled_seconds",
        "Time for which the partition has been behind without a commit.",
        lambda it: it.stalled_s,
        ("partition",),
    ),
    MetricSpec(
        "truncations_total",
        "Times that a partition's log was found to have lost records that were scored.",
        lambda it: it.truncations,
    ),
    MetricSpec(
        "clock_timestamp_seconds",
        "The partition's event time, in seconds since the epoch.",
        lambda it: it.clocks,
        ("partition",),
    ),
    MetricSpec(
        "late_events",
        "Events over an hour behind the partition's clock. The count moves with the partition.",
        lambda it: it.late_events,
        ("partition",),
    ),
    MetricSpec(
        "history_shared",
        "0 while the worker can't exchange merchants' and entities' counts, and has only its own.",
        lambda it: it.history_shared,
    ),
    MetricSpec("entities", "Merchants, BINs and entities in the history.", lambda it: it.entities),
    MetricSpec("records_total", "Records committed.", lambda it: it.counts["records"]),
    MetricSpec(
        "events_total",
        "Events committed, each with one outcome.",
        lambda it: {outcome: it.counts[outcome] for outcome in OUTCOMES},
        ("outcome",),
    ),
    MetricSpec(
        "unscored_events_total",
        "Skipped and rejected events.",
        lambda it: it.causes,
        ("outcome", "cause"),
    ),
    MetricSpec(
        "replayed_records_total",
        "Records read again to rebuild history.",
        lambda it: it.counts["replayed"],
    ),
    MetricSpec("alerts_total", "Alerts committed.", lambda it: it.counts["flagged"]),
    MetricSpec("cases_total", "Alerts that opened a case.", lambda it: it.counts["cases"]),
    MetricSpec(
        "suppressed_total",
        "Events that would have been flagged, but were suppressed.",
        lambda it: it.counts["suppressed"],
    ),
    MetricSpec(
        "amended_outputs_total",
        "Outputs that were changed to fit their topic.",
        lambda it: it.amended,
        ("change",),
    ),
    MetricSpec("failed_commits_total", "Transactions aborted or in doubt.", lambda it: it.aborts),
    MetricSpec(
        "stage_seconds_total",
        "Time by stage. Poll includes waiting for input; decode may overlap the others.",
        lambda it: it.stage_s,
        ("stage",),
    ),
    MetricSpec(
        "snapshot_age_seconds",
        "Age of the oldest committed work that no snapshot holds, or 0.",
        lambda it: {number: _age_s(at) or 0 for number, at in it.unsaved_since.items()},
        ("partition",),
    ),
    MetricSpec("model_info", "The serving model.", _of_model(lambda it: {it.name: 1}), ("model",)),
    MetricSpec(
        "model_age_seconds",
        "Time since the serving model was stored.",
        lambda it: _age_s(it.model_stored_at),
    ),
    MetricSpec("model_pinned", "1 while a model is pinned.", lambda it: it.pinned),
    MetricSpec(
        "model_ranker",
        "1 if the serving model has a ranker, learned from labels.",
        _of_model(lambda it: it.ranker is not None),
    ),
    MetricSpec(
        "model_held_slices",
        "Slices of time left out of the serving model's sample, as surges.",
        _of_model(lambda it: it.facts.held_slices),
    ),
    MetricSpec("refits_total", "Models that this worker trained.", lambda it: it.refits),
    MetricSpec(
        "refits_held_back_total",
        "Refits that were due and not made.",
        lambda it: it.held_back,
        ("cause",),
    ),
    MetricSpec(
        "feedback_total",
        "Verdicts and chargebacks read. Every worker reads all of them.",
        lambda it: it.feedback,
        ("outcome",),
    ),
    MetricSpec(
        "precision",
        "Share of recent verdicts on flagged events that say fraud.",
        lambda it: it.precision,
    ),
    *_RULE_METRICS,
    *_FEED_METRICS,
    MetricSpec(
        "alert_delay_seconds",
        "From the timestamp of an event's record to the commit of its alert.",
        lambda it: it.alert_delay_s,
    ),
)


def registry_of(status: Status, deployment: str) -> CollectorRegistry:
    """Build a registry of the process's metrics and ours, labelled with the deployment's name."""
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status, {"deployment": deployment}))
    ProcessCollector(registry=registry)
    return registry


class _StatusCollector(Collector):
    def __init__(self, status: Status, common: dict[str, str]) -> None:
        self._status, self._common = status, common

    def collect(self) -> Iterator[Metric]:
        yield from map(self._metric, METRICS)

    def _metric(self, spec: MetricSpec) -> Metric:
        name, read = PREFIX + spec.name, spec.read(self._status)
        if isinstance(read, Histogram):
            return self._histogram(name, spec.meaning, read)
        kind = "counter" if name.endswith("_total") else "gauge"
        metric = Metric(name.removesuffix("_total"), spec.meaning, kind)
        if read is None:
            return metric
        # Copying is one step, so the scoring thread can't add a key while we walk the table.
        for key, value in (dict(read) if isinstance(read, Mapping) else {(): read}).items():
            labels = map(str, key if isinstance(key, tuple) else (key,))
            metric.add_sample(
                name, self._common | dict(zip(spec.labels, labels, strict=True)), value
            )
        return metric

    def _histogram(self, name: str, meaning: str, histogram: Histogram) -> Metric:
        """The histogram's samples under our name and labels, without its time of creation."""
        metric, (collected,) = Metric(name, meaning, "histogram"), histogram.collect()
        for sample in collected.samples:
            if (suffix := sample.name.removeprefix(collected.name)) != "_created":
                metric.add_sample(name + suffix, self._common | sample.labels, sample.value)
        return metric
