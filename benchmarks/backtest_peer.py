"""A backtest as a pandas and scikit-learn user would write it.

    python -m benchmarks.backtest_peer OUT FILE
    python -m benchmarks.backtest_peer OUT TOPIC BOOTSTRAP_SERVERS

It drops repeated ids and has 15 vectorised features without look-ahead: amounts against the card,
merchant and category, rarities, bursts, declines and travel speed. It refits daily on a sample of
the last 30 days, and writes scores as Parquet, alerts as JSON Lines and two metrics. It holds all
the input in memory. It leaves out input checks, card-number checks, the further features of our
ranker, a card's memory of recent risk, reasons, cases, baselines, daily metrics and the report.
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

DAY_S = 86400
SAMPLE = 25_600
RATE = 0.002


def read_file(path: Path) -> pd.DataFrame:
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    if path.suffix == ".csv":
        return pd.read_csv(path, engine="pyarrow")
    return pd.read_json(path, lines=True, engine="pyarrow")


def read_topic(topic: str, servers: str) -> pd.DataFrame:
    from confluent_kafka import Consumer, TopicPartition

    properties = {"bootstrap.servers": servers, "group.id": "peer", "enable.auto.commit": False}
    consumer = Consumer(properties | {"fetch.queue.backoff.ms": 5, "log_level": 3})
    partitions = consumer.list_topics(topic).topics[topic].partitions
    places = [TopicPartition(topic, partition, 0) for partition in partitions]
    left = sum(consumer.get_watermark_offsets(place)[1] for place in places)
    consumer.assign(places)
    frames = []
    while left:
        if values := [record.value() for record in consumer.consume(min(left, 100_000), 1)]:
            frames.append(
                pd.read_json(io.BytesIO(b"\n".join(values)), lines=True, engine="pyarrow")
            )
            left -= len(values)
    consumer.close()
    return pd.concat(frames, ignore_index=True)


def earlier_mean(values: pd.Series, groups: np.ndarray) -> pd.Series:
    grouped = values.groupby(groups, sort=False)
    return (grouped.cumsum() - values) / grouped.cumcount().replace(0, np.nan)


def recent_sum(values: np.ndarray, groups: np.ndarray, seconds: np.ndarray, window_s: int):
    """A rolling sum by group. `groupby().rolling()` is far slower: it loops in Python."""
    keys = groups.astype(np.int64) * 2**32 + seconds
    order = np.argsort(keys, kind="stable")
    totals = np.append(0, values[order].cumsum())
    sums = np.empty(len(values))
    sums[order] = totals[1:] - totals[keys[order].searchsorted(keys[order] - window_s)]
    return sums


def rarity(values: np.ndarray, groups: np.ndarray) -> pd.Series:
    """1 / (the share of the group's events so far that have this value)."""
    rows = pd.Series(groups.astype(np.int64) * (values.max() + 2) + values)
    same, every = (rows.groupby(keys, sort=False).cumcount() + 1 for keys in (rows, groups))
    return every / same


def features(events: pd.DataFrame, seconds: np.ndarray) -> np.ndarray:
    names = ("card", "merchant", "category", "country", "bin")
    card, merchant, category, country, issuer = (events[name].factorize()[0] for name in names)
    moved = events[["lat", "lon"]].assign(s=seconds).groupby(card, sort=False).diff()
    amount, ones = events["amount"].astype(float), np.ones(len(events))
    usual = earlier_mean(amount, card)
    spread = np.sqrt((earlier_mean(amount**2, card) - usual**2).clip(lower=0))
    columns = [
        amount,
        amount / usual,
        (amount - usual) / (spread + 1),
        amount / earlier_mean(amount, merchant),
        amount / earlier_mean(amount, category),
        recent_sum(ones, card, seconds, 3600),
        recent_sum(amount.to_numpy(), card, seconds, DAY_S) / usual,
        recent_sum(1 - events["approved"].to_numpy(float), card, seconds, 3600),
        recent_sum(ones, merchant, seconds, 3600),
        recent_sum(ones, issuer, seconds, 3600),
        rarity(category, card),
        rarity(country, card),
        rarity(seconds % DAY_S // 3600, card),
        np.hypot(moved["lat"], moved["lon"]) / (moved["s"] + 60),
        moved["s"],
    ]
    return np.nan_to_num(np.column_stack(columns).astype(np.float32), posinf=0, neginf=0)


def replay(rows: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores, flagged = np.full(len(rows), np.nan), np.zeros(len(rows), bool)
    rng = np.random.default_rng(0)
    starts = np.flatnonzero(np.diff(seconds // DAY_S)) + 1
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        first = seconds.searchsorted(seconds[start] - 30 * DAY_S)
        sample = rows[rng.integers(first, start, min(SAMPLE, start - first))]
        forest = IsolationForest(random_state=0).fit(sample)
        scores[start:stop] = -forest.score_samples(rows[start:stop])
        threshold = np.quantile(-forest.score_samples(sample), 1 - RATE)
        flagged[start:stop] = scores[start:stop] > threshold
    return scores, flagged


def main(out: str, source: str, servers: str = "") -> None:
    events = read_topic(source, servers) if servers else read_file(Path(source))
    events = events.drop_duplicates("id", ignore_index=True)
    events["time"] = pd.to_datetime(events["time"], utc=True, format="ISO8601")
    if not events["time"].is_monotonic_increasing:
        events = events.sort_values("time", kind="stable", ignore_index=True)
    seconds = events["time"].to_numpy("datetime64[s]").astype(np.int64)
    events["score"], events["flagged"] = replay(features(events, seconds), seconds)
    folder = Path(out)
    folder.mkdir(exist_ok=True)
    events[["id", "time", "card", "score", "flagged"]].to_parquet(folder / "scores.parquet")
    alerts = events[events["flagged"]]
    alerts.to_json(folder / "alerts.jsonl", orient="records", lines=True, date_format="iso")
    scored = events[["label", "score"]].dropna()
    measures = (average_precision_score, roc_auc_score)
    metrics = {it.__name__: it(scored["label"], scored["score"]) for it in measures}
    (folder / "metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main(*sys.argv[1:])
