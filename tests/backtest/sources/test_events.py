import gzip

import polars as pl
import pytest

from tests.backtest.history import backtest, save, traffic
from worker.backtest.report.wording import caveats
from worker.backtest.sources.span import Bound, Span
from worker.errors import SetupError
from worker.settings import Settings


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".csv.gz"])
def test_every_format_gives_the_same_outputs(tmp_path, plain, suffix):
    path = save(traffic(), tmp_path / f"events{suffix.removesuffix('.gz')}")
    if suffix.endswith(".gz"):
        (tmp_path / f"events{suffix}").write_bytes(gzip.compress(path.read_bytes()))
    assert backtest(tmp_path, tmp_path / f"events{suffix}").outputs == plain.outputs


def test_unsorted_rows_are_replayed_by_time_with_ties_in_input_order(tmp_path):
    shuffled = traffic().sample(fraction=1, shuffle=True, seed=1)
    ordered = shuffled.sort("time", maintain_order=True)
    assert ordered["time"].is_duplicated().any()
    result = backtest(tmp_path / "shuffled", shuffled, chunk_rows=1000)
    assert result.scores["id"].equals(ordered["id"])
    assert result.scores.equals(backtest(tmp_path / "ordered", ordered).scores)


def test_files_given_in_any_order_make_one_history(tmp_path, plain):
    days = traffic().with_columns(day=pl.col("time").str.head(10)).partition_by("day")
    result = backtest(tmp_path, days[0], *days[:0:-1])
    assert result.scores.equals(plain.scores)
    assert result.metrics == plain.metrics


def test_every_record_is_accounted_for_and_rejections_are_listed(tmp_path):
    rows = pl.concat([traffic()[:1500], traffic()[1499:1500]]).cast({"amount": pl.String})
    rows[[7, 1200], "amount"] = "lots"
    result = backtest(tmp_path, save(rows, tmp_path / "events.csv"))
    records = result.metrics["records"]
    assert (records["read"], records["repeats"]) == (1501, 1)
    assert records["rejected"] == {"bad_amount": 2}
    assert records["scored"] + records["warm_up"] == len(result.scores) == 1498
    assert pl.read_csv(result.folder / "rejected.csv")["place"].to_list() == [
        f"{tmp_path / 'events.csv'}, row {row} of data" for row in (8, 1201)
    ]


def test_from_and_to_choose_rows_by_time(tmp_path):
    span = Span(Bound.parse("2025-01-07", "--from"), Bound.parse("2025-01-09T01:00+01:00", "--to"))
    result = backtest(tmp_path, traffic(), span=span)
    inside = traffic().filter(pl.col("time") >= "2025-01-07", pl.col("time") < "2025-01-09")
    assert result.scores["id"].equals(inside["id"])
    assert result.metrics["records"]["skipped"] == {"outside_from_and_to": 6000 - len(inside)}


def test_files_have_no_offsets(tmp_path):
    with pytest.raises(SetupError, match="no offsets"):
        backtest(tmp_path, traffic(), span=Span(Bound.parse("20250107", "--from")))


def test_a_mapping_that_spoils_the_result_is_pointed_out(tmp_path, plain):
    events = traffic()[:100].with_columns(id="channel", amount=-pl.col("amount"))
    settings = Settings(input={"card": "crad", "lat": "latitude"})
    result = backtest(tmp_path, save(events, tmp_path / "a.jsonl"), settings=settings)
    for setting in ("input.card", "input.lat", "input.purchases", "input.id"):
        assert setting in " ".join(caveats(result.metrics))
    assert "input." not in " ".join(caveats(plain.metrics))
