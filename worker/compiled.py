"""The one way that this package compiles a function."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use and keep the result on disk. The kernel runs without the GIL.

    numba notices an edit only in the kernel's own file. After changing a kernel that another
    file's kernel calls, delete the `__pycache__` folders.
    """
    jit = partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return cast(F, jit(cache=True))
    except RuntimeError:  # No folder is writable, so each start compiles anew.
        return cast(F, jit())


def inlined(function: F) -> F:
    """Compile a step of a kernel into its caller, which saves counting references to arrays."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))
