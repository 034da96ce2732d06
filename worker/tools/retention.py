"""Warn when a topic will delete what `rekey` copies to it."""

import math
import time

import structlog

log = structlog.get_logger()

_SHORT_RETENTION_MS = 3_600_000
"""What to reckon with when the topic's settings can't be read."""
_REPEAT_AFTER_S = 60.0


class Retention:
    """A topic's retention. Kafka deletes by the records' own timestamps, which a copy keeps.

    `config` is the topic's settings, and is empty if they can't be read.
    """

    def __init__(self, topic: str, config: dict[str, str]) -> None:
        self._topic, self._known = topic, bool(config)
        self._quiet_until = 0.0
        policy = config.get("cleanup.policy", "delete")
        self._kept_ms: float = int(config.get("retention.ms", _SHORT_RETENTION_MS))
        restamps = config.get("message.timestamp.type") == "LogAppendTime"
        if self._kept_ms < 0 or restamps or "delete" not in policy:
            self._kept_ms = math.inf
        if "compact" in policy:
            advice = "Kafka keeps only each card's last record: set cleanup.policy to delete"
            log.warning("topic_compacted", topic=topic, advice=advice)

    def warn_of(self, oldest_ms: float) -> None:
        """Warn, at most once a minute, if a record with this timestamp is due for deletion."""
        age_ms = time.time() * 1000 - oldest_ms
        if age_ms < self._kept_ms or time.monotonic() < self._quiet_until:
            return
        self._quiet_until = time.monotonic() + _REPEAT_AFTER_S
        advice = (
            "copies keep their timestamps, so Kafka deletes them within minutes, read or not, "
            f"unless the topic's retention.ms is -1 or well above {age_ms:.0f}"
        )
        retention_ms = self._kept_ms if self._known else "unknown without DescribeConfigs"
        log.warning(
            "records_past_retention", topic=self._topic, retention_ms=retention_ms, advice=advice
        )
