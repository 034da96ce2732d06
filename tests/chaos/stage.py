"""The processes of one command in a chaos run, and their progress as the brokers tell it."""

from contextlib import closing

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.servers.cluster import persist

_ANSWER_S = 3


class Stage:
    """`processes` maps the client id of each one that should be running to the process."""

    def __init__(self, rig, group, topic, *command):
        self.name, self.group, self.topic = command[0], group, topic
        self.processes = {}
        self._rig, self._command = rig, command

    def start(self):
        """Returns the new process's client id, which no other id starts with."""
        client_id = f"{self._rig.name}-{len(self._rig.processes)}-{self.name}"
        overrides = {"kafka.client.client.id": client_id}
        self.processes[client_id] = self._rig.start(*self._command, overrides=overrides)
        return client_id

    def members(self):
        """Maps the client id of each member of the group to whether it owns partitions."""

        def describe(admin):
            return admin.describe_consumer_groups([self.group], request_timeout=_ANSWER_S)

        members = self._ask(describe)[self.group].members
        return {it.client_id: bool(it.assignment.topic_partitions) for it in members}

    def ends(self):
        """Maps each partition to its end offset, open transactions included."""
        numbers = [number for topic, number in self._rig.kafka.partitions() if topic == self.topic]
        asked = {TopicPartition(self.topic, number): OffsetSpec.latest() for number in numbers}
        options = {"isolation_level": IsolationLevel.READ_UNCOMMITTED, "request_timeout": _ANSWER_S}
        ends = self._ask(lambda admin: admin.list_offsets(asked, **options))
        return {place.partition: end.offset for place, end in ends.items()}

    def behind(self, offsets):
        """The partitions whose committed offset is below the one given."""
        places = [TopicPartition(self.topic, number) for number in offsets]

        def ask():
            # Not the admin client, whose query crashes the process when the coordinator has moved.
            with closing(self._rig.kafka.observer(self.group)) as consumer:
                return consumer.committed(places, _ANSWER_S)

        found = persist(ask, f"the offsets of {self.group}")
        committed = {it.partition: max(0, it.offset) for it in found}
        return sorted(number for number in offsets if committed[number] < offsets[number])

    def _ask(self, question):
        """Each attempt has a new client, since an old one may be waiting on a frozen broker."""

        def attempt():
            admin = self._rig.kafka.admin()
            return {key: answer.result() for key, answer in question(admin).items()}

        return persist(attempt, f"an answer about {self.group}")
