"""The output folder. A backtest replaces an earlier one's files, all or none, and no others."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from worker.errors import SetupError

_ALWAYS = ("report.html", "metrics.json", "alerts.jsonl", "scores.parquet")
_SINCE_THE_FIRST_RELEASE = ("cases.csv", "provenance.json")
_HEADERS = {
    "cases.csv": b"case_id,opened,card,alerts,frauds,highest_risk,first_reason\n",
    "provenance.json": b'{\n  "version": ',
    "scores.csv": b"id,time,card,risk,anomaly_score,flagged\n",
    "rejected.csv": b"place,cause,detail\n",
    "unmatched.csv": b"id,fraud\n",
}
_OUTPUTS = (*_HEADERS, *_ALWAYS)
_CHECKSUMS = ".backtest.sha256"


def protect_inputs(inputs: Iterable[Path], out: Path) -> None:
    """Refuse to write over an input."""
    outputs = {(out / name).resolve() for name in _OUTPUTS}
    for path in inputs:
        if path.resolve() in outputs:
            raise SetupError(f"The outputs would replace {path}: choose another --out.")


@contextmanager
def staging(out: Path, *, csv: bool) -> Iterator[Path]:
    """A scratch folder on the same disk. If all goes well, the outputs in it move to `out`."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Checked before the replay too, so that a long one isn't wasted.
        names = [*_ALWAYS, *_SINCE_THE_FIRST_RELEASE, *(["scores.csv"] if csv else [])]
        _require_replaceable(out, names, _earlier_outputs(out))
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=out) as scratch:
            yield Path(scratch)
            _deliver(Path(scratch), out)
    except OSError as error:
        cause = error.strerror or error
        raise SetupError(f"Can't write to {out}: {cause}. Choose another --out.") from None


def _deliver(scratch: Path, out: Path) -> None:
    new, earlier = _checksums(scratch), _earlier_outputs(out)
    _require_replaceable(out, new, earlier)
    # Old and new checksums are both listed during the move, so a kill leaves no output unlisted.
    _write_checksums(scratch, out, [*earlier.values(), *new.values()])
    for name in earlier.keys() - new.keys():
        (out / name).unlink()
    for name in new:
        (scratch / name).replace(out / name)
    _write_checksums(scratch, out, new.values())


def _require_replaceable(out: Path, names: Iterable[str], earlier: dict[str, str]) -> None:
    for name in names:
        if name not in earlier and os.path.lexists(out / name):
            raise SetupError(
                f"{out / name} is not as a backtest wrote it, and would be replaced: move it, or "
                "choose another --out."
            )


def _checksums(folder: Path) -> dict[str, str]:
    """A line as `sha256sum` writes it, for each file there that has an output's name."""
    lines = {}
    for name in _OUTPUTS:
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                lines[name] = f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {name}\n"
    return lines


def _write_checksums(scratch: Path, out: Path, lines: Iterable[str]) -> None:
    (scratch / _CHECKSUMS).write_text("".join(lines), "ascii")
    (scratch / _CHECKSUMS).replace(out / _CHECKSUMS)


def _earlier_outputs(out: Path) -> dict[str, str]:
    """The `_checksums` of the files that a backtest wrote and that nobody has changed since."""
    found = _checksums(out)
    if (out / _CHECKSUMS).exists():
        listed = (out / _CHECKSUMS).read_text("ascii", "replace")
        return {name: line for name, line in found.items() if line in listed}
    # The first release left no checksums, so its files are recognised by their contents.
    if found.keys() >= set(_ALWAYS) and b'"alerts_written"' in (out / "metrics.json").read_bytes():
        return {name: line for name, line in found.items() if _has_our_header(out / name)}
    return {}


def _has_our_header(path: Path) -> bool:
    header = _HEADERS.get(path.name, b"")
    with path.open("rb") as file:
        return file.read(len(header)) == header
