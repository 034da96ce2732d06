"""Kafka and Redis that ask for TLS, a login and permissions."""

import redis
from confluent_kafka.admin import (
    AclBinding,
    AclPermissionType,
    ResourcePatternType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.servers.kafka import KafkaServer
from tests.servers.process import HOST, free_port
from tests.servers.redis import RedisServer

PASSWORD = "c0rrect/h#rse?%41"
_SECURITY = "org.apache.kafka.common.security"
_LOGINS = {
    "scram-sha-256": "scram.ScramLoginModule required",
    "scram-sha-512": "scram.ScramLoginModule required",
    "plain": f'plain.PlainLoginModule required user_client="{PASSWORD}"',
    "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="it"',
}


class SecuredKafka(KafkaServer):
    """Its SASL and MUTUAL listeners allow nothing without an ACL. The plain one is the admin's."""

    def __init__(self, certificates):
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates.server,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "ssl.principal.mapping.rules": "RULE:.*CN=([a-z]+).*/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(_LOGINS).upper(),
            # With this set, a connection also ends when its token expires.
            "connections.max.reauth.ms": 3_600_000,
        } | {
            f"listener.name.sasl.{mechanism}.sasl.jaas.config": f"{_SECURITY}.{login};"
            for mechanism, login in _LOGINS.items()
        }
        super().__init__(properties, listeners={"SASL": "SASL_SSL", "MUTUAL": "SSL"})

    def add_users(self, names, mechanism=ScramMechanism.SCRAM_SHA_512):
        admin, info = self.admin(), ScramCredentialInfo(mechanism, 4096)
        users = [UserScramCredentialUpsertion(name, info, PASSWORD.encode()) for name in names]
        for done in admin.alter_user_scram_credentials(users).values():
            done.result(30)

    def allow(self, grants):
        """Each grant is a user, a kind of resource, its name or `prefix*`, and an operation."""
        admin = self.admin()
        for done in admin.create_acls([_binding(*grant) for grant in grants]).values():
            done.result(30)


def _binding(user, resource, name, operation):
    pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
    kind = resource.replace("Id", "_id")
    return AclBinding(
        kind, name.rstrip("*"), pattern, f"User:{user}", "*", operation, AclPermissionType.ALLOW
    )


class SecuredRedis(RedisServer):
    """Speaks only TLS. `users` are lines of ACL rules; `admin` is a client that may do anything."""

    def __init__(self, certificates, *arguments, users=(), config="", mutual=False):
        port = free_port()
        tls = {
            "port": 0,
            "tls-port": port,
            "tls-cert-file": certificates.server,
            "tls-key-file": certificates.server,
            "tls-ca-cert-file": certificates.ca,
            "tls-auth-clients": "yes" if mutual else "no",
            "tls-replication": "yes",
        }
        lines = [config, f'requirepass "{PASSWORD}"', *(f"user {user}" for user in users)]
        flags = [part for name, value in tls.items() for part in (f"--{name}", value)]
        super().__init__(*arguments, *flags, config="\n".join(lines), persistent=False, port=port)
        self.url = f"rediss://{HOST}:{port}/0"
        self.admin = redis.Redis(
            HOST, port, password=PASSWORD, ssl=True, ssl_ca_certs=certificates.ca
        )
