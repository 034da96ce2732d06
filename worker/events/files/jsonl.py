"""Read JSON Lines, or one JSON document. Each line or element is one record's value."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from worker.errors import SetupError
from worker.events.files.opening import TextFile, open_text
from worker.settings.input import InputSettings

_USUAL_LINE_SIZE = 128
_LARGEST_BLOCK = 2**23
_PASS_THROUGH = "surrogateescape"
"""Keeps bytes that aren't UTF-8, so that only their own record is rejected."""

Lines = list[bytes | None]


def read_lines(
    path: Path, settings: InputSettings, rows: int
) -> Iterator[tuple[Lines, int, float]]:
    """Yield chunks of (records, blank lines left out, share of the file read so far)."""
    if _is_one_document(path, settings):
        records = _elements(path, settings)
        for start in range(0, len(records), rows):
            yield records[start : start + rows], 0, min((start + rows) / len(records), 1)
        return
    with open_text(path, settings, _PASS_THROUGH) as file:
        while lines := _next_lines(file, min(rows * _USUAL_LINE_SIZE, _LARGEST_BLOCK)):
            values: Lines = list(lines)
            if not all(lines) or any(map(bytes.isspace, lines)):
                values = [line for line in lines if line.strip()]
            yield values, len(lines) - len(values), file.share_read


def _next_lines(file: TextFile, size: int) -> list[bytes]:
    lines = []
    for piece in file.pieces(size):
        lines += piece.removesuffix(b"\n").split(b"\n")
    return lines


def _is_one_document(path: Path, settings: InputSettings) -> bool:
    """Whether the file is a JSON list of records, or one record spread over several lines."""
    with open_text(path, settings, _PASS_THROUGH) as file:
        line = next(filter(None, map(str.strip, file.lines())), "")
    listed = line.startswith("[") and settings.events != "$" and not settings.function
    return listed or line in ("[", "{")


def _elements(path: Path, settings: InputSettings) -> Lines:
    with open_text(path, settings, _PASS_THROUGH) as file:
        data = file.stream.read().strip().encode(errors=_PASS_THROUGH)
    try:
        listed = data if data.startswith(b"[") else b"[" + data + b"]"
        return list(map(bytes, msgspec.json.decode(listed, type=list[msgspec.Raw])))
    except (msgspec.DecodeError, RecursionError):
        raise SetupError(f"{path} is neither JSON Lines nor one JSON list of records.") from None
