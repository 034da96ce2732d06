"""Read a finished backtest back from its folder. The first release's have fewer files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from worker.errors import SetupError

_ALERT = pl.Schema(
    {
        "case_id": pl.String(),
        "risk": pl.Float64(),
        "event": pl.Struct(
            dict.fromkeys(("id", "time", "card", "currency"), pl.String())
            | {"amount": pl.Float64()}
        ),
        "reasons": pl.List(pl.Struct({"text": pl.String()})),
    }
)
_FRAUDS = pl.Schema({"case_id": pl.String(), "frauds": pl.Int64()})
_UNREADABLE = (OSError, ValueError, RecursionError, pl.exceptions.PolarsError)


@dataclass(frozen=True)
class SavedBacktest:
    metrics: dict[str, Any]
    provenance: dict[str, Any]
    """Empty for a backtest of the first release."""
    alerts: pl.DataFrame
    """Each alert's case_id, risk, id, time, card, amount, currency and first reason."""
    frauds: pl.DataFrame
    """Each case_id with its number of frauds, where that is known."""


def read_backtest(folder: Path) -> SavedBacktest:
    if not (folder / "metrics.json").is_file():
        raise SetupError(f"{folder} holds no metrics.json: name the --out folder of a backtest.")
    name = "metrics.json"
    try:
        metrics = _object(folder / name, "alerts_written", "from", "to")
        name = "provenance.json"
        provenance = _object(folder / name, "input") if (folder / name).exists() else {}
        name = "alerts.jsonl"
        alerts = _alerts(folder / name, metrics["alerts_written"])
        name = "cases.csv"
        frauds = _frauds(folder / name) if provenance else _FRAUDS.to_frame()
    except _UNREADABLE as error:
        cause = error.strerror if isinstance(error, OSError) else None
        cause = cause or "it is not as a backtest wrote it"
        raise SetupError(f"Can't read {folder / name}: {cause}. Run that backtest again.") from None
    return SavedBacktest(metrics, provenance, alerts, frauds)


def _object(path: Path, *keys: str) -> dict[str, Any]:
    found = json.loads(path.read_bytes())
    if not (isinstance(found, dict) and found.keys() >= set(keys)):
        raise ValueError(path)
    return found


def _alerts(path: Path, count: int) -> pl.DataFrame:
    with path.open("rb") as file:
        lines = pl.read_ndjson(file, schema=_ALERT) if path.stat().st_size else _ALERT.to_frame()
    if len(lines) != count:
        raise ValueError(path)
    return lines.unnest("event").with_columns(
        pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_unit="us", time_zone="UTC"),
        reasons=pl.col("reasons").list.first().struct.field("text"),
    )


def _frauds(path: Path) -> pl.DataFrame:
    with path.open("rb") as file:
        return pl.read_csv(file, columns=_FRAUDS.names(), schema_overrides=_FRAUDS)
