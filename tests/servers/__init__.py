"""Real Apache Kafka, Redis and PostgreSQL on free loopback ports, for tests and benchmarks."""

from tests.servers.cluster import KafkaCluster
from tests.servers.kafka import Kafka, KafkaServer
from tests.servers.postgres import PostgresServer
from tests.servers.process import Server, free_port
from tests.servers.redis import Redis, RedisServer

__all__ = [
    "Kafka",
    "KafkaCluster",
    "KafkaServer",
    "PostgresServer",
    "Redis",
    "RedisServer",
    "Server",
    "free_port",
]
