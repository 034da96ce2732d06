"""A certificate authority for one test run, and what it has issued, as PEM files."""

import trustme
from cryptography.hazmat.primitives import serialization as forms

from tests.servers.process import HOST


class Certificates:
    """`server` and `client` each hold a key and its certificate. The client's name is "client"."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        authority = trustme.CA()
        self.ca = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca)
        self.server = _write(authority.issue_cert(HOST), folder / "server.pem")
        self.client = _write(
            authority.issue_cert("client.test", common_name="client"), folder / "client.pem"
        )


def _write(issued, path):
    # Java reads keys only in PKCS #8.
    key = forms.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    )
    path.write_bytes(key + issued.cert_chain_pems[0].bytes())
    return path
