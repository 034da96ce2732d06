"""Fixtures for the tests of the worker and of its commands."""

import gc
from contextlib import ExitStack

import pytest
from structlog.testing import capture_logs

from tests.stream.rig import Rig


@pytest.fixture
def make_rig(kafka, redis_server, tmp_path):
    # Workers that ran on threads leave Kafka clients in cycles, which go on calling their brokers.
    gc.collect()
    with ExitStack() as stack:

        def make(partitions=1, overrides=None, *, kafka=kafka, redis=redis_server, config=None):
            return stack.enter_context(Rig(kafka, redis, tmp_path, partitions, overrides, config))

        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def logs():
    """`logs("event")` gives the lines of that name so far, from workers on threads too."""
    with capture_logs() as lines:
        yield lambda name: [line for line in list(lines) if line["event"] == name]
