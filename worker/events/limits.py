"""Limits on one record. A record past any of them is rejected, and the rest of its batch is not."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Ints
from worker.events.rejections import Reject
from worker.native.jit import kernel
from worker.settings.input import MAX_FEATURES

MAX_RECORD_BYTES = 2**20
MAX_NESTING = 256
MAX_EVENTS = 1000
MAX_TEXT_BYTES = 512

TOO_LARGE = Reject("too_large", f"The record is over {MAX_RECORD_BYTES:,} bytes.")
TOO_DEEP = Reject("too_deep", f"The record is nested over {MAX_NESTING} levels deep.")
TOO_MANY_EVENTS = Reject("too_many_events", f"The record has over {MAX_EVENTS:,} events.")
TOO_MANY_FEATURES = Reject("too_many_features", f"There are over {MAX_FEATURES} features.")


def beyond_limits(values: Sequence[bytes | None], *, as_json: bool) -> dict[int, Reject]:
    """Find the records that are too large or, if they are JSON, nested too deeply."""
    # Each level of valid JSON takes at least two bytes, so short records need no scan.
    if max(map(len, filter(None, values)), default=0) <= 2 * MAX_NESTING:
        return {}
    present = [value or b"" for value in values]
    sizes = np.fromiter(map(len, present), np.int64, len(present))
    rejected: dict[int, Reject] = {}
    if as_json:
        deep = _too_deep(np.frombuffer(b"".join(present), np.uint8), sizes)
        rejected = dict.fromkeys(deep.nonzero()[0].tolist(), TOO_DEEP)
    return rejected | dict.fromkeys((sizes > MAX_RECORD_BYTES).nonzero()[0].tolist(), TOO_LARGE)


@kernel
def _too_deep(data: NDArray[np.uint8], sizes: Ints) -> NDArray[np.bool_]:
    deep = np.zeros(len(sizes), np.bool_)
    start = 0
    for row in range(len(sizes)):
        record = data[start : start + sizes[row]]
        start += sizes[row]
        # Counting "[" and "{" (byte | 32 == 123) is vectorised, and tracking the depth is not.
        # So the depth is tracked only in records that have enough of them to be too deep.
        openers = np.int32(0)
        for at in range(len(record)):
            openers = np.int32(openers + np.int32(np.uint8(record[at] | 32) == np.uint8(123)))
        depth, quoted, escaped = 0, False, False
        for at in range(len(record) if openers > MAX_NESTING else 0):
            byte = record[at]
            if quoted:
                quoted, escaped = escaped or byte != 34, byte == 92 and not escaped
            else:
                quoted = byte == 34
                depth += int(byte | 32 == 123) - int(byte | 32 == 125)
                deep[row] |= depth > MAX_NESTING
    return deep
