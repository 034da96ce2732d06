"""The permissions that docs/connections.md promises are enough."""

import re
from pathlib import Path

from tests.servers.secured import PASSWORD

_PAGE = (Path(__file__).parents[2] / "docs/connections.md").read_text()
_ROWS = re.findall(r"^\| ([a-z, ]+) \| (\w+) \| `(.+)` \| (\w+) \|$", _PAGE, re.M)
COMMANDS = sorted({command for commands, *_ in _ROWS for command in commands.split(", ")})


def kafka_grants(rig, command, user=None):
    topics = dict(rig.settings.kafka) | {"source": f"{rig.name}-source"}
    return [
        (user or command, resource, topics.get(name, name).replace("NAME", rig.name), operation)
        for commands, resource, name, operation in _ROWS
        if command in commands.split(", ")
    ]


def redis_user():
    """The rules of the user `fraud`, for any rig's keys."""
    rules = re.search(r"^ACL SETUSER (.+)$", _PAGE, re.M)[1]
    return rules.replace(">PASSWORD", f'">{PASSWORD}"').replace("NAME", "rig-*")
