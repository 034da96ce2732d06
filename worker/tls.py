"""What a failed TLS handshake means, and what cures it."""

import re

# redis-py keeps only the text of the ssl module's errors, so the text is what is read.
_FAILURE = re.compile(r"\[SSL: (\w+)\] ([^(]*)")
_CUT_OFF = ("UNEXPECTED_EOF_WHILE_READING", "TLSV1_ALERT_INTERNAL_ERROR")
_CURES = {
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
_ANY_OTHER = "Check {url}, {authority} and {certificate}"


def tls_advice(error: BaseException, *, url: str, authority: str, certificate: str) -> str | None:
    """The cause and the cure, or None unless TLS was refused. The keywords name the settings."""
    failure = _FAILURE.search(str(error))
    if not failure or failure[1] in _CUT_OFF:
        return None
    cause = failure[2].strip(" .")
    cure = next((it for sign, it in _CURES.items() if re.search(sign, cause, re.I)), _ANY_OTHER)
    return f"{cause}. {cure.format(url=url, authority=authority, certificate=certificate)}."
