import json
from itertools import islice
from uuid import uuid4

import polars as pl
import pytest
from confluent_kafka import Consumer, TopicPartition

from worker.demo.feed import paced, send_traffic, write_traffic
from worker.demo.simulator import Simulator
from worker.errors import SetupError
from worker.kafka.producer import Sender
from worker.settings import load_settings

FAST = 10**9


@pytest.fixture
def settings(kafka):
    topic = kafka.create_topic(f"simulated-{uuid4().hex}", 2)
    where = {"bootstrap_servers": kafka.bootstrap_servers, "input_topic": topic}
    return load_settings(flags={"kafka": where})


def ids_on_topic(settings):
    config = {"bootstrap.servers": settings.kafka.bootstrap_servers, "group.id": "unused"}
    places = [TopicPartition(settings.kafka.input_topic, number, 0) for number in range(2)]
    with Consumer(config | {"enable.auto.commit": False}) as consumer:
        consumer.assign(places)
        count = sum(consumer.get_watermark_offsets(place)[1] for place in places)
        events = [(it.key(), json.loads(it.value())) for it in consumer.consume(count, 30)]
    assert all(key.decode() == event["card"] for key, event in events)
    return sorted(int(event["id"].removeprefix("tx_")) for _, event in events)


@pytest.mark.parametrize("skip", [0, 7, 55_000, 70_000])
def test_pacing_gives_every_event_after_those_skipped(skip):
    steps = paced(Simulator(events=60_000), FAST, step_s=1e-5, skip=skip)
    ids = [name for traffic in steps for name in traffic.frame["id"]]
    assert ids == [f"tx_{number}" for number in range(skip, 60_000)]


def test_an_empty_topic_gets_every_event_keyed_by_card(settings):
    assert send_traffic(Simulator(events=900), settings, rate=FAST, resume=False) == 900
    assert ids_on_topic(settings) == list(range(900))


def test_a_topic_with_records_is_refused_unless_the_simulation_resumes(settings):
    simulator, sender = Simulator(events=900), Sender(settings, settings.kafka.input_topic)
    (traffic,) = simulator
    sender.send(islice(zip(traffic.keys(), traffic.values(), strict=True), 300))
    sender.finish()
    with pytest.raises(SetupError, match="has had records already"):
        send_traffic(simulator, settings, rate=FAST, resume=False)
    assert send_traffic(simulator, settings, rate=FAST, resume=True) == 600
    assert ids_on_topic(settings) == list(range(900))


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.parquet", pl.read_parquet), ("a.CSV", pl.read_csv), ("a.jsonl", pl.read_ndjson)],
)
def test_a_file_has_every_event_with_its_label(tmp_path, name, read):
    write_traffic(Simulator(events=6000), tmp_path / name)
    written = read(tmp_path / name)
    assert (len(written), set(written["label"])) == (6000, {0, 1})


def test_an_existing_file_is_never_overwritten(tmp_path):
    path = tmp_path / "real.csv"
    path.write_text("precious")
    with pytest.raises(SetupError, match="File exists"):
        write_traffic(Simulator(events=10), path)
    assert path.read_text() == "precious"
