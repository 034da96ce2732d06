"""Made-up card data, planted wherever it could hide, must come out nowhere."""

import json
import random
import struct
import subprocess
import sys

import polars as pl
import pytest

from tests.events.decoding import NOON, SECRET, decode, produce
from tests.events.spellings import any_spelling, leaked
from tests.servers import free_port
from tests.servers.prometheus import open_url
from tests.stream.rig import until
from worker.events.mapping.hashing import key_of
from worker.settings.fields import KEYED_FIELDS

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
SETTINGS = f"""
[[alerts.rules]]
name = "large, like those of {SPACED}"
when = {{ amount = {{ above = 900 }} }}

[[alerts.rules]]
name = "shop"
when = {{ merchant = ["{TRACK}", {NUMBER}] }}
"""
MISTYPED = "5105105105105101"
CARD_RULE = f"""
[[alerts.rules]]
name = "stolen"
when = {{ card = ["{SPACED}", "{MISTYPED}"] }}
"""
_RNG = random.Random(0)
SPELLED = [(field, *any_spelling(_RNG)) for field in KEYED_FIELDS for _ in range(25)]
# A JSON number that is too long to be exact is rejected, so here those are text.
SPELLED = [(f, n, it if len(str(it)) < 20 else str(it)) for f, n, it in SPELLED]
NUMBERS = [NUMBER, MISTYPED, *(number for _, number, _ in SPELLED)]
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
    events += [{"card": "tok_2", field: value} for field, _, value in SPELLED]
    good = len(events)
    events += [{field: f"x{it}"} for field in ("amount", "time") for _, _, it in SPELLED[:20]]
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
        assert leaked(NUMBERS, data) == [], name


def whole(messages):
    return b"".join((it.key() or b"") + it.value() + repr(it.headers()).encode() for it in messages)


def printed(done):
    return (done.stdout + done.stderr).encode()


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
        explain=printed(rig.command("model", "explain", "-", stdin=json.dumps(rig.alerts()[-3:]))),
        check=printed(rig.command("check")),
    )


def test_rekey_and_feedback_publish_no_number_in_a_key_or_a_verdict(make_rig, kafka, tmp_path):
    rig = make_rig(overrides={"input.card_secret": SECRET})
    source = kafka.create_topic(f"{rig.name}-source")
    kafka.create_topic(rig.feedback_topic)
    records = [{"id": it, "card": it, "merchant": it, "amount": 1} for _, _, it in SPELLED]
    rig.send([(None, json.dumps(record).encode()) for record in records], source)
    rekey = rig.start("rekey", source)
    verdicts = tmp_path / f"{NUMBER}.jsonl"
    verdicts.write_text("\n".join(map(json.dumps, records)))
    sent = rig.command("feedback", str(verdicts), "--fraud", "--wait", "0.1")
    until(lambda: len(rig.read(rig.input)) == len(rig.read(rig.feedback_topic)) == len(records))
    assert_clean(
        keys=b"x".join(it.key() for it in rig.read(rig.input)),
        feedback=whole(rig.read(rig.feedback_topic)),
        terminal=printed(sent) + rekey.text.encode(),
    )


def test_without_a_secret_a_stray_stops_nothing_and_its_alert_has_a_lasting_id(make_rig, config):
    ordinary = [{"id": n, "time": NOON + n, "card": f"t{n % 9}", "amount": 5} for n in range(60)]
    odd = [{"id": NUMBER, "card": "t1"}, {"id": "tx", "card": NUMBER}]
    odd = [{"time": NOON + 99, "amount": 999} | it for it in odd]
    rig = make_rig(config=config)
    rig.send([(None, json.dumps(it).encode()) for it in (*ordinary, *odd, odd[0])])
    rig.run()
    assert_clean(alerts=whole(rig.read(rig.alerts_topic)), redis=stored(rig))
    assert [it["event"]["id"] for it in rig.alerts()] == decode(*odd).events.texts("id")


@pytest.mark.parametrize("secret", [False, True])
def test_a_backtest_leaks_nothing(tmp_path, config, secret):
    values, good = planted()
    events = tmp_path / f"events of {NUMBER}.jsonl"
    events.write_bytes(b"\n".join(values))
    if secret:
        config.write_text(f'{SETTINGS}{CARD_RULE}[input]\ncard_secret = "{SECRET}"')
    options = ["--config", config, "--out", tmp_path / "out", "--csv"]
    command = [sys.executable, "-m", "worker", "backtest", events, *options]
    done = subprocess.run(command, capture_output=True, check=True)
    scores = pl.read_parquet(tmp_path / "out/scores.parquet")
    assert scores.height == good
    assert scores["flagged"].sum() >= good - ORDINARY
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert_clean(terminal=done.stdout + done.stderr, parquet=scores.write_csv().encode(), **files)


def test_a_number_in_a_setting_a_header_or_a_files_name_is_not_echoed(tmp_path):
    (table := tmp_path / f"{NUMBER}.csv").write_text(f"amount,paid by {SPACED}\n1,2\n")
    for arguments in (
        ["check", table],
        ["check", tmp_path / f"no {NUMBER}.csv"],
        ["check", table, "--set", f"input.{NUMBER}=1"],
    ):
        command = [sys.executable, "-m", "worker", *arguments]
        assert_clean(terminal=printed(subprocess.run(command, capture_output=True, text=True)))
