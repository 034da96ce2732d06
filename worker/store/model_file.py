"""A model as a file, in the same checksummed form as in Redis."""

from pathlib import Path

import msgspec

from worker.detection.scoring.model import Model
from worker.errors import SetupError
from worker.store.codec import Damaged, encode
from worker.store.migrations import read_arrays

SUFFIX = ".fraud-model"
_LARGEST = 256 * 2**20


def write_model(model: Model, path: Path) -> None:
    """Write the model to a new file. An existing file is never replaced."""
    try:
        with path.open("xb") as file:
            file.write(encode(model.to_arrays()))
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror}. Choose another --out.") from None


def read_model(path: Path) -> Model:
    """Read an exported model. Raises `SetupError` for any other file."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}.") from None
    if len(data) > _LARGEST:
        raise SetupError(f"{path} is over {_LARGEST >> 20} MiB, so it is not an exported model.")
    try:
        return Model.from_arrays(read_arrays(data))
    except Damaged as damage:
        cause = str(damage)
    except (KeyError, ValueError, TypeError, msgspec.DecodeError):
        cause = "it holds something else"
    raise SetupError(f"{path} is not a whole file from `fraud-worker model export`: {cause}.")
