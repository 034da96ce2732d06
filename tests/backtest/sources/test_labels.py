import polars as pl
import pytest

from tests.backtest.history import backtest, save, traffic
from worker.backtest.label_delay import Feedback
from worker.backtest.sources.labels import labels_from_file
from worker.errors import SetupError
from worker.settings import Settings

FIGURES = ("frauds", "average_precision", "precision", "recall", "baselines", "cases")


def labelled_by(folder, labels, suffix=".csv", columns=()):
    table = labels_from_file(save(labels, folder / f"labels{suffix}"), Settings(), columns)
    return backtest(folder, traffic().drop("label"), labels=table)


def figures(result):
    return {name: result.metrics[name] for name in FIGURES}


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_a_file_of_labels_gives_what_a_column_gives(tmp_path, plain, suffix):
    labels = traffic().select("id", fraud=pl.col("label") == 1).reverse()
    assert figures(labelled_by(tmp_path, labels, suffix)) == figures(plain)


def test_a_list_of_frauds_makes_every_other_event_genuine(tmp_path, plain):
    frauds = traffic().filter(label=1).select("amount", Reference="id")
    result = labelled_by(tmp_path, frauds, columns=["reference"])
    assert figures(result) == figures(plain)
    assert result.metrics["labels"]["blank_is_genuine"]


def test_a_few_verdicts_among_the_frauds_leave_every_other_event_genuine(tmp_path, plain):
    reviewed = traffic().filter((pl.col("label") == 1) | plain.scores["flagged"])
    assert set(reviewed["label"]) == {0, 1}
    assert figures(labelled_by(tmp_path, reviewed["id", "label"])) == figures(plain)


def test_analysts_find_genuine_what_a_list_of_frauds_leaves_out(tmp_path):
    feedback = Feedback(verdict_delay_s=1800)
    full = backtest(tmp_path / "full", traffic(), feedback=feedback)
    sparse = traffic().with_columns(pl.col("label").replace(0, None))
    listed = backtest(tmp_path / "listed", sparse, feedback=feedback)
    assert listed.metrics["feedback"] == full.metrics["feedback"]
    assert full.metrics["feedback"]["delivered"] > full.metrics["frauds_caught"]


@pytest.mark.parametrize("secret", [None, "a secret of some length"])
def test_labels_join_ids_that_pass_for_card_numbers(tmp_path, secret):
    settings = Settings(input={"card_secret": secret})
    events = traffic()[:200].with_columns(id=4_815_131_751_004_933 + pl.int_range(pl.len()))
    table = labels_from_file(save(events["id", "label"], tmp_path / "labels.csv"), settings)
    result = backtest(tmp_path, events.drop("label"), settings=settings, labels=table)
    assert result.scores["id"].str.starts_with("id_").sum() >= 15
    assert result.metrics["labels"].items() >= {"unmatched": 0, "unlabelled": 0}.items()


def test_labels_that_are_of_no_use_are_counted_and_listed(tmp_path):
    ids = ["tx_5000", "gone", "tx_5000", "tx_5001", "tx_5001", "tx_5002", None]
    words = ["no", "yes", "yes", "no", "no", "perhaps", "yes"]
    result = labelled_by(tmp_path, pl.DataFrame({"id": ids, "label": words}))
    assert result.metrics["labels"] == {
        "fraud": 1,
        "genuine": 1,
        "unlabelled": 5998,
        "blank_is_genuine": True,
        "unmatched": 1,
        "repeated": 1,
        "corrected": 1,
        "rejected": 2,
    }
    assert pl.read_csv(result.folder / "unmatched.csv").rows() == [("gone", True)]
    assert pl.read_csv(result.folder / "rejected.csv")["cause"].to_list() == ["bad_label", "no_id"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_the_label_known_last_counts_wherever_it_stands(tmp_path, suffix):
    known_at = ["2025-03-02T00:00:00Z", "2025-03-01T00:00:00Z"]
    labels = pl.DataFrame({"id": ["tx_5000"] * 2, "fraud": [True, False], "known_at": known_at})
    assert labelled_by(tmp_path, labels, suffix).metrics["frauds"] == 1


def test_an_ambiguous_date_matters_only_between_conflicting_labels(tmp_path):
    labels = pl.DataFrame({"id": "tx_5000", "fraud": [True, False], "known_at": "01/02/2025"})
    assert labelled_by(tmp_path, labels[:1]).metrics["frauds"] == 1
    with pytest.raises(SetupError, match="day_first"):
        labelled_by(tmp_path, labels)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_file_without_a_label_column_is_refused(tmp_path, suffix):
    with pytest.raises(SetupError, match="--label-columns"):
        labelled_by(tmp_path, traffic()["id", "amount"], suffix)


def test_labels_join_an_id_of_several_parts_that_they_give_in_one_column(tmp_path):
    settings = Settings(input={"id": ["till", "count"]})
    events = traffic()[:200].with_columns(
        till=48_151_317, count=51_004_933 + pl.int_range(pl.len())
    )
    labels = events.select("label", id=pl.format("{}:{}", "till", "count"))
    table = labels_from_file(save(labels, tmp_path / "labels.csv"), settings, ["id", "label"])
    result = backtest(tmp_path, events.drop("label"), settings=settings, labels=table)
    assert result.metrics["labels"].items() >= {"unmatched": 0, "unlabelled": 0}.items()
