"""A deployment of real worker processes, with topics and a name of its own."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

from worker.errors import SetupError
from worker.kafka.clients import consumer_config, producer_config
from worker.settings import load_settings
from worker.store.models import Models
from worker.store.redis import connect
from worker.stream.monitoring.status import Status
from worker.stream.worker import run_worker

TOPICS = ("input_topic", "alerts_topic", "dead_letter_topic", "feedback_topic")
_OF_THE_CARD = (
    *("card_events_1h", "card_events_month", "card_age_days", "card_gap_s", "card_declines"),
    *("hour_rarity", "category_rarity", "card_purchases", "card_average_amount", "travel_km"),
)


def until(condition, what="the condition", timeout_s=120):
    """Wait for something true, and return it."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Process:
    """A running command and its log."""

    def __init__(self, arguments, environment, log_path):
        self._log_path = log_path
        with log_path.open("w") as log:
            self._popen = subprocess.Popen(arguments, env=environment, stderr=log)

    @property
    def text(self):
        return self._log_path.read_text()

    @property
    def pid(self):
        return self._popen.pid

    @property
    def alive(self):
        return self._popen.poll() is None

    def events(self, *names):
        lines = self.text.rpartition("\n")[0].splitlines()
        records = (json.loads(line) for line in lines if line.startswith("{"))
        return [record for record in records if record["event"] in names]

    def await_event(self, name, count=1):
        def seen():
            alive, found = self.alive, self.events(name)
            assert alive or len(found) >= count, f"it ended before {name}:\n{self.text[-3000:]}"
            return len(found) >= count and found

        return until(seen, f"{name} in {self._log_path}")

    def peak_bytes(self):
        """The most memory that it has held, on Linux."""
        status = Path(f"/proc/{self._popen.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def signal(self, number):
        self._popen.send_signal(number)

    def wait(self, timeout_s=120):
        return self._popen.wait(timeout_s)

    def kill(self):
        self._popen.kill()
        return self._popen.wait()

    def stop(self):
        """SIGTERM, within Kubernetes' default grace period. Returns the final counts."""
        self.signal(signal.SIGTERM)
        assert self.wait(30) == 0, self.text[-3000:]
        return self.events("worker_stopped")[0]


class Threaded:
    """A worker in this process, which starts sooner and shows its status."""

    def __init__(self, settings):
        self.status, self._stop = Status(), threading.Event()
        pool = ThreadPoolExecutor(1)
        self._run = pool.submit(run_worker, settings, self._stop, self.status)
        pool.shutdown(wait=False)

    @property
    def alive(self):
        return not self._run.done()

    @property
    def text(self):
        return "".join(traceback.format_exception(self._run.exception()))

    def await_ready(self):
        until(lambda: self.status.ready or not self.alive, "the worker to be ready")
        assert self.alive, self.text
        return self

    def await_failure(self):
        """The one line that it stopped with."""
        error = self._run.exception(120)
        assert isinstance(error, SetupError), self.text
        assert "\n" not in str(error)
        return str(error)

    def kill(self):
        self._stop.set()
        self._run.exception(60)

    def stop(self):
        self._stop.set()
        self._run.result(30)
        return self.status.counts


class Rig:
    """Use it in a `with` block. `overrides` are dotted settings."""

    def __init__(self, kafka, redis, folder, partitions=1, overrides=None, config=None):
        self.name = f"rig-{uuid.uuid4().hex[:10]}"
        self.kafka, self.partitions, self.processes = kafka, partitions, []
        self._folder, self.config, self._redis_server = folder, config, redis
        self._own = {"name": self.name, **{f"kafka.{it}": f"{self.name}-{it}" for it in TOPICS}}
        self.flags = {
            **self._own,
            "redis.url": redis.url,
            "http.port": 0,
            "kafka.bootstrap_servers": kafka.bootstrap_servers,
            **(overrides or {}),
        }
        self.settings = load_settings(config, nested(self.flags))
        self.input, self.alerts_topic, self.dead_letter_topic, self.feedback_topic = (
            getattr(self.settings.kafka, topic) for topic in TOPICS
        )
        if self.input.startswith(self.name):
            kafka.create_topic(self.input, partitions)
        kafka.create_topic(self.alerts_topic)
        kafka.create_topic(self.dead_letter_topic)
        self.redis = connect(self.settings)
        self.models = Models(self.redis, self.settings)
        self._producer = Producer(producer_config(self.settings, log_level=0))
        self._observer = self.consumer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()

    def consumer(self, **extra):
        return Consumer(consumer_config(self.settings, log_level=0, **extra))

    def arguments(self, *command, overrides=None):
        flags = self.flags | (overrides or {})
        sets = [part for key, value in flags.items() for part in ("--set", f"{key}={value}")]
        return [*command, *sets, *(["--config", str(self.config)] if self.config else [])]

    def start(self, *command, overrides=None, environment=None):
        arguments = self.arguments(*(command or ["run"]), overrides=overrides)
        process = Process(
            [sys.executable, "-m", "worker", *arguments],
            os.environ | (environment or {}),
            self._folder / f"{self.name}-{len(self.processes)}.log",
        )
        self.processes.append(process)
        return process

    def command(self, *command, overrides=None, stdin=None):
        """Run a command that ends by itself."""
        arguments = [sys.executable, "-m", "worker", *self.arguments(*command, overrides=overrides)]
        return subprocess.run(arguments, input=stdin, capture_output=True, text=True, timeout=120)

    def thread(self, overrides=None):
        settings = load_settings(self.config, nested(self.flags | (overrides or {})))
        self.processes.append(Threaded(settings))
        return self.processes[-1]

    def run(self, overrides=None):
        """Work through what has been sent, then stop. Returns the counts."""
        worker = self.thread(overrides).await_ready()
        self.drain()
        return worker.stop()

    def send(self, records, topic=None, **placement):
        """`records` are pairs of key and value."""
        for count, (key, value) in enumerate(records, 1):
            self._producer.produce(topic or self.input, value, key, **placement)
            if count % 50_000 == 0:
                self._producer.flush()
        assert self._producer.flush(120) == 0

    def send_anew(self, records):
        """With a new producer, for a broker that has forgotten the old one's sequence numbers."""
        self._producer = Producer(producer_config(self.settings, log_level=0))
        self.send(records)

    def partitions_seen(self):
        """Refresh the number of partitions that `send` spreads keys over."""
        return len(self._producer.list_topics(self.input, 30).topics[self.input].partitions)

    def _places(self):
        return [TopicPartition(self.input, number) for number in range(self.partitions)]

    def committed(self):
        return [max(0, place.offset) for place in self._observer.committed(self._places(), 30)]

    def ends(self):
        self._observer.list_topics(self.input, 30)  # Or it goes on asking a former leader.
        return [self._observer.get_watermark_offsets(place, 30)[1] for place in self._places()]

    def drain(self, timeout_s=120):
        """Wait until everything that was sent is committed."""

        def drained():
            assert any(it.alive for it in self.processes), self.processes[-1].text[-3000:]
            try:
                return self.committed() == self.ends()
            except KafkaException:
                return False

        until(drained, "the input to be committed", timeout_s)

    def read(self, topic, partitions=1):
        """Every committed record, once no transaction on the topic is open."""
        places = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(partitions)]
        everything = self.consumer(isolation_level="read_uncommitted")
        ends = {it.partition: everything.get_watermark_offsets(it, 30)[1] for it in places}
        consumer, records = self.consumer(enable_partition_eof=True), []
        consumer.assign(places)

        def finished():
            for message in consumer.consume(100_000, 0.05):
                if not message.error():
                    records.append(message)
                elif message.offset() >= ends.get(message.partition(), 0):
                    ends.pop(message.partition(), None)
            return not ends

        until(finished, f"the end of {topic}")
        consumer.close()
        return records

    def alerts(self):
        """In the order of their events, repeats included."""
        alerts = [json.loads(message.value()) for message in self.read(self.alerts_topic)]
        return sorted(alerts, key=lambda it: (it["source"]["partition"], it["source"]["offset"]))

    def dead_letters(self):
        return [json.loads(message.value()) for message in self.read(self.dead_letter_topic)]

    def expected_alerts(self):
        """What one undisturbed worker with our pinned model makes of the input, less the ids."""
        overrides = {key: value for key, value in self.flags.items() if key not in self._own}
        overrides["kafka.input_topic"] = self.input
        place = (self.kafka, self._redis_server, self._folder, self.partitions)
        with Rig(*place, overrides, self.config) as twin:
            twin.pin(self.models.load_serving(self.models.catalog()))
            twin.run()
            return anonymous(twin.alerts())

    def assert_undisturbed(self):
        """Check the alerts against `expected_alerts`, as far as they are repeatable."""
        alerts, expected = anonymous(self.alerts()), self.expected_alerts()
        if self.partitions == 1:
            assert alerts == expected
        else:
            assert len({json.dumps(it["source"]) for it in alerts}) == len(alerts)
            assert apart_from_shared_counts(alerts) == apart_from_shared_counts(expected)

    def pin(self, model):
        self.models.publish(model)
        self.models.pin(model.name)


def anonymous(alerts):
    """Without the ids, which depend on the deployment's name."""
    assert alerts, "there are no alerts to compare"
    return [alert | {"alert_id": None, "case_id": None} for alert in alerts]


def apart_from_shared_counts(alerts):
    """The alerts that a rule raised, each with the features that rest on its card alone."""
    ruled = [it for it in alerts if any(why["code"].startswith("rule:") for why in it["reasons"])]
    assert ruled, "no rule flagged an event"
    return [(it["source"], it["event"], [*map(it["features"].get, _OF_THE_CARD)]) for it in ruled]


def nested(flags):
    root = {}
    for key, value in flags.items():
        *tables, leaf = key.split(".", 2)
        table = root
        for name in tables:
            table = table.setdefault(name, {})
        table[leaf] = value
    return root
