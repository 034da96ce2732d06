import uuid

import pytest
from typer.testing import CliRunner

from worker.cli import app
from worker.errors import SetupError
from worker.kafka.topics import MissingTopic, require_topics, topic_config
from worker.settings import Settings

ROLES = ("input_topic", "alerts_topic", "dead_letter_topic", "feedback_topic")
DAY_MS = 86_400_000


class Deployment:
    def __init__(self, servers):
        self.topics = [f"{role}-{uuid.uuid4().hex}" for role in ROLES]
        self.kafka = dict(zip(ROLES, self.topics, strict=True)) | {"bootstrap_servers": servers}
        self.settings = Settings(kafka=self.kafka)

    def set_up(self, *arguments):
        sets = [f"--set=kafka.{key}={value}" for key, value in self.kafka.items()]
        return CliRunner().invoke(app, ["setup", *sets, *arguments], catch_exceptions=False).stdout

    def partitions(self):
        return list(require_topics(self.settings, *self.topics).values())

    def config(self, key):
        return [topic_config(self.settings, topic)[key] for topic in self.topics]


@pytest.fixture
def deployment(kafka):
    return Deployment(kafka.bootstrap_servers)


def test_it_creates_the_topics_and_then_has_nothing_to_do(deployment):
    assert deployment.set_up("--dry-run").count("would be created") == 4
    with pytest.raises(MissingTopic, match="fraud-worker setup"):
        deployment.partitions()
    assert deployment.set_up("--partitions", "2", "--retention", "10d").count("created") == 4
    assert deployment.partitions() == [2, 1, 1, 1]
    kept_ms = list(map(int, deployment.config("retention.ms")))
    assert kept_ms == [10 * DAY_MS, 30 * DAY_MS, 30 * DAY_MS, -1]
    again = deployment.set_up().splitlines()
    assert [line.split()[1] for line in again] == ["exists:"] * 4
    assert "2 partitions, 1 replica, kept 10 days" in again[0]


def test_it_changes_no_existing_topic_and_warns_of_what_would_lose_data(deployment, kafka):
    kafka.create_topic(deployment.topics[0], 3, cleanup_policy="compact,delete")
    kafka.create_topic(deployment.topics[3], retention_ms=DAY_MS)
    output = deployment.set_up()
    assert "It is compacted: Kafka keeps only each card's last record" in output
    assert "Set retention.ms to -1" in output
    assert deployment.partitions() == [3, 1, 1, 1]
    assert deployment.config("cleanup.policy") == ["compact,delete", *["delete"] * 3]
    assert deployment.config("retention.ms")[3] == str(DAY_MS)


def test_on_three_brokers_a_topic_outlives_one(cluster):
    deployment = Deployment(cluster.bootstrap_servers)
    assert deployment.set_up("--partitions", "1").count("3 replicas") == 4
    assert deployment.set_up().count("3 replicas") == 4
    assert deployment.config("min.insync.replicas") == ["2"] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--retention 30", "30d"), ("--retention long", "duration"), ("--replicas 2", "Can't create")],
)
def test_a_mistake_is_named_and_creates_nothing(deployment, arguments, message):
    with pytest.raises(SetupError, match=message):
        deployment.set_up(*arguments.split())
    with pytest.raises(MissingTopic, match=" or ".join(deployment.topics)):
        deployment.partitions()
