import pytest

from tests.events.registry import Registry
from tests.stream.fixtures import make_rig  # noqa: F401


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry
