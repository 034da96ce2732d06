"""SplitMix64 (Steele, Lea and Flood, 2014), for hashing and for random numbers.

Stored keys and sampling priorities are made with it, so its bits must never change.
"""

from typing import TypeVar

import numpy as np

from worker.arrays import Floats, Keys
from worker.native.jit import inlined

Bits = TypeVar("Bits", np.uint64, Keys)

GAMMA = np.uint64(0x9E3779B97F4A7C15)
"""The generator's increment: 2⁶⁴ divided by the golden ratio."""
MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def uniform_hash(keys: Keys, seed: int) -> Floats:
    """Hash each key to a uniform number in [0, 1).

    It leaves out the last step of `mix`, which changes only the low bits.
    """
    salt = np.uint64((seed + 1) * int(GAMMA) % 2**64)
    uniform: Floats = (_multiply(keys + salt) >> np.uint64(11)) * 2.0**-53
    return uniform


@inlined
def mix(bits: np.uint64) -> np.uint64:
    """Scramble 64 bits with SplitMix64's finalizer."""
    bits = _multiply_in_kernel(bits)
    return bits ^ bits >> np.uint64(31)


@inlined
def next_uniform(state: Keys) -> float:
    """Advance the generator whose state is `state[0]`, and return a number in [0, 1)."""
    state[0] += GAMMA
    return float(np.int64(mix(state[0]) >> np.uint64(11))) * 2.0**-53


def _multiply(bits: Bits) -> Bits:
    bits = (bits ^ bits >> np.uint64(30)) * MULTIPLIERS[0]
    return (bits ^ bits >> np.uint64(27)) * MULTIPLIERS[1]


_multiply_in_kernel = inlined(_multiply)
