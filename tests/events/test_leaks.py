"""Made-up card data, planted wherever it could hide, must come out nowhere."""

import json
import struct
import subprocess
import sys

import polars as pl
import pytest

from tests.events.decoding import NOON, SECRET, produce
from tests.servers import free_port
from tests.servers.prometheus import open_url
from tests.stream.rig import until
from worker.events.keys import key_of

NUMBER = "4000056655665556"
SPACED = "4000 0566 5566 5556"
CVV = "cvv=7391"
TRACK = f"{NUMBER}=29041018765432100"
FORBIDDEN = [
    *(
        text.encode(code)
        for text in (NUMBER[:12], SPACED, CVV, TRACK[17:], SECRET)
        for code in ("utf-8", "utf-32-le")
    ),
    struct.pack("<q", int(NUMBER)),
    struct.pack("<d", int(NUMBER)),
    struct.pack("<Q", key_of(NUMBER)),  # A hash without a secret can be searched.
]
SETTINGS = """
[[alerts.rules]]
name = "large"
when = { amount = { above = 900 } }
"""
ORDINARY = 1500


def planted():
    """Ordinary traffic, then large payments with card data in each field, then broken records."""
    extra = {"cvv": CVV, "track2": TRACK, "details": {"pan": NUMBER}}
    events = [
        {"card": f"tok_{n % 50}" if n % 9 else NUMBER, "amount": 5 + n % 37}
        for n in range(ORDINARY)
    ]
    events += [{"card": it} for it in (NUMBER, int(NUMBER), SPACED, TRACK)]
    fields = ("id", "merchant", "bin", "category", "country", "currency", "channel")
    events += [
        {"card": "tok_1", field: it} for field in fields for it in (NUMBER, f"{TRACK} {CVV}")
    ]
    good = len(events)
    events += [{field: f"{TRACK} {CVV}"} for field in ("amount", "time", "lat", "approved")]
    events += [{"amount": int(NUMBER)}, {"features": {NUMBER: 1}}, {"card": {"pan": NUMBER}}]
    dated = [{"time": NOON + 60 * n, "amount": 999} | extra | it for n, it in enumerate(events)]
    values = [json.dumps(event).encode() for event in dated]
    values += [values[-1][:-5], TRACK.encode(), b"\xff" + values[0], NUMBER.encode()]
    return values, good


def assert_clean(**outputs):
    for name, data in outputs.items():
        assert data, f"there is no {name} to search"
        assert [secret for secret in FORBIDDEN if secret in data] == [], name


def whole(messages):
    return b"".join((it.key() or b"") + it.value() + repr(it.headers()).encode() for it in messages)


def stored(rig):
    parts = []
    for key in rig.redis.scan_iter(f"{rig.name}*"):
        hashed = rig.redis.type(key) == b"hash"
        values = (
            [it for pair in rig.redis.hgetall(key).items() for it in pair]
            if hashed
            else [rig.redis.get(key)]
        )
        parts += [key, *values]
    return b"".join(parts)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "settings.toml").write_text(SETTINGS)
    return tmp_path / "settings.toml"


def test_the_search_finds_what_is_planted():
    with pytest.raises(AssertionError, match="input"):
        assert_clean(input=b"".join(planted()[0]))


def test_a_worker_leaks_nothing(make_rig, kafka, config):
    port, (values, good) = free_port(), planted()
    rig = make_rig(overrides={"http.port": port}, config=config)
    produce(
        kafka, rig.input, [{"key": TRACK, "value": it, "headers": {NUMBER: CVV}} for it in values]
    )

    refusing = rig.start()
    assert refusing.wait() == 2
    assert "CARD_SECRET" in refusing.text

    worker = rig.start(environment={"FRAUD_INPUT__CARD_SECRET": SECRET})
    rig.drain()
    url = f"http://127.0.0.1:{port}/metrics"
    metrics = until(lambda: b"rejected" in (page := open_url(url).read()) and page)
    worker.stop()
    assert {it["source"]["offset"] for it in rig.alerts()} >= set(range(ORDINARY, good))
    assert len(rig.dead_letters()) == len(values) - good
    assert_clean(
        alerts=whole(rig.read(rig.alerts_topic)),
        dead_letters=whole(rig.read(rig.dead_letter_topic)),
        redis=stored(rig),
        logs=(refusing.text + worker.text).encode(),
        metrics=metrics,
    )


def test_a_backtest_leaks_nothing(tmp_path, config):
    values, good = planted()
    (tmp_path / "events.jsonl").write_bytes(b"\n".join(values))
    options = ["--config", config, "--out", tmp_path / "out", "--csv"]
    command = [sys.executable, "-m", "worker", "backtest", tmp_path / "events.jsonl", *options]
    done = subprocess.run(command, capture_output=True, check=True)
    scores = pl.read_parquet(tmp_path / "out/scores.parquet")
    assert scores.height == good
    assert scores["flagged"].sum() >= good - ORDINARY
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert_clean(terminal=done.stdout + done.stderr, parquet=scores.write_csv().encode(), **files)
