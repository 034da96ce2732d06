import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from worker.errors import SetupError
from worker.store.codec import FORMAT, Damaged, cut, decode, encode

PLAIN = hnp.floating_dtypes() | hnp.integer_dtypes() | hnp.unicode_string_dtypes()
DTYPES = PLAIN | hnp.array_dtypes(hnp.integer_dtypes(), allow_subarrays=True).filter(
    lambda dtype: all(len(field) == 2 for field in dtype.fields.values())
)
ARRAYS = hnp.arrays(DTYPES, hnp.array_shapes(min_dims=0, min_side=0))
STORED = encode({"a": np.arange(20), "b": np.ones(3)})


def in_format(number, sealed):
    rest = b" fraud-worker %09d\n" % number + sealed[32:]
    return b"%08x" % zlib.crc32(rest) + rest


@given(st.dictionaries(st.text(max_size=5), ARRAYS, max_size=4))
def test_arrays_come_back_as_they_were(arrays):
    _, restored = decode(encode(arrays))
    assert list(restored) == list(arrays)
    for name, array in restored.items():
        assert (array.dtype, array.shape) == (arrays[name].dtype, arrays[name].shape)
        assert array.tobytes() == arrays[name].tobytes()
        assert array.flags.writeable
        assert array.flags.aligned


@given(st.lists(st.binary(max_size=30)), st.integers(1, 20))
def test_parts_are_cut_into_full_chunks_and_a_last_one(parts, size):
    whole = b"".join(parts)
    expected = [whole[begin : begin + size] for begin in range(0, len(whole), size)]
    assert list(cut(parts, size)) == expected


def test_an_aligned_record_stays_aligned_and_a_strided_array_is_stored_by_value():
    records = np.zeros(2, np.dtype([("a", "u1"), ("b", "f8", (3,))], align=True))
    strided = np.arange(12).reshape(3, 4).T
    _, restored = decode(encode({"records": records, "strided": strided}))
    assert restored["records"].dtype.isalignedstruct
    assert restored["strided"].tolist() == strided.tolist()


def test_every_changed_bit_and_every_truncation_is_noticed():
    for place in range(len(STORED)):
        for bit in range(8):
            damaged = bytearray(STORED)
            damaged[place] ^= 1 << bit
            with pytest.raises(Damaged):
                decode(bytes(damaged))
        with pytest.raises(Damaged):
            decode(STORED[:place])


def test_a_newer_format_is_refused():
    assert in_format(FORMAT, STORED) == STORED
    assert decode(in_format(1, STORED))[0] == 1
    with pytest.raises(SetupError, match="newer release"):
        decode(in_format(FORMAT + 1, STORED))


def test_objects_are_never_stored():
    with pytest.raises(Damaged, match="plain data"):
        encode({"a": np.array([object()])})
