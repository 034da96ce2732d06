"""How often other values are mistaken for card numbers, and what checking for them costs."""

import argparse
import random
import string
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from benchmarks.timing import best_time, print_table
from worker.card_numbers import card_number_in
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.hashing import SUSPECT, hash_column

Maker = Callable[[random.Random], str]

_CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_FIRST_S, _SPAN_S = 1_577_836_800, 15 * 365 * 86400  # From 2020 to 2034.


def _hex(size: int, rng: random.Random) -> str:
    return rng.randbytes(size // 2).hex()


def _serial(size: int, rng: random.Random) -> str:
    return str(rng.randrange(10 ** (size - 1), 10**size))


def _clock(per_s: int, rng: random.Random) -> str:
    return str(_FIRST_S * per_s + rng.randrange(_SPAN_S * per_s))


def _moment(rng: random.Random) -> datetime:
    return datetime.fromtimestamp(int(_clock(10**6, rng)) / 1e6, UTC)


def _snowflake(rng: random.Random) -> str:
    """Milliseconds since Twitter's epoch, then 22 bits of machine and sequence."""
    return str(int(_clock(1000, rng)) - 1_288_834_974_657 << 22 | rng.getrandbits(22))


def _ulid(rng: random.Random) -> str:
    bits = int(_clock(1000, rng)) << 80 | rng.getrandbits(80)
    return "".join(_CROCKFORD[bits >> shift & 31] for shift in range(125, -1, -5))


KINDS: dict[str, Maker] = {
    "UUID": lambda rng: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
    "Our names": lambda rng: f"card_{_hex(24, rng)}",
    "Alert id": partial(_hex, 24),
    "ObjectId": lambda rng: f"{int(_clock(1, rng)):08x}{_hex(16, rng)}",
    "MD5": partial(_hex, 32),
    "SHA-1": partial(_hex, 40),
    "SHA-256": partial(_hex, 64),
    "16 hex digits": partial(_hex, 16),
    "ULID": _ulid,
    "Stripe-like": lambda rng: (
        "ch_" + "".join(rng.choices(string.ascii_letters + string.digits, k=24))
    ),
    "ISO 8601 time": lambda rng: _moment(rng).isoformat(rng.choice("T ")),
    "YYYYMMDDhhmmss": lambda rng: f"{_moment(rng):%Y%m%d%H%M%S}",
    "The same with ms": lambda rng: f"{_moment(rng):%Y%m%d%H%M%S%f}"[:-3],
    "Epoch ms": partial(_clock, 10**3),
    "Epoch µs": partial(_clock, 10**6),
    "Epoch ns": partial(_clock, 10**9),
    "Snowflake id": _snowflake,
    **{f"{size} digits": partial(_serial, size) for size in (*range(12, 21), 23, 32)},
}


def false_matches(values: list[str]) -> int:
    """Count false matches. As in decoding, only what the quick screen picks is fully checked."""
    cells = RawColumn.of(values)
    looks = hash_column(cells.kind, cells.value, cells.data, True)[1]
    return sum(bool(card_number_in(values[row])) for row in (looks == SUSPECT).nonzero()[0])


def _row(kind: str, count: int) -> list[str]:
    rng = random.Random(0)
    # Where matches are common, far fewer values give the rate.
    values = [KINDS[kind](rng) for _ in range(min(count, 20_000))]
    cells = RawColumn.of(values)
    screen_ns = best_time(
        lambda: hash_column(cells.kind, cells.value, cells.data, True), budget_s=0.05
    )
    screen_ns *= 1e9 / len(values)
    if (found := false_matches(values)) < 100:
        values += [KINDS[kind](rng) for _ in range(count - len(values))]
        found = false_matches(values)
    share = f"{100 * found / len(values):.2g}%"
    return [kind, f"{found:,} of {len(values):,}", share, f"{screen_ns:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=500_000, help="of each kind")
    count = parser.parse_args().values
    header = ["Values", "False matches", "Share", "Hash and screen, ns"]
    print_table("Taken for card numbers", header, (_row(kind, count) for kind in KINDS))


if __name__ == "__main__":
    main()
