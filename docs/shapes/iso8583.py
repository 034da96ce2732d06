"""A decoding function for ISO 8583 messages that a gateway has turned into JSON."""

import json
from contextlib import suppress
from datetime import UTC, datetime

AUTHORIZATION_RESPONSE = "0110"
CARD_ABSENT = ("01", "10", "81")  # Keyed in, on file, e-commerce.


def decode(record):
    message = json.loads(record.value)
    if message["mti"] != AUTHORIZATION_RESPONSE:
        return None  # A request, a reversal or a network message.
    field = message["fields"]
    return {
        "id": "-".join(field[number] for number in ("32", "11", "7", "41")),
        "time": dated(field["7"], record.timestamp),
        "card": field["2"],
        "bin": field["2"][:6],
        "amount": int(field["6"]),
        "currency": field["51"],
        "merchant": field["42"],
        "category": field["18"],
        "country": field["43"][-2:],
        "channel": "not present" if field["22"].startswith(CARD_ABSENT) else "present",
        "approved": field["39"] == "00",
    }


def dated(clock, received_s):
    """Field 7 is MMDDhhmmss in UTC. Its year is the one that puts it nearest to its arrival."""
    received = datetime.fromtimestamp(received_s, UTC)
    times = []
    for year in (received.year - 1, received.year, received.year + 1):
        with suppress(ValueError):  # 29 February.
            times.append(datetime.strptime(f"{year}{clock}Z", "%Y%m%d%H%M%S%z"))
    return min(times, key=lambda time: abs(time - received))
