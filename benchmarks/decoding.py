"""Decoding speed, from a list of records or a file to an EventBatch.

python -m benchmarks.decoding

Each figure is the best of several rounds of CPU time. Rounds of the things that are compared take
turns, so that a busy machine slows them alike.
"""

import json
import random
import tempfile
import time
from io import BytesIO
from pathlib import Path

import fastavro
import numpy as np
import polars as pl
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.events.decoding import SECRET, Message, decoder_for
from tests.events.registry import Registry, avro_record, proto_message
from worker.events.card_names import CardNames
from worker.events.files.reader import read_events
from worker.settings.input import InputSettings

BATCH = 2000
FILE_ROWS = 500_000
ROUNDS = 15
FEATURES = [f"v{number}" for number in range(30)]
MANY_FEATURES = [f"v{number}" for number in range(120)]
DECLARED = {
    "entities": {"device": "device", "ip": "ip"},
    "codes": {"entry": "channel"},
    "details": {"shop": "merchant"},
    "card_secret": SECRET,
}
GROUPS = {
    "card": ("card", "bin"),
    "total": ("amount", "currency"),
    "seller": ("merchant", "category", "country", "lat", "lon"),
}


def make_events(count):
    draw = random.Random(0)
    return [
        {
            "id": f"tx_{number}",
            "time": f"2026-03-09T14:{number // 60 % 60:02}:{number % 60:02}Z",
            "card": f"tok_{draw.randrange(100_000)}",
            "amount": round(draw.lognormvariate(3, 1), 2),
            "currency": "USD",
            "merchant": f"m_{draw.randrange(5000)}",
            "category": str(5400 + draw.randrange(40)),
            "country": "US",
            "channel": draw.choice(("online", "chip")),
            "approved": draw.random() > 0.02,
            "bin": "999001",
            "lat": round(draw.uniform(30, 45), 2),
            "lon": round(draw.uniform(-120, -75), 2),
        }
        for number in range(count)
    ]


def as_json(records):
    return [json.dumps(record, separators=(",", ":")).encode() for record in records]


def nest(event):
    inner = {name: event[name] for name in ("id", "time", "channel", "approved")}
    inner |= {group: {name: event[name] for name in names} for group, names in GROUPS.items()}
    return {"type": "authorization", "data": {"object": inner}}


def ours(values, batch=BATCH, rejected=0, **mapping):
    """Check that our decoder reads the values properly, and return a job that decodes them."""
    decoder, messages = decoder_for(**mapping), [Message()] * batch
    places = np.zeros(batch, np.int64), np.arange(batch)
    batches = [values[start : start + batch] for start in range(0, len(values), batch)]

    def job():
        return sum(len(decoder.decode(it, *places, messages).events) for it in batches)

    if job() != len(values) - rejected:
        raise RuntimeError(f"Events were lost under {mapping}")
    return job


def json_jobs(events):
    flat, draw = as_json(events), random.Random(1)
    broken = [value[:99] if row % 100 == 0 else value for row, value in enumerate(flat)]
    paths = {name: f"{group}.{name}" for group, names in GROUPS.items() for name in names}
    nested = {"events": "data.object", "keep": {"$.type": "authorization"}, **paths}
    wide = [{name: draw.gauss(0, 1) for name in FEATURES} for _ in events]
    numbered = [it | {"card": f"999001{draw.randrange(10**10):010}"} for it in events]
    declared = as_json(
        it | {"device": f"d_{draw.getrandbits(40):x}", "ip": f"10.0.{row // 256}.{row % 256}"}
        for row, it in enumerate(events)
    )
    escaped = [it | {"merchant": "Café"} for it in events]
    counts = [
        {name: draw.choice((None, 0.0, 1.0, 117.5)) for name in MANY_FEATURES} for _ in events
    ]
    return {
        "Flat JSON, 13 fields": ours(flat),
        "The same, nested four deep, with a filter": ours(as_json(map(nest, events)), **nested),
        "The same, in a list": ours(as_json({"all": [it]} for it in events), events="all"),
        "The same, 1% cut off": ours(broken, rejected=BATCH // 100),
        "The same, with card numbers seen before": ours(as_json(numbered), card_secret=SECRET),
        "The same, with two entities, a code and a detail": ours(declared, **DECLARED),
        "The same, each with an escape in a mapped text": ours(as_json(escaped)),
        "The same, one record a batch": ours(flat, batch=1),
        "30 listed features": ours(as_json(wide), features=FEATURES),
        "120 listed features, of few digits": ours(as_json(counts), features=MANY_FEATURES),
        "30 features in an object": ours(as_json({"features": it} for it in wide)),
    }


def typed_fields(event, names):
    return {name: names[type(value)] for name, value in event.items()}


def avro_jobs(events, registry):
    types = typed_fields(events[0], {str: "string", float: "double", bool: "boolean"})
    schema = avro_record("Payment", **types)
    values, parsed = list(map(registry.add_avro(1, schema), events)), fastavro.parse_schema(schema)
    theirs = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    return {
        "confluent-kafka's AvroDeserializer alone": lambda: list(map(theirs, values)),
        "fastavro alone": lambda: [
            fastavro.schemaless_reader(BytesIO(value[5:]), parsed) for value in values
        ],
        "Avro": ours(values, format="avro", registry_url=registry.url),
    }


def protobuf_jobs(events, registry):
    types = typed_fields(events[0], {str: "string", float: "double", bool: "bool"})
    frame, kind = registry.add_protobuf(
        2, f'name: "p" syntax: "proto3" {proto_message("P", **types)}'
    )
    payment = kind("P")
    values = [frame + b"\0" + payment(**event).SerializeToString() for event in events]
    theirs = ProtobufDeserializer(payment, {"subject.name.strategy.type": "TOPIC"})
    context = SerializationContext("payments", MessageField.VALUE)
    return {
        "confluent-kafka's ProtobufDeserializer alone": lambda: [
            theirs(it, context) for it in values
        ],
        "protobuf alone, parsing only": lambda: [payment.FromString(it[6:]) for it in values],
        "protobuf alone, reading each field": lambda: [
            payment.FromString(it[6:]).ListFields() for it in values
        ],
        "Protobuf": ours(values, format="protobuf", registry_url=registry.url),
    }


def file_jobs(events, folder):
    frame = pl.concat([pl.DataFrame(events)] * (FILE_ROWS // BATCH))
    frame.with_columns(pl.col("time").str.to_datetime(time_zone="UTC")).write_parquet(folder / "p")
    frame.write_csv(folder / "c")
    frame.write_ndjson(folder / "j")
    settings = InputSettings()

    def reading(name):
        cards = CardNames(settings, may_number=True)
        return lambda: sum(len(it.events) for it in read_events([folder / name], settings, cards))

    return {"Parquet": reading("p"), "CSV": reading("c"), "JSON Lines": reading("j")}


def print_table(jobs, count, rounds=ROUNDS):
    """Time the jobs and print their speeds, also as a share of the first job's."""
    best_s = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            best_s[name] = min(best_s[name], time.process_time() - start)
    first = next(iter(jobs))
    print("\n| Input | µs an event | Events a second | Against the first |\n|---|--:|--:|--:|")
    for name, spent in best_s.items():
        share = best_s[first] / spent
        print(f"| {name} | {spent / count * 1e6:.2f} | {count / spent:,.0f} | {share:.0%} |")


def main():
    events = make_events(BATCH)
    print_table(json_jobs(events), BATCH)
    with Registry() as registry:
        print_table(avro_jobs(events, registry), BATCH)
        print_table(protobuf_jobs(events, registry), BATCH)
    with tempfile.TemporaryDirectory() as folder:
        print_table(file_jobs(events, Path(folder)), FILE_ROWS, rounds=3)


if __name__ == "__main__":
    main()
