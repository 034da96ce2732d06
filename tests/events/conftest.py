import pytest

from tests.events.registry import Registry


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry
