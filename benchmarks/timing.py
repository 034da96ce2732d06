"""Clocks, data sets and Markdown tables for the benchmarks."""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import polars as pl

from worker.arrays import Floats, Ints


def best_time(work: Callable[[], object], threads: int = 1, budget_s: float = 0.2) -> float:
    """Seconds for the quickest of as many runs as fit the budget.

    One thread is timed by CPU, which other programs disturb less. Several need the wall clock.
    """
    clock = time.process_time if threads == 1 else time.perf_counter
    times: list[float] = []
    while sum(times) < budget_s:
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        default=Path("../shared/data"),
        help="the folder of the data sets",
    )
    return parser


def read_set(folder: Path, name: str) -> tuple[Floats, Ints]:
    """The inputs and labels of "ulb" or of one of the paper's sets."""
    if name == "ulb":
        table = pl.read_parquet(folder / "ulb.parquet").drop("Time").rename({"Class": "label"})
    else:
        table = pl.read_parquet(folder / "paper" / f"{name}.parquet")
    rows = np.array(table.drop("label").to_numpy(), np.float64, order="C")
    return rows, table["label"].to_numpy().astype(np.int64)


def print_table(title: str, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    """Print each row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
