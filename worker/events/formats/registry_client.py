"""Connect to a Schema Registry, and sort its failures into outages and setup errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from worker.errors import SetupError
from worker.events.formats.interface import RegistryUnavailable
from worker.settings.input import InputSettings
from worker.tls import tls_advice

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import SchemaRegistryClient

_TLS_SETTINGS = {
    "url": "input.registry_url",
    "authority": "ssl.ca.location in input.registry",
    "certificate": "ssl.certificate.location in input.registry",
}


class Refusal(SetupError):
    """The registry answered with an HTTP error that retrying won't fix."""

    def __init__(self, status: int, code: int) -> None:
        self.status, self.code = status, code
        denied = status in (401, 403)
        advice = "the credentials in input.registry" if denied else "input.registry_url"
        super().__init__(f"The Schema Registry answers {status}: check {advice}.")


def connect(settings: InputSettings) -> "SchemaRegistryClient":
    with extra_installed(settings.format):
        from confluent_kafka.schema_registry import SchemaRegistryClient
    # The caller retries, and can keep its place in the consumer group while it does.
    defaults = {"timeout": 5, "max.retries": 0}
    url = settings.registry_url.get_secret_value() if settings.registry_url else ""
    try:
        return SchemaRegistryClient(defaults | settings.registry | {"url": url})
    except (ValueError, TypeError, OSError) as error:
        detail = str(error).replace(url, "input.registry_url")
        raise SetupError(f"Wrong setting input.registry_url or input.registry: {detail}") from None


@contextmanager
def extra_installed(name: str) -> Iterator[None]:
    """Turn an `ImportError` into a `SetupError` that names the extra to install."""
    try:
        yield
    except ImportError:
        raise SetupError(
            f"input.format needs an extra: pip install 'fraud-worker[{name}]'"
        ) from None


@contextmanager
def asking_registry() -> Iterator[None]:
    """Raise `RegistryUnavailable` for an outage, and `SetupError` for any other failure."""
    from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError

    try:
        yield
    except SchemaRegistryError as error:
        if _is_transient(status := error.http_status_code):
            raise RegistryUnavailable(f"The Schema Registry answers {status}.") from None
        raise Refusal(status, error.error_code) from None
    except OAuthTokenError as error:
        server = "the Schema Registry's token endpoint"
        raise _classified(error.__context__ or error, server, "bearer.auth.*") from None
    except Exception as error:
        raise _classified(error, "the Schema Registry", "input.registry_url") from None


def _is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _classified(error: BaseException, server: str, setting: str) -> Exception:
    """Classify a client's error as an outage or a setup error.

    The error's own text is left out, as it may quote a password.
    """
    import httpx2 as httpx

    if isinstance(error, httpx.HTTPStatusError) and _is_transient(error.response.status_code):
        return RegistryUnavailable(f"Can't use {server}: it answers {error.response.status_code}.")
    name = type(error).__name__
    unreachable = (
        httpx.NetworkError,
        httpx.TimeoutException,
        httpx.RemoteProtocolError,
        httpx.ProxyError,
    )
    if not isinstance(error, unreachable):
        return SetupError(f"Can't use {server} ({name}): check {setting} and input.registry.")
    cause = _system_error(error)
    if cause and (advice := tls_advice(cause, **_TLS_SETTINGS)):
        return SetupError(f"TLS with {server} failed: {advice}")
    return RegistryUnavailable(
        f"Can't reach {server}: {(cause and cause.strerror) or name}. "
        f"If it is up, check {setting}; https:// is for TLS."
    )


def _system_error(error: BaseException | None) -> OSError | None:
    """The socket's or the ssl module's own error, which the HTTP library has wrapped."""
    if error is None or isinstance(error, OSError):
        return error
    return _system_error(error.__cause__ or error.__context__)
