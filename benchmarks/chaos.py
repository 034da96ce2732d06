"""Prove exactly-once delivery and quick recovery on three brokers with their default timers.

Run `python -m benchmarks.chaos` from the checkout. Each seed gets brokers and a Redis of its own,
and the seeds run side by side. It exits with 1 if a record, an alert or a dead letter was lost or
repeated, or if a partition took more than 30 s to commit new work after the cluster's recovery.
"""

import argparse
import multiprocessing
import shutil
import statistics
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from pathlib import Path

from tests.chaos.faults import FAULTS
from tests.chaos.run import BOUND_S, Result, Scenario, drawn_rounds, run_chaos
from tests.servers import KafkaCluster


def main() -> None:
    scenarios = _scenarios(_arguments())
    with ProcessPoolExecutor(len(scenarios), multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(_run, scenarios))
    for scenario, result in zip(scenarios, results, strict=True):
        print(_summary(scenario, result))
    sys.exit(0 if all(map(_passed, results)) else 1)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, in_turn = parser.add_argument, "The seeds take these in turn."
    add("--seeds", type=int, nargs="+", default=[1, 2, 3])
    add("--faults", type=int, default=100, help="For each seed.")
    add("--protocol", nargs="+", choices=["classic", "consumer"], default=["classic"], help=in_turn)
    add(
        "--model",
        nargs="+",
        choices=["pinned", "refits"],
        default=["refits", "pinned"],
        help=in_turn,
    )
    add("--rate", type=int, default=100, help="Events a second, for each seed.")
    add("--play", type=_round, nargs="+", help="Rounds to play, such as kill_worker+kill_leader.")
    return parser.parse_args()


def _round(text: str) -> tuple[str, ...]:
    names = tuple(text.split("+"))
    if not FAULTS.keys() >= set(names):
        raise argparse.ArgumentTypeError(f"the faults are {', '.join(FAULTS)}")
    return names


def _scenarios(given: argparse.Namespace) -> list[Scenario]:
    choices = zip(given.seeds, cycle(given.model), cycle(given.protocol))
    return [
        Scenario(
            tuple(given.play or drawn_rounds(given.faults, seed)),
            model == "pinned",
            protocol,
            seed,
            given.rate,
        )
        for seed, model, protocol in choices
    ]


def _run(scenario: Scenario) -> Result | None:
    """Run one scenario; None if it could not finish. The logs are kept unless it passed."""

    def say(line: str) -> None:
        print(f"seed {scenario.seed}: {line}", flush=True)

    folder = Path(tempfile.mkdtemp(prefix=f"fraud-worker-chaos-{scenario.seed}-"))
    say(f"the logs are in {folder}")
    began, result = time.monotonic(), None
    with KafkaCluster() as cluster:
        try:
            result = run_chaos(scenario, cluster, folder, say)
        except Exception:
            say(traceback.format_exc())
        for broker in cluster.brokers.values():
            (folder / f"broker-{broker.id}.log").write_text(broker.earlier_logs + broker.log)
    say(f"{'passed' if _passed(result) else 'FAILED'} after {time.monotonic() - began:.0f} s")
    if _passed(result):
        shutil.rmtree(folder)
    return result


def _passed(result: Result | None) -> bool:
    return result is not None and max(result.recoveries_s) <= BOUND_S


def _summary(scenario: Scenario, result: Result | None) -> str:
    run = f"seed {scenario.seed}, {scenario.protocol}, {'pinned' if scenario.pinned else 'refits'}"
    if result is None:
        return f"{run}: FAILED, as told above"
    waits_s = result.recoveries_s
    return (
        f"{run}: exact through {sum(map(len, scenario.rounds))} faults in {len(waits_s)} rounds; "
        f"new work after {statistics.median(waits_s):.1f} s at the median and {max(waits_s):.1f} s "
        f"at most, {sum(it > BOUND_S for it in waits_s)} rounds over {BOUND_S} s; {result.counts}"
    )


if __name__ == "__main__":
    main()
