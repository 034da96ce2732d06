import numpy as np
import pytest

from tests.stream.traffic import trained_model
from worker.errors import SetupError
from worker.settings import Settings
from worker.store.codec import encode
from worker.store.model_file import read_model, write_model
from worker.store.models import open_model


def test_a_file_gives_back_the_same_model_without_redis(tmp_path):
    write_model(trained_model(), tmp_path / "a")
    no_redis = Settings(redis={"url": "not a URL"})
    assert open_model(no_redis, str(tmp_path / "a")).name == trained_model().name


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-1],
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda _: b"",
        lambda _: encode({"other": np.arange(3)}),
    ],
)
def test_a_file_that_is_not_a_whole_model_is_refused(tmp_path, spoil):
    write_model(trained_model(), path := tmp_path / "a")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(SetupError, match="not a whole file"):
        read_model(path)
