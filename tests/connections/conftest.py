import pytest

from tests.connections.documented import COMMANDS, redis_user
from tests.servers.certificates import Certificates
from tests.servers.secured import PASSWORD, SecuredKafka, SecuredRedis
from tests.stream.fixtures import logs, make_rig, rig  # noqa: F401


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="package")
def strangers(tmp_path_factory):
    """Certificates from an authority that no server knows."""
    return Certificates(tmp_path_factory.mktemp("strangers"))


@pytest.fixture(scope="package")
def password_file(tmp_path_factory):
    """As Notepad saves it."""
    path = tmp_path_factory.mktemp("secrets") / "password"
    path.write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
    return path


@pytest.fixture(scope="package")
def secured_kafka(certificates):
    with SecuredKafka(certificates) as server:
        server.add_users([*COMMANDS, "client"])
        yield server


@pytest.fixture(scope="package")
def secured_redis(certificates):
    with SecuredRedis(certificates, users=[redis_user()]) as server:
        yield server


@pytest.fixture
def as_kafka_user(secured_kafka, certificates, password_file):
    def settings(user, mechanism="SCRAM-SHA-512"):
        return {
            "kafka.bootstrap_servers": secured_kafka.addresses["SASL"],
            "kafka.client.security.protocol": "SASL_SSL",
            "kafka.client.ssl.ca.location": str(certificates.ca),
            "kafka.client.sasl.mechanism": mechanism,
            "kafka.client.sasl.username": user,
            "kafka.client_files.sasl.password": str(password_file),
        }

    return settings


@pytest.fixture
def as_redis_user(certificates, password_file):
    def settings(url):
        return {
            "redis.url": url.replace("//", "//fraud@"),
            "redis.password_file": str(password_file),
            "redis.ca_file": str(certificates.ca),
        }

    return settings
