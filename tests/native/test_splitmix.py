import numpy as np

from worker.native.jit import kernel
from worker.native.splitmix import next_uniform, uniform_hash

FROM_SEED_0 = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@kernel
def draw(state):
    return next_uniform(state)


def test_the_generator_gives_the_top_bits_of_splitmix64():
    state = np.zeros(1, np.uint64)
    assert [draw(state) * 2**53 for _ in FROM_SEED_0] == [bits >> 11 for bits in FROM_SEED_0]


def test_the_uniform_hash_is_the_same_but_for_the_last_step():
    for seed, bits in enumerate(FROM_SEED_0):
        before_last_step = bits ^ bits >> 31 ^ bits >> 62
        assert uniform_hash(np.zeros(1, np.uint64), seed)[0] * 2**53 == before_last_step >> 11
