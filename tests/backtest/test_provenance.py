import hashlib

import polars as pl

from tests.backtest.history import backtest, save, traffic
from worker.settings import Settings

NOT_LUHN = "4111111111111112"


def hashes(result):
    return [result.provenance["input"][key] for key in ("events_hash", "labels_hash")]


def test_the_hashes_follow_the_events_and_labels_but_not_the_format(tmp_path):
    rows = traffic()[:100]
    csv = save(rows, tmp_path / "events.csv")
    first = backtest(tmp_path, csv, chunk_rows=7)
    (file,) = first.provenance["input"]["files"]
    assert (file["name"], file["sha256"]) == (
        csv.name,
        hashlib.sha256(csv.read_bytes()).hexdigest(),
    )
    events, labels = hashes(first)
    assert hashes(backtest(tmp_path, rows)) == [events, labels]
    last = pl.int_range(100) == 99
    for change, same in [
        ({"amount": pl.col("amount") + last * 0.01}, [False, True]),
        ({"label": (pl.col("label") == 1) ^ last}, [True, False]),
    ]:
        found = hashes(backtest(tmp_path, rows.with_columns(**change)))
        assert [found[0] == events, found[1] == labels] == same


def test_it_has_the_settings_and_the_mapping_but_no_secret(tmp_path):
    settings = Settings(
        kafka={"client": {"security.protocol": "SASL_SSL", "sasl.password": "hush-1"}},
        redis={"url": "redis://:hush-2@127.0.0.1/0"},
        alerts={"rate": 0.01, "rules": [{"name": "known", "when": {"card": NOT_LUHN}}]},
        input={
            "merchant": "category",
            "card_secret": "hush-3" * 8,
            "registry_url": "http://me:hush-4@127.0.0.1",
            "registry": {"basic.auth.user.info": "me:hush-5"},
            "skip": {"card": [NOT_LUHN]},
        },
    )
    result = backtest(tmp_path, traffic()[:50], settings=settings)
    origin = result.provenance
    assert origin["mapping"] == {"merchant": "category", "skip": {"card": ["************1112"]}}
    assert (origin["version"][:2], origin["settings"]["alerts"]["rate"]) == ("0.", 0.01)
    written = b"".join(path.read_bytes() for path in result.folder.iterdir())
    assert b"hush-" not in written
    assert NOT_LUHN.encode() not in written
