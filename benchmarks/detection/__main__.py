"""How much fraud the detector finds in public data, with default settings.

It drives the same replay as `fraud-worker backtest`. Only the run through Kafka depends on the
machine. docs/benchmarks.md gives the method.
"""

import sys
from pathlib import Path

from benchmarks.detection import alert_rate, labels, volume
from benchmarks.timing import data_parser

NAMES = ("ieee", "stone", "sffsd", "ulb", "handbook", "sparkov")
TABLES = {
    "baseline": labels.print_baseline,
    "sets": labels.print_sets,
    "wrong": labels.print_wrong_verdicts,
    "late": labels.print_late_chargebacks,
    "rate": lambda files: alert_rate.print_tables(list(files.values())),
    "volume": lambda _: volume.print_replays(),
    "kafka": lambda _: volume.print_live(),
}


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--more", type=Path, help="a folder with ieee, stone and sffsd")
    parser.add_argument("--tools", type=Path, default=Path("../shared/tools"))
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    given = parser.parse_args()
    sys.path.append(str(given.tools))
    folders = [folder for folder in (given.more, given.data) if folder]
    paths = (folder / f"{name}.parquet" for name in NAMES for folder in folders)
    files = {path.stem: path for path in paths if path.exists()}
    if absent := [name for name in NAMES if name not in files]:
        print(f"Going on without {', '.join(absent)}.")
    for name in given.only:
        TABLES[name](files)


if __name__ == "__main__":
    main()
