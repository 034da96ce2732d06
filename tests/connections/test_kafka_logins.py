import time

import pytest
from confluent_kafka.admin import ScramMechanism

from tests.connections.documented import kafka_grants
from tests.servers.secured import PASSWORD
from tests.stream.rig import anonymous, nested, until
from tests.stream.traffic import FLAG_ALL, traffic
from worker.errors import SetupError
from worker.kafka.topics import require_topics
from worker.settings import load_settings

TOKENS = """
import base64, json, time

calls = []

def token():
    calls.append(time.time())
    with open(__file__ + ".calls", "a") as file:
        print(calls[-1], file=file)
    if len(calls) == 2:
        raise ConnectionError("the secret is s3cr3t")
    expiry = time.time() + 4
    parts = {"alg": "none"}, {"sub": "client", "exp": expiry}
    texts = (base64.urlsafe_b64encode(json.dumps(it).encode()).decode() for it in parts)
    return "".join(text.rstrip("=") + "." for text in texts), expiry

forged = lambda: ("s3cr3t", time.time() + 60)
in_milliseconds = lambda: ("s3cr3t", time.time() * 1000)
bare = lambda: "s3cr3t"
failing = lambda: {}["s3cr3t"]
"""


@pytest.fixture
def rig(make_rig, secured_kafka):
    rig = make_rig(1, FLAG_ALL, kafka=secured_kafka)
    secured_kafka.allow(kafka_grants(rig, "run", "client"))
    return rig


@pytest.fixture
def mutual(secured_kafka, certificates):
    return lambda client: {
        "kafka.bootstrap_servers": secured_kafka.addresses["MUTUAL"],
        "kafka.client.security.protocol": "SSL",
        "kafka.client.ssl.ca.location": str(certificates.ca),
        "kafka.client.ssl.certificate.location": str(client),
        "kafka.client.ssl.key.location": str(client),
    }


@pytest.fixture
def oauth(as_kafka_user, tmp_path):
    (tmp_path / "tokens.py").write_text(TOKENS)
    transport = {key: it for key, it in as_kafka_user("").items() if ".sasl." not in key}
    return lambda name: transport | {"kafka.token_function": f"{tmp_path}/tokens.py:{name}"}


def refusal(flags, topic="any"):
    start = time.monotonic()
    with pytest.raises(SetupError) as raised:
        require_topics(load_settings(None, nested(flags)), topic)
    line = str(raised.value)
    assert time.monotonic() - start < 30
    assert not any(part in line for part in ("\n", "s3cr3t", PASSWORD))
    return line


@pytest.mark.parametrize("login", ["PLAIN", "SCRAM-SHA-256", "mutual TLS"])
def test_a_worker_runs_under_each_login(
    login, rig, secured_kafka, as_kafka_user, mutual, certificates
):
    secured_kafka.add_users(["client"], ScramMechanism.SCRAM_SHA_256)
    rig.send(traffic(3000)[:50])
    rig.run(mutual(certificates.client) if " " in login else as_kafka_user("client", login))
    assert len(anonymous(rig.alerts())) == 50


def test_a_worker_outlasts_its_first_token_and_a_failed_renewal(rig, oauth, tmp_path, logs):
    worker = rig.thread(oauth("token")).await_ready()
    calls = tmp_path / "tokens.py.calls"
    until(lambda: len(calls.read_text().split()) >= 3, "a renewal")
    until(lambda: time.time() > float(calls.read_text().split()[0]) + 4.5, "the first expiry")
    rig.send(traffic(3000)[:50])
    rig.drain()
    assert worker.stop()["flagged"] == 50
    assert [line["cause"] for line in logs("token_not_renewed")] == [
        "kafka.token_function raised ConnectionError at line 11."
    ]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("forged", "refused the connection"),
        ("in_milliseconds", "in seconds since 1970"),
        ("bare", "must return the token and the time"),
        ("failing", "raised KeyError"),
        ("absent", "has no function absent"),
    ],
)
def test_a_wrong_token_function_is_named(oauth, function, cause):
    assert cause in refusal(oauth(function))


def test_a_wrong_password_ends_the_command_with_one_line(make_rig, as_kafka_user, tmp_path):
    (tmp_path / "wrong").write_text("s3cr3t")
    wrong = {"kafka.client_files.sasl.password": tmp_path / "wrong"}
    done = make_rig().command("run", overrides=as_kafka_user("client") | wrong)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "invalid credentials" in line
    assert "s3cr3t" not in line


def test_wrong_certificates_are_named(as_kafka_user, mutual, certificates, strangers, tmp_path):
    login = as_kafka_user("client")
    assert "verify failed" in refusal(login | {"kafka.client.ssl.ca.location": str(strangers.ca)})
    by_name = login["kafka.bootstrap_servers"].replace("127.0.0.1", "localhost")
    assert "verify failed" in refusal(login | {"kafka.bootstrap_servers": by_name})
    line = refusal(mutual(strangers.client))
    assert "refused the connection" in line
    assert "certificate" in line
    assert "ssl.certificate.location" in refusal(mutual(tmp_path / "absent.pem"))


def test_a_client_without_tls_is_told_that_the_broker_may_want_it(secured_kafka):
    servers = {"kafka.bootstrap_servers": secured_kafka.addresses["SASL"]}
    assert "security.protocol" in refusal(servers | {"kafka.connect_timeout": 1})


@pytest.mark.parametrize("withheld", ["input", "alerts", "Group", "TransactionalId"])
def test_a_missing_acl_stops_the_worker_and_is_named(
    withheld, make_rig, secured_kafka, as_kafka_user
):
    rig = make_rig(1, FLAG_ALL, kafka=secured_kafka)
    grants = kafka_grants(rig, "run", "client")
    secured_kafka.allow(it for it in grants if withheld not in " ".join(it))
    rig.send(traffic(3000)[:5])
    line = rig.thread(as_kafka_user("client")).await_failure()
    assert "authoriz" in line.lower()
    assert withheld.removesuffix("Id").lower() in line.lower()


@pytest.mark.parametrize(
    "client",
    [
        {"sasl.username": "a"},
        {"sasl.username": "a", "security.protocol": "SSL"},
        {"ssl.ca.location": "a", "security.protocol": "SASL_PLAINTEXT"},
    ],
)
def test_security_properties_that_would_go_unused_are_refused(client):
    with pytest.raises(SetupError, match=r"needs a security\.protocol"):
        load_settings(None, {"kafka": {"client": client}})


@pytest.mark.parametrize("password", ["0123", "1e5", "true", '{"a": 1}', "null", PASSWORD])
def test_a_password_in_the_environment_stays_as_typed(monkeypatch, password):
    monkeypatch.setenv("FRAUD_KAFKA__CLIENT__SECURITY__PROTOCOL", "SASL_SSL")
    monkeypatch.setenv("FRAUD_KAFKA__CLIENT__SASL__PASSWORD", password)
    monkeypatch.setenv("FRAUD_REDIS__PASSWORD", password)
    settings = load_settings()
    assert settings.kafka.properties()["sasl.password"] == password
    assert settings.redis.passwords()[0] == password
    assert PASSWORD not in repr(settings)


def test_a_property_that_an_idempotent_producer_cannot_take_is_named(make_rig):
    line = make_rig().thread({"kafka.client.max.in.flight": 10}).await_failure()
    assert "max.in.flight" in line
