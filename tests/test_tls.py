"""A refused handshake is named with its fix, and is never waited out."""

import ssl
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.events.decoding import decoder_for, feed
from tests.events.registry import Registry, avro_record
from tests.servers.process import free_port
from tests.servers.redis import RedisServer
from worker.errors import SetupError
from worker.settings import Settings
from worker.store.redis import connect

HOST = "127.0.0.1"


@pytest.fixture(autouse=True)
def strict_as_python_3_13(monkeypatch):
    def create(*arguments, usual=ssl.create_default_context, **named):
        context = usual(*arguments, **named)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create)


def without_key_usage(authority):
    """The authority's certificate as `openssl req -x509` makes it by default."""
    whole = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    span = whole.not_valid_before_utc, whole.not_valid_after_utc
    extensions = [it for it in whole.extensions if not isinstance(it.value, x509.KeyUsage)]
    builder = x509.CertificateBuilder(
        whole.issuer, whole.subject, key.public_key(), 1, *span, extensions
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def certificates(folder, fault):
    authority = trustme.CA()
    expiry = datetime.now(UTC) + timedelta(days=-1 if fault == "expired" else 1)
    issued = authority.issue_cert("other.test" if fault == "name" else HOST, not_after=expiry)
    trusted = (trustme.CA() if fault == "stranger" else authority).cert_pem.bytes()
    files = SimpleNamespace(ca=folder / "ca.pem", server=folder / "server.pem")
    files.ca.write_bytes(without_key_usage(authority) if fault == "key usage" else trusted)
    issued.private_key_and_cert_chain_pem.write_to_path(files.server)
    return files


def read_over_tls(files, *, plain=False):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(files.server)
    with Registry(None if plain else tls) as registry:
        value = registry.add_avro(1, avro_record("P", amount="double"))({"amount": 1})
        url, client = registry.url.replace("http:", "https:"), {"ssl.ca.location": str(files.ca)}
        return feed(decoder_for(format="avro", registry_url=url, registry=client), [value])


def test_a_registry_with_a_sound_private_authority_is_read(tmp_path):
    assert len(read_over_tls(certificates(tmp_path, None)).events) == 1


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("key usage", "key usage.*Python 3.13.*keyUsage=critical,keyCertSign"),
        ("stranger", "issuer.*Set ssl.ca.location"),
        ("expired", "expired.*Renew"),
        ("name", "mismatch.*lists in input.registry_url"),
        ("plain", "may not speak TLS"),
    ],
)
def test_a_registrys_refused_handshake_is_named_with_its_fix(tmp_path, fault, advice):
    with pytest.raises(SetupError, match=advice):
        read_over_tls(certificates(tmp_path, fault), plain=fault == "plain")


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("key usage", "Python 3.13.*keyUsage=critical,keyCertSign"),
        ("stranger", "Set redis.ca_file"),
    ],
)
def test_a_refused_handshake_with_redis_is_named_with_its_fix(tmp_path, fault, advice):
    files, port = certificates(tmp_path, fault), free_port()
    tls = {"port": port, "cert-file": files.server, "key-file": files.server, "auth-clients": "no"}
    flags = [part for name, value in tls.items() for part in (f"--tls-{name}", value)]
    settings = Settings(redis={"url": f"rediss://{HOST}:{port}/0", "ca_file": files.ca})
    with RedisServer(*flags), pytest.raises(SetupError, match=advice):
        connect(settings)
