"""Names for the array types that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]
Records = NDArray[Any]
"""An array of a structured dtype, whose fields kernels read by name."""

Arrays = dict[str, NDArray[Any]]
"""State as plain data, ready to store: named arrays of numbers, records or fixed-width text."""
