"""The JSON kernel reads what it accepts exactly as msgspec and the standard library do."""

import json
import random
from decimal import Decimal

import numpy as np
import pytest

from tests.events.decoding import decoder_for, feed, rows
from worker.events.extract.schema import RecordSchema
from worker.events.limits import MAX_RECORD_BYTES
from worker.events.scan.scanner import JsonScanner

LONG_KEY = "a key of more than sixteen bytes"
SCANNER = JsonScanner(RecordSchema([("x",), ("é",), ("o", "x"), (LONG_KEY,)]))
SCALARS = [None, True, False, 0, -7, 12.5, 1e-7, 2**63, 10**30, "", " a ", "tok_1", "Café €😀"]
SCALARS += ['a"b', "a\\b", "\n", "\ud800", "2026-03-09T12:00:00Z", "usd", "12.5", float("nan")]
KEYS = ["amount", "card", "id", "time", "op", "after", "data", "features", "a", "b", "é", ""]
PIECES = [bytes([it]) for it in b'{}[]",:\\ \t\n\0-+.eE019un\x1f\x7f\xc3\xff']
MAPPINGS = [
    {},
    {"features": ["a", "b.a", "b.0"], "card": "id.a | card", "entities": {"e": "é"}},
    {"events": "data", "keep": {"$.op": ["c", ""]}, "details": {"d": "$.a"}},
    {"events": "$"},
    {"events": "payload"},
    {"envelope": "debezium"},
]


def scanned(texts):
    """The value at "x" of each record, or `...` where the kernel left it."""
    found = SCANNER.scan(texts)
    values = found.outer["x",].tolist() if ("x",) in found.outer else [None] * len(texts)
    for row in found.left:
        values[row] = ...
    return values


def test_a_number_is_read_to_the_last_bit_or_left():
    rng = random.Random(0)
    doubles = [rng.gauss(0, 1) * 10.0 ** rng.randint(-170, 170) for _ in range(10_000)]
    usual = [*map(repr, doubles), *(f"{it:.{rng.randint(0, 18)}E}" for it in doubles)]
    usual += [f"{rng.uniform(-1e4, 1e4):.{rng.randint(0, 14)}f}" for _ in range(5000)]
    usual += ["0", "-0", "-0.0", "0e0", "0.000000000000000000001234567", str(2**63 - 1)]
    halves = (Decimal(it) / 2 + Decimal(np.nextafter(it, 0)) / 2 for it in doubles)
    hard = [f"{it:.18e}" for it in halves] + [f"{2**53 + n}.0" for n in range(50)]
    hard += [str(2**63), str(2**64 + 5), "1" * 40, "1e999", "1e-999", "1e" + "9" * 30, "5e-324"]
    values = scanned([f'{{"x":{it}}}'.encode() for it in usual + hard])
    read = [
        (it, json.loads(text))
        for it, text in zip(values, usual + hard, strict=True)
        if it is not ...
    ]
    assert [repr(ours) for ours, _ in read] == [repr(theirs) for _, theirs in read]
    assert values[: len(usual)].count(...) < 0.005 * len(usual)


def test_text_is_accepted_just_where_it_is_utf8_without_controls():
    edges = [0x1F, 0x20, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    tails = [b"", b"\x80", b"\xbf\x80", b"\x80\xc0", b"a"]
    texts = [bytes([a, b]) + it for a in range(0x7F, 256) for b in edges for it in tails]
    expected = [it.decode(errors="replace") for it in texts]
    expected = [... if "\ufffd" in it or "\x1f" in it else it for it in expected]
    assert scanned([b'{"x":"' + it + b'"}' for it in texts]) == expected


def test_ordinary_records_are_accepted_and_others_left():
    accepted = [
        ' { "x" : 1 , "é" : "ü" , "o" : { "x" : 2 } }\r\n',
        '{"o":null,"other":[{"x":5},[],{},"\\u00e9\\/",1e999],"x":1}',
        f'{{"{LONG_KEY}":3,"{LONG_KEY.upper()[:9]}{LONG_KEY[9:]}":[],"x":1}}',
    ]
    left = ['{"x":1,"x":1}', '{"x":[1]}', '{"o":1}', '{"\\u0078":1}', '{"x":"\\n"}', "null", "[]"]
    left += ['{"x":1}\0', '{"x":1} 1', '{"x":01}', '{"x":1.}', '{"y":"\\u12"}', '{"y":[1}}', "{"]
    left += ['{"y":' + "[" * 300 + "]" * 300 + "}", '{"x":1}'.ljust(MAX_RECORD_BYTES + 1), ""]
    texts = [it.encode() for it in accepted + left]
    assert scanned([*texts, None]) == [1] * len(accepted) + [...] * (len(left) + 1)


def test_the_kernel_is_tried_again_after_records_that_it_cannot_read():
    scanner = JsonScanner(RecordSchema([("x",)]))
    scanner.scan([b'{"x":[]}'] * 500)
    left = [len(scanner.scan([b'{"x":1}']).left) for _ in range(30)]
    assert (left[0], left[-1]) == (1, 0)


def any_value(rng, depth):
    if depth and rng.random() < 0.2:
        return any_object(rng, depth - 1) if rng.random() < 0.6 else [any_value(rng, depth - 1)] * 2
    return rng.choice(SCALARS[:12] if rng.random() < 0.9 else SCALARS)


def any_object(rng, depth):
    usual = {"amount": round(rng.uniform(0, 99), 2), "card": f"c{rng.randrange(9)}"}
    return usual | {key: any_value(rng, depth) for key in rng.sample(KEYS, rng.randrange(4))}


def any_record(rng, mapping):
    record = any_object(rng, 2)
    if wrapper := "after" if "envelope" in mapping else mapping.get("events", "").strip("$"):
        record = any_object(rng, 1) | {
            "op": "c",
            wrapper: record if rng.random() < 0.9 else [record] * 2,
        }
    if rng.random() < 0.05 and wrapper == "payload":
        date = {"field": "time", "name": "io.debezium.time.Date"}
        record = {"schema": {"fields": [date]}, "payload": {"amount": 1, "time": 20_000}}
    text = json.dumps(record, ensure_ascii=rng.random() < 0.2, indent=rng.choice([None, None, 1]))
    value = text.encode(errors="surrogatepass")
    if rng.random() < 0.4:
        at = rng.randrange(len(value))
        value = value[:at] + rng.choice([b"", *PIECES]) + value[at + rng.randrange(2) :]
    return value


@pytest.mark.parametrize("mapping", MAPPINGS, ids=str)
def test_any_batch_decodes_the_same_without_the_kernel(mapping):
    rng, fast, plain = random.Random(str(mapping)), decoder_for(**mapping), decoder_for(**mapping)
    plain._scanner, left = None, 0
    for size in (1, 1, 2, 3, 5, 8) * 3 + (1500,):
        values = [any_record(rng, mapping) for _ in range(size)]
        ours, theirs = feed(fast, values), feed(plain, values)
        assert (ours.rejected, ours.skipped) == (theirs.rejected, theirs.skipped)
        assert rows(ours.events) == rows(theirs.events)
        for field in ours.events.declared:
            assert ours.events.texts(field) == theirs.events.texts(field)
        left = len(fast._scanner.scan(values).left)
    assert 300 < left < 1000
