"""Explain a failed TLS handshake, and say which setting to change."""

import re

# The text is read, not `SSLError.reason`, because redis-py's Sentinel client raises a
# MasterNotFoundError that quotes the ssl module's error and keeps no reference to it.
_FAILURE = re.compile(r"\[SSL: (\w+)\] ([^(]*)")
_DROPPED_CONNECTION = ("UNEXPECTED_EOF_WHILE_READING", "TLSV1_ALERT_INTERNAL_ERROR")
_ADVICE = {
    r"key usage|key identifier|basic constraints|pathlen|path length invalid|marked critical": (
        "Python 3.13 and later hold certificates strictly to RFC 5280. Issue the authority's "
        "certificate again with basicConstraints=critical,CA:TRUE and "
        "keyUsage=critical,keyCertSign, and give every certificate its key identifiers. "
        "Or run on Python 3.12"
    ),
    r"alert (certificate|bad certificate|unknown ca|handshake failure)": (
        "The server wants a client certificate that it trusts: set {certificate}"
    ),
    r"expired|not yet valid": "Renew the certificate, or correct this machine's clock",
    r"mismatch": "Put a name that the certificate lists in {url}",
    r"issuer|self.signed|signature failure": "Set {authority} to the certificate of its authority",
    r"wrong version|record layer|packet length": "That port may not speak TLS: correct {url}",
}
_DEFAULT_ADVICE = "Check {url}, {authority} and {certificate}"


def tls_advice(error: BaseException, *, url: str, authority: str, certificate: str) -> str | None:
    """Describe a TLS error and how to fix it. None for any other error, or a dropped connection.

    The keywords are the names of the settings that the advice mentions.
    """
    failure = _FAILURE.search(str(error))
    if not failure or failure[1] in _DROPPED_CONNECTION:
        return None
    cause = failure[2].strip(" .")
    advice = next(
        (it for pattern, it in _ADVICE.items() if re.search(pattern, cause, re.I)), _DEFAULT_ADVICE
    )
    return f"{cause}. {advice.format(url=url, authority=authority, certificate=certificate)}."
