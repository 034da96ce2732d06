"""How long a fresh install takes to score its first events. Prints Markdown.

    python -m benchmarks.first_run [--image]

Each figure is of a whole backtest of 3,000 events, from a copy of the package with no compiled
kernels. `--image` first compiles into that copy as the image's build does, which takes a minute.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import worker
from worker.demo.simulator import Simulator


def timed(title: str, folder: Path, *arguments: str) -> None:
    cache = folder / "cache"
    variables = os.environ | {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", "worker", *arguments]
    known, before, started = set(cache.rglob("*.nbc")), os.times(), time.perf_counter()
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    wall_s, cpu_s = time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])
    added = sorted(path.name for path in set(cache.rglob("*.nbc")) - known)
    named = ", ".join(name.rsplit("_", 1)[0] for name in added) if len(added) < 5 else ""
    print(f"| {title} | {wall_s:.1f} | {cpu_s:.1f} | {len(added)} {named} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", action="store_true")
    image = parser.parse_args().image
    with tempfile.TemporaryDirectory() as name:
        folder, uncompiled = Path(name), shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(worker.__file__).parent, folder / "worker", ignore=uncompiled)
        compileall.compile_dir(folder / "worker", quiet=1)  # As pip does.
        traffic = Simulator(cards=200, events=3000, days=6)
        pl.concat(part.labelled() for part in traffic).write_ndjson(folder / "events.jsonl")
        print("| Run | Seconds | CPU s | Kernels added to the cache |\n|---|--:|--:|--:|")
        if image:
            timed("The image's build", folder, "compile", "--portable")
            timed("What `run` compiles at its start", folder, "compile")
        timed("The first backtest", folder, "backtest", "events.jsonl")
        timed("The second", folder, "backtest", "events.jsonl")


if __name__ == "__main__":
    main()
