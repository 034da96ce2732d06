"""What a large list costs: to load, to reach three workers, in pauses, and in speed."""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.live.bench import records_of, simulate
from benchmarks.timing import print_table
from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import Rig
from tests.stream.traffic import changed, trained_model
from worker.detection.alerting.rules import RuleSet
from worker.detection.detector import Detector
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.lists.loading import read_list
from worker.native.key_set import KeySet
from worker.settings import Settings
from worker.settings.rules import read_rules
from worker.store.rules import RuleStore

_RULES = """
[[rules]]
name = "listed"
when = { card = { in_list = "cards" } }

[[rules]]
name = "probe"
when = { merchant = "probe" }
"""
_WORKERS = 3
_PROBE_EVERY_S = 0.02
_BATCH = 8192


def write_list(path: Path, entries: int, edition: int) -> Path:
    path.write_text("".join(f"tok_{edition}_{number}\n" for number in range(entries)))
    return path


def speed(folder: Path, entries: int, events: int) -> list[list[str]]:
    """Decode and score in one process, and time the rule apart from the rest, by CPU.

    The rule runs once after each batch, so the list is as cold in the cache as it is in a worker.
    """
    settings = Settings()
    keys = read_list("cards", write_list(folder / "0.txt", entries, 0), settings.input, ["card"])
    lists = {("cards", "card"): KeySet(keys.keys["card"])}
    rules = RuleSet(read_rules(folder / "rules.toml")[:1], settings.input, lists)
    decoder = Decoder(settings.input, CardNames(settings.input, may_number=False))
    detector = Detector(settings)
    detector.adopt(0)
    detector.use(trained_model())
    records, spent_s = records_of(simulate(events, cards=events // 2)), []
    while values := [value for _, value in islice(records, _BATCH)]:
        offsets, start = np.arange(len(values)), time.process_time()
        result = detector.score(decoder.decode(values, offsets * 0, offsets, ()).events)
        scored = time.process_time()
        rules.any_with("flag", rules.matches(result.events, result.feature_rows))
        spent_s.append((scored - start, time.process_time() - scored))
    rest_ns, rule_ns = np.median(spent_s, axis=0) / _BATCH * 1e9
    cost = f"{rule_ns:.0f} ns beside {rest_ns:,.0f}: {100 * rule_ns / rest_ns:.1f}%"
    return [["The rule's CPU for each event, beside decoding and scoring", cost]]


def live(folder: Path, entries: int) -> list[list[str]]:
    """Replace the list while every worker gets probes, whose alerts' delays bound any pause."""
    first, second = (
        write_list(folder / f"{it}.txt", size, it) for it, size in ((1, 1), (2, entries))
    )
    with KafkaServer() as kafka, RedisServer() as redis, Rig(kafka, redis, folder, _WORKERS) as rig:
        rig.pin(trained_model())
        _succeed(rig, "lists", "load", "cards", str(first))
        _succeed(rig, "rules", "apply", str(folder / "rules.toml"))
        workers = [rig.start() for _ in range(_WORKERS)]
        for worker in workers:
            worker.await_event("partition_restored")
        _probe(rig, "warm", _for_s(3))
        _probe(rig, "quiet", _for_s(5))
        with ThreadPoolExecutor(1) as pool:
            begun = time.time()
            loading = pool.submit(_succeed, rig, "lists", "load", "cards", str(second))
            _probe(rig, "loading", lambda: not loading.done())
            loading.result()
        _probe(rig, "loading", _for_s(2), first=10**6)
        served = [it.await_event("list_serving", 2)[1]["timestamp"] for it in workers]
        rig.send([changed(_event(), id="listed", card=f"tok_2_{entries - 1}")])
        rig.drain()
        delays_ms, stored = _delays_ms(rig), RuleStore(rig.redis, rig.settings).find("cards")
    last = max(datetime.fromisoformat(it).timestamp() for it in served)
    assert "listed" in delays_ms, "the list's last entry was not flagged"
    return [
        ["From launching `lists load` until the last worker has the list", f"{last - begun:.2f} s"],
        ["Of that, after it was stored", f"{last - stored.version.since:.2f} s"],
        ["Longest delay of an alert meanwhile, and for 2 s more", f"{delays_ms['loading']:.0f} ms"],
        ["The same in the 5 s before", f"{delays_ms['quiet']:.0f} ms"],
    ]


def _succeed(rig: Rig, *command: str) -> None:
    done = rig.command(*command)
    assert done.returncode == 0, done.stderr


def _event() -> tuple[bytes, bytes]:
    return b"", b'{"time": "2026-03-09T14:00:00Z", "amount": 20}'


def _for_s(seconds: float):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


def _probe(rig: Rig, phase: str, goes_on, first: int = 0) -> None:
    while goes_on():
        for partition in range(_WORKERS):
            first += 1
            probe = changed(_event(), id=f"{phase}-{first}", merchant="probe")
            rig.send([probe], partition=partition)
        time.sleep(_PROBE_EVERY_S)


def _delays_ms(rig: Rig) -> dict[str, float]:
    """The longest time in each phase from a probe's record to its alert's."""
    sent = {json.loads(it.value())["id"]: it.timestamp()[1] for it in rig.read(rig.input, _WORKERS)}
    longest: dict[str, float] = {}
    for alert in rig.read(rig.alerts_topic):
        name = json.loads(alert.value())["event"]["id"]
        phase = name.partition("-")[0]
        longest[phase] = max(longest.get(phase, 0), alert.timestamp()[1] - sent[name])
    return longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, default=300_000)
    parser.add_argument("--only", choices=["speed", "live"])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "rules.toml").write_text(_RULES)
        rows = speed(folder, given.entries, given.events) if given.only != "live" else []
        rows += live(folder, given.entries) if given.only != "speed" else []
    print_table(f"A list of {given.entries:,} card tokens", ["", "Result"], rows)


if __name__ == "__main__":
    main()
