import json

from worker.backtest.sources.accounting import Accounting, no_progress
from worker.backtest.sources.events import FileSource
from worker.backtest.sources.span import Span
from worker.settings import Settings


def test_one_wide_record_widens_no_chunk_but_for_what_a_rule_tests(tmp_path):
    events = [{"time": 1_772_409_600 - n, "amount": 5, "features": {"a": n}} for n in range(500)]
    events[250]["features"] = {f"f{number}": 1 for number in range(400)}
    path = tmp_path / "events.jsonl"
    path.write_text("\n".join(map(json.dumps, events)))
    settings = Settings(alerts={"rules": [{"name": "rare", "when": {"features.f7": 1}}]})
    source = FileSource([path], settings, Span())
    (chunk,) = source.chunks(Accounting(tmp_path, no_progress), sort=True)
    assert (len(chunk), chunk.events.feature_names) == (500, ("a", "f7"))
