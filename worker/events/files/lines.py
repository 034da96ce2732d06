"""JSON Lines: each line is what one Kafka record's value would be."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from worker.errors import SetupError
from worker.events.files.opening import open_text
from worker.settings.input import InputSettings

_USUAL_LINE_SIZE = 128
_LARGEST_BLOCK = 2**22  # Beyond this the parsed lines fall out of the processor's cache.


def read_lines(
    path: Path, settings: InputSettings, rows: int
) -> Iterator[tuple[list[bytes | None], int, float]]:
    """Some lines, how many blank ones were left out, and the share of the file that is read."""
    # Bytes that aren't UTF-8 pass through, so that only their own line is rejected.
    with open_text(path, settings, "surrogateescape") as file:
        first = True
        while text := file.block(min(rows * _USUAL_LINE_SIZE, _LARGEST_BLOCK)):
            if first and _is_one_document(text, settings):
                records = _elements(path, text + file.stream.read())
                for start in range(0, len(records), rows):
                    yield records[start : start + rows], 0, min((start + rows) / len(records), 1)
                return
            first = False
            lines = text.removesuffix("\n").encode(errors="surrogateescape").split(b"\n")
            values: list[bytes | None] = [line for line in lines if line.strip()]
            yield values, len(lines) - len(values), file.share_read


def _is_one_document(head: str, settings: InputSettings) -> bool:
    """Whether the file is a JSON list of records, or one record spread over several lines."""
    line = head.lstrip().partition("\n")[0].strip()
    listed = line.startswith("[") and settings.events != "$" and not settings.function
    return listed or line in ("[", "{")


def _elements(path: Path, text: str) -> list[bytes | None]:
    data = text.strip().encode(errors="surrogateescape")
    try:
        listed = data if data.startswith(b"[") else b"[" + data + b"]"
        return list(map(bytes, msgspec.json.decode(listed, type=list[msgspec.Raw])))
    except (msgspec.DecodeError, RecursionError):
        raise SetupError(f"{path} is neither JSON Lines nor one JSON list of records.") from None
