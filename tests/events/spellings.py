"""Made-up card numbers, ways to write them, and a search that shares no code with the product."""

import re
import unicodedata

NETWORKS = [
    *[(prefix, 16) for prefix in ("4", "51", "55", "2223", "6011", "65", "62", "3530", "2200")],
    *[("34", 15), ("37", 15), ("36", 14), ("305", 14)],
]
RARER = [("4", 13), ("4", 19), ("62", 19), ("6759", 18), ("5018", 16), ("9990", 16)]
MARKS = [*" -./_,:|*+#~\t\n\xa0\u2009\u202f\u3000\u200b\u200d\u2060\ufeff\xad\u2013\u30fc", " - "]
ZEROS = "0\uff10\u0660\u06f0\u0966\u0e50\U0001d7ce"


def digits(rng, count):
    return "".join(rng.choices("0123456789", k=count))


def card_number(rng, networks=NETWORKS):
    prefix, length = rng.choice(networks)
    body = prefix + digits(rng, length - len(prefix) - 1)
    doubled = "".join(str(int(it) * (2 - at % 2)) for at, it in enumerate(reversed(body)))
    return body + str(-sum(map(int, doubled)) % 10)


def expiry(rng):
    return f"{rng.randint(26, 35)}{rng.randint(1, 12):02}"


def in_script(rng, text):
    zero = ord(rng.choice(ZEROS))
    return re.sub("[0-9]", lambda it: chr(zero + int(it[0])), text)


def grouped(rng, number):
    size = rng.choice([1, 2, 3, 4, 4, 4, 6, 8])
    return rng.choice(MARKS).join(number[at : at + size] for at in range(0, len(number), size))


def track_2(rng, number):
    track = f"{number}D{expiry(rng)}201{digits(rng, rng.randint(0, 13))}"
    track += "F" * rng.choice([0, len(track) % 2, max(0, 32 - len(track)), 40 - len(track)])
    return rng.choice([str.upper, str.lower])(track)


def apart(rng, number):
    """A spelling that leaves no doubt about where the number begins and ends."""
    return rng.choice(
        [
            number,
            in_script(rng, number),
            grouped(rng, number),
            in_script(rng, grouped(rng, number)),
            track_2(rng, number),
            f"57{rng.choice(['11', '13'])} {track_2(rng, number)}",
            f";{number}={expiry(rng)}101{digits(rng, 10)}?",
            f"%B{number}^DOE/JO^{expiry(rng)}101{digits(rng, 8)}?",
            f"paid by {grouped(rng, number)} cvv {digits(rng, 3)}",
            f"{number}{rng.choice(MARKS)}{digits(rng, rng.choice([3, 4]))}",
            f"{digits(rng, 4)}{rng.choice(MARKS)}{number}",
            f"pan{number}end",
        ]
    )


def run_on(rng, number):
    """A spelling with other digits joined to the number."""
    text = digits(rng, rng.choice([0, 1, 3, 4, 7])) + number + digits(rng, rng.randint(0, 16))
    scattered = "".join(digit + rng.choice([""] * 40 + MARKS) for digit in text)
    return rng.choice([text, text, grouped(rng, text), scattered, in_script(rng, text), f"x{text}"])


def any_spelling(rng):
    """A number, and a value that holds it."""
    if rng.random() < 0.5:
        return (number := card_number(rng, NETWORKS + RARER)), apart(rng, number)
    text = run_on(rng, number := card_number(rng))
    is_json_number = text.isascii() and text.isdigit() and rng.random() < 0.5
    return number, int(text) if is_json_number else text


def leaked(numbers, output):
    """The numbers of which twelve digits in a row can be read in text or bytes."""
    text = output.decode(errors="ignore") if isinstance(output, bytes) else output
    text = re.sub(r"\\u([0-9a-f]{4})", lambda it: chr(int(it[1], 16)), text)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    text = re.sub(r"\\[nt]|\\x..|[\W_\u30fc]", "", text)
    text = re.sub(r"[^\D0-9]", lambda it: str(unicodedata.digit(it[0])), text)
    seen = {run[at : at + 12] for run in re.findall(r"\d{12,}", text) for at in range(len(run))}
    return [it for it in numbers if any(it[at : at + 12] in seen for at in range(len(it) - 11))]
