"""How much fraud the detector finds in public data, with default settings.

It drives the same replay as `fraud-worker backtest`. Only the run through Kafka depends on the
machine. docs/benchmarks.md gives the method.
"""

import sys
from functools import partial
from pathlib import Path

from benchmarks.detection import alert_rate, labels, volume
from benchmarks.detection.runs import SEEDS
from benchmarks.timing import data_parser

NAMES = ("ieee", "stone", "sffsd", "ulb", "handbook", "sparkov")
TABLES = ("baseline", "sets", "entities", "wrong", "late", "rate", "volume", "kafka")


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--more", type=Path, help="a folder with ieee, stone and sffsd")
    parser.add_argument("--tools", type=Path, default=Path("../shared/tools"))
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS.copy())
    parser.add_argument("--sets", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--towns", nargs="+", type=int, default=[1, 20, 100])
    given = parser.parse_args()
    SEEDS[:] = given.seeds
    sys.path.append(str(given.tools))
    folders = [folder for folder in (given.more, given.data) if folder]
    paths = (folder / f"{name}.parquet" for name in given.sets for folder in folders)
    files = {path.stem: path for path in paths if path.exists()}
    if absent := [name for name in given.sets if name not in files]:
        print(f"Going on without {', '.join(absent)}.")
    tables = {
        "baseline": partial(labels.print_baseline, files),
        "sets": partial(labels.print_sets, files),
        "entities": partial(labels.print_entities, files),
        "wrong": partial(labels.print_wrong_verdicts, files),
        "late": partial(labels.print_late_chargebacks, files),
        "rate": partial(alert_rate.print_tables, list(files.values())),
        "volume": partial(volume.print_replays, given.towns),
        "kafka": volume.print_live,
    }
    for name in given.only:
        tables[name]()


if __name__ == "__main__":
    main()
