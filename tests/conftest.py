"""Fixtures for every test: the servers, the public data and a clean environment."""

import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright

from tests.servers import Kafka, KafkaCluster, KafkaServer, Redis, RedisServer

# The same examples on every run, and no test fails for being slow.
settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_collection_finish():
    """The modules and tests live to the end, so the garbage collector needn't look at them."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_the_shell():
    """A developer's own FRAUD_ variables could point a test at real servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith("FRAUD_") and not name.startswith("FRAUD_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def kafka():
    """The broker that tests share. Give topics names of their own, and never stop it."""
    if address := os.environ.get("FRAUD_TEST_KAFKA"):
        yield Kafka(address)
    else:
        with KafkaServer() as server:
            yield Kafka(server.bootstrap_servers)


@pytest.fixture
def cluster():
    """Three brokers with default timers, which the test may break."""
    with KafkaCluster() as brokers:
        yield brokers


@pytest.fixture(scope="session")
def redis_server():
    """The Redis that tests share. Give keys a prefix of their own, and never flush it."""
    if url := os.environ.get("FRAUD_TEST_REDIS"):
        yield Redis(url)
    else:
        with RedisServer(persistent=False) as server:
            yield Redis(server.url)


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout that holds public data sets."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the public data sets in ../shared/data are absent")
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
