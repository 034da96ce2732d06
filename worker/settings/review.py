"""Settings of the analysts' review page."""

from ipaddress import ip_network
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import NoDecode

from worker.settings.section import Seconds, Section, listed, matching
from worker.times import DAY


def _network(text: str) -> str:
    try:
        network = ip_network(text)
    except ValueError:
        raise ValueError('write an address or a network, such as "10.0.4.0/24"') from None
    if network.prefixlen == 0:
        raise ValueError("that would let anyone claim any name: give the proxy's own addresses")
    return text


Network = Annotated[str, AfterValidator(_network)]
HostName = Annotated[
    str,
    matching(r"[A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\]", "write a host name, without a scheme or a port"),
]


class ReviewSettings(Section):
    host: str = Field(
        default="127.0.0.1",
        min_length=1,
        description="The address to listen on. Any but loopback needs `trusted_proxies`.",
    )
    port: int = Field(
        default=8464, ge=0, le=65535, description="The page's port; 0 is any that is free."
    )
    database: SecretStr = Field(
        default=SecretStr("sqlite:///review.db"),
        description="Where cases are kept: `sqlite:///FILE` or `postgresql://USER@HOST/NAME`.",
    )
    trusted_proxies: Annotated[tuple[Network, ...], NoDecode, BeforeValidator(listed)] = Field(
        default=(),
        description="Addresses or networks of your sign-on proxy. If set, no other may connect.",
    )
    user_header: Annotated[str, matching(r"[A-Za-z0-9-]+", "use only letters, digits and -")] = (
        Field(
            default="X-Forwarded-User", description="The header in which the proxy names the user."
        )
    )
    allowed_hosts: Annotated[tuple[HostName, ...], NoDecode, BeforeValidator(listed)] = Field(
        default=(), description="Host names under which the proxy serves the page."
    )
    send_after: Seconds = Field(
        default=10.0,
        # A worker counts a verdict at once only if it was sent within a minute of being given.
        le=50,
        description="How long a verdict is held back, so that undoing it teaches nothing.",
    )
    keep_events: Seconds = Field(
        default=30 * DAY, gt=0, description="How long an event is kept after it is read."
    )
    keep_cases: Seconds = Field(
        default=400 * DAY,
        gt=0,
        description="How long a closed case is kept, with its alerts, verdicts and history.",
    )
