"""Whether many partitions and workers detect what one does, and what declared entities add.

The traffic is simulated, so these compare set-ups with each other and say nothing of accuracy.
"""

import argparse

from benchmarks.deployment import live, replayed

TABLES = {
    "partitions": replayed.print_partitions,
    "devices": replayed.print_devices,
    "memory": replayed.print_memory,
    "workers": live.print_workers,
    "growth": live.print_growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    for name in parser.parse_args().only:
        TABLES[name]()


if __name__ == "__main__":
    main()
