"""Prove exactly-once delivery under crashes, pauses, rebalances and restarts of both servers.

Run `python -m benchmarks.chaos` from the checkout. It starts its own Kafka and Redis, and fails
with an `AssertionError` if an alert is lost, repeated or, with the model pinned, different.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.servers import KafkaServer
from tests.stream.chaos import Scenario, drawn_faults, run_chaos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--cards", type=int, default=20_000)
    parser.add_argument("--partitions", type=int, default=12)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--protocol", choices=["classic", "consumer"], default="classic")
    parser.add_argument("--only", choices=["pinned", "refits"])
    given = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="fraud-worker-chaos-"))
    print(f"The workers' logs go to {folder}")
    faults = drawn_faults(given.faults, given.seed)
    for mode in [given.only] if given.only else ["pinned", "refits"]:
        size = (given.partitions, given.events, given.cards)
        scenario = Scenario(*size, faults, mode == "pinned", given.protocol, given.seed)
        start = time.monotonic()
        with KafkaServer() as kafka:
            figures = run_chaos(scenario, kafka, folder, lambda line: print(line, flush=True))
        print(f"{mode}: exact after {time.monotonic() - start:.0f} s, {figures}", flush=True)


if __name__ == "__main__":
    main()
