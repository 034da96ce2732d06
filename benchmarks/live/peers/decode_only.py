"""Consume, decode with orjson and commit. Nothing is scored or sent."""

from collections import Counter

import orjson

from benchmarks.live.peers.job import begin
from benchmarks.live.peers.loop import work


def decode(messages: list) -> tuple:
    loads = orjson.loads
    for message in messages:
        loads(message.value())
    return ()


if __name__ == "__main__":
    work(*begin(), decode, Counter())
