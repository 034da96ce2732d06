"""SipHash-2-4 of 64-bit keys: without the secret, a result can't be matched with a guess."""

import numpy as np

from worker.arrays import Keys
from worker.native.jit import inlined, kernel

_Word = np.uint64
_State = tuple[_Word, _Word, _Word, _Word]

_A, _B, _C, _D = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").astype(np.uint64)
_LAST_BLOCK = np.uint64(8 << 56)
"""It holds only the message's length, which is always 8 bytes."""


@inlined
def _rotated(word: _Word, bits: int) -> _Word:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)


@inlined
def _rounds(a: _Word, b: _Word, c: _Word, d: _Word, count: int) -> _State:
    for _ in range(count):
        a, c = a + b, c + d
        b, d = _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
        a, c = _rotated(a, 32) + d, c + b
        b, d = _rotated(b, 17) ^ c, _rotated(d, 21) ^ a
        c = _rotated(c, 32)
    return a, b, c, d


@kernel
def keyed_hashes(keys: Keys, low: _Word, high: _Word) -> Keys:
    """Hash each key under the two halves of a secret. 0, which means absent, stays 0."""
    hashes = np.zeros(len(keys), np.uint64)
    for row in range(len(keys)):
        a, b, c, d = _rounds(low ^ _A, high ^ _B, low ^ _C, high ^ _D ^ keys[row], 2)
        a, b, c, d = _rounds(a ^ keys[row], b, c, d ^ _LAST_BLOCK, 2)
        a, b, c, d = _rounds(a ^ _LAST_BLOCK, b, c ^ np.uint64(0xFF), d, 4)
        if keys[row]:
            hashes[row] = max(a ^ b ^ c ^ d, np.uint64(1))
    return hashes
