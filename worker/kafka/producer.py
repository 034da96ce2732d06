"""Write to a topic outside any transaction, as the commands do."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from worker.errors import SetupError
from worker.kafka.clients import new_client, producer_config
from worker.settings import Settings

KeyAndValue = tuple[bytes | None, bytes | None]


class Sender:
    """Writes (key, value) records in order. Any that is lost raises `SetupError`."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self.faults: list[KafkaError] = []
        self._topic = topic
        ours = {"linger.ms": 20, "compression.type": "lz4", "message.timeout.ms": 60_000}
        reports = {"delivery.report.only.error": True, "on_delivery": self._note}
        self._producer = new_client(Producer, ours | producer_config(settings) | reports)

    def send(self, records: Iterable[KeyAndValue]) -> None:
        produce, topic = self._producer.produce, self._topic
        for key, value in records:
            while True:
                try:
                    produce(topic, value, key)
                    break
                except BufferError:
                    self._check(0.02)
                except KafkaException as error:
                    self.faults.append(error.args[0])
                    self._check(0)
        self._check(0)

    def finish(self) -> None:
        """Wait until Kafka has every record."""
        while self._producer.flush(0.2):
            self._check(0)
        self._check(0)

    def _note(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self.faults.append(error)

    def _check(self, wait_s: float) -> None:
        self._producer.poll(wait_s)
        if self.faults:
            raise SetupError(f"Not every record reached {self._topic}: {self.faults[0].str()}.")
