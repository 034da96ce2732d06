"""Detection doesn't log. It hands its driver what is worth saying."""

from typing import NamedTuple


class Notice(NamedTuple):
    event: str
    fields: dict[str, str | int | float]
