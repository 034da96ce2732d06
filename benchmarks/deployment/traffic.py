"""Simulated traffic with devices, and attacks by many cards planted in it."""

import numpy as np
import polars as pl
from numpy.random import Generator

from worker.demo.simulator import Simulator
from worker.times import DAY, HOUR, MINUTE

DAYS, CALM_DAYS = 30, 10
_OFFICE_CARDS = 150


def simulated(seed: int) -> pl.DataFrame:
    """10,000 events a day. `attack` names the simulator's own attack, and is null if genuine."""
    simulator = Simulator(cards=4000, events=10_000 * DAYS, days=DAYS, seed=seed)
    frames = [it.frame.with_columns(time=it.time, number=it.attack) for it in simulator]
    kinds = dict(enumerate(simulator.attacks))
    kind = pl.col("number").replace_strict(kinds, default=None)
    return pl.concat(frames).with_columns(attack=pl.format("{} {}", kind, "number")).drop("number")


def with_devices(frame: pl.DataFrame, rng: Generator) -> pl.DataFrame:
    """Give online events a device and an address.

    A holder has two devices, and 2% of events come from one that is never seen again. 150 cards
    share an office's address in working hours. An attack has a device and an address of its own.
    """
    chance, card, time = pl.Series(rng.random(len(frame))), pl.col("card"), pl.col("time")
    device = pl.when(chance < 0.02).then("id").otherwise(card + (chance < 0.3).cast(pl.String))
    staff = frame["card"].value_counts(sort=True)["card"].sort()[:_OFFICE_CARDS].implode()
    at_work = (time % DAY).is_between(9 * HOUR, 17 * HOUR) & ((time // DAY + 3) % 7 < 5)
    address = pl.when(card.is_in(staff) & at_work).then(pl.lit("office")).otherwise(card)
    online = pl.when(pl.col("channel") == "online")
    return frame.with_columns(
        device=online.then(pl.coalesce("attack", device)),
        ip=online.then(pl.coalesce("attack", address)),
    )


def many_cards(
    frame: pl.DataFrame, rng: Generator, name: str, start: float, cards: int, span_s: float
) -> pl.DataFrame:
    """Copy an ordinary online purchase of each of some known cards to a span of time."""
    known = frame.filter(pl.col("time") < start, pl.col("attack").is_null(), channel="online")
    each = known.unique("card", keep="last", maintain_order=True)
    return each.sample(cards, seed=int(rng.integers(2**31))).with_columns(
        id=pl.format("{} {}", pl.lit(name), pl.int_range(cards)),
        time=np.sort(start + rng.random(cards) * span_s).round(),
        attack=pl.lit(name),
    )


def on_one_merchant(frame: pl.DataFrame, rng: Generator, name: str, start: float) -> pl.DataFrame:
    """24 to 60 known cards that make ordinary purchases at one merchant within half an hour."""
    events = many_cards(frame, rng, name, start, int(rng.integers(24, 61)), 30 * MINUTE)
    shops = frame.filter(channel="online").unique("merchant", keep="first", maintain_order=True)
    shop = shops.row(int(rng.integers(len(shops))), named=True)
    return events.with_columns(merchant=pl.lit(shop["merchant"]))


def starts(frame: pl.DataFrame, count: int, rng: Generator) -> list[float]:
    """Choose times after the calm days. Every fifth is just before a midnight."""
    times = frame["time"][0] + rng.uniform(CALM_DAYS, DAYS - 2, count) * DAY
    times[::5] = np.ceil(times[::5] / DAY) * DAY - 15 * MINUTE
    return sorted(times.tolist())


def planted(frame: pl.DataFrame, attacks: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([frame, *attacks]).sort("time", maintain_order=True)
