"""The output folder, which never holds half of one backtest and half of another."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from worker.errors import SetupError

_ALWAYS = ("report.html", "metrics.json", "alerts.jsonl", "scores.parquet")
_SOMETIMES = ("scores.csv", "rejected.csv", "unmatched.csv")


def protect(inputs: Iterable[Path], out: Path) -> None:
    """Refuse to write over an input."""
    outputs = {(out / name).resolve() for name in (*_ALWAYS, *_SOMETIMES)}
    for path in inputs:
        if path.resolve() in outputs:
            raise SetupError(f"The outputs would replace {path}: choose another --out.")


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """A scratch folder on the same disk. If all goes well, the outputs in it move to `out`."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=out) as scratch:
            yield Path(scratch)
            _deliver(Path(scratch), out)
    except OSError as error:
        cause = error.strerror or error
        raise SetupError(f"Can't write to {out}: {cause}. Choose another --out.") from None


def _deliver(scratch: Path, out: Path) -> None:
    held_a_backtest = all((out / name).exists() for name in _ALWAYS)
    for name in (*_SOMETIMES, *_ALWAYS):
        if (scratch / name).exists():
            (scratch / name).replace(out / name)
        elif held_a_backtest:
            (out / name).unlink(missing_ok=True)
