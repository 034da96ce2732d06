"""Open a file, compressed or not, and detect its format."""

import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

from xopen import xopen

from worker.errors import SetupError
from worker.events.files.workbook import is_workbook
from worker.events.limits import MAX_RECORD_BYTES
from worker.settings.input import InputSettings

Kind = Literal["parquet", "lines", "delimited"]

_BROKEN = (OSError, EOFError, zlib.error, lzma.LZMAError)
_BROKEN_BY_NAME = ("ZstdError", "IsalError", "error")
"""Each decompressor that xopen may choose has an error class of its own."""
_PIECE_SIZE = 2**17  # Text is decoded, encoded and split while it is in the processor's cache.


class TextFile:
    """Reads a file's text in whole lines, with every line ending turned into a newline."""

    def __init__(self, size: int, raw: BinaryIO, stream: io.TextIOWrapper) -> None:
        self.stream, self._raw, self._size = stream, raw, max(size, 1)

    @property
    def share_read(self) -> float:
        return min(self._raw.tell() / self._size, 1.0)

    def lines(self) -> Iterator[str]:
        """Iterate over the lines. One longer than `MAX_RECORD_BYTES` comes in parts."""
        return iter(lambda: self.stream.readline(MAX_RECORD_BYTES), "")

    def pieces(self, size: int) -> Iterator[bytes]:
        """Yield whole lines as UTF-8, in pieces, until `size` bytes or the file's end.

        A line longer than `MAX_RECORD_BYTES` is cut short.
        """
        while size > 0 and (text := self.stream.read(min(size, _PIECE_SIZE))):
            text += (tail := self.stream.readline(MAX_RECORD_BYTES + 1))
            while tail and not tail.endswith("\n"):
                tail = self.stream.readline(MAX_RECORD_BYTES)
            yield (piece := text.encode(errors="surrogateescape"))
            size -= len(piece)


@contextmanager
def open_text(path: Path, settings: InputSettings, errors: str = "strict") -> Iterator[TextFile]:
    """Open a file as text. Raises `SetupError` if it can't be read, unpacked or decoded."""
    utf8 = settings.encoding.lower().replace("_", "-") in ("utf-8", "utf8")
    encoding = "utf-8-sig" if utf8 else settings.encoding
    try:
        with path.open("rb") as raw, xopen(raw, "rb", threads=0) as plain:
            yield TextFile(path.stat().st_size, raw, io.TextIOWrapper(plain, encoding, errors))
    except UnicodeError:
        raise _wrong_encoding(path, settings) from None
    except Exception as error:
        if isinstance(error, _BROKEN) or type(error).__name__ in _BROKEN_BY_NAME:
            reason = getattr(error, "strerror", None) or "it is cut short or damaged"
            raise SetupError(f"Can't read {path}: {reason}.") from None
        raise


def file_place(path: Path, row: int) -> str:
    """Name a file and row for a message. `row` counts rows of data from 0."""
    return f"{path}, row {row + 1} of data"


def _wrong_encoding(path: Path, settings: InputSettings) -> SetupError:
    return SetupError(
        f"{path} is not {settings.encoding} text: set input.encoding, such as "
        '"cp1252" or "utf-16", or save it as UTF-8.'
    )


def kind_of(path: Path, settings: InputSettings) -> Kind:
    """Detect the file's format from its first bytes and its name."""
    if path.exists() and not path.is_file():
        raise SetupError(f"{path} is not a regular file: name the files themselves.")
    with open_text(path, settings, "replace") as file:
        magic = file.stream.buffer.peek(4)[:4]  # type: ignore[attr-defined]
        if magic == b"PAR1":
            return "parquet"
        if is_workbook(path):
            return "delimited"
        head = file.stream.read(256).lstrip()
    if "\0" in head[:8]:
        raise _wrong_encoding(path, settings)
    if not head:
        raise SetupError(f"{path} is empty.")
    suffixes = {suffix.lower() for suffix in path.suffixes}
    as_json = head[0] == "{" or suffixes & {".json", ".jsonl", ".ndjson"}
    return "lines" if as_json or (settings.function and ".csv" not in suffixes) else "delimited"
