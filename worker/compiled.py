"""The one way that this package compiles a function."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Settings reach kernels as arguments, so they are no part of the compiled code.
_OUR_IMPORT = re.compile(r"^from (worker(?!\.settings)[\w.]*) import (\([^)]*|.*)", re.MULTILINE)

_jit = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: F) -> F:
    """Compile on first use and keep the result on disk. The kernel runs without the GIL."""
    return _compiled(function, nogil=True)


def short_kernel(function: F) -> F:
    """A `kernel` that keeps the GIL, since a busy thread that took it would keep it far longer."""
    return _compiled(function, nogil=False)


def inlined(function: F) -> F:
    """Compile a step of a kernel into its callers. It can't allocate, and Python can't call it.

    Without numba's runtime it counts no references to its arrays, which takes atomic instructions
    and can be most of a loop's time.
    """
    return cast(F, _jit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False))


def _compiled(function: F, *, nogil: bool) -> F:
    # numba notices a change only in the kernel's own file, though it compiles in code and
    # constants from others. It names the cached file after the function.
    function.__qualname__ += f"_{_fingerprint(function.__module__)[:8]}"
    jit = partial(_jit, function, nogil=nogil)
    try:
        return cast(F, jit(cache=True))
    except RuntimeError:  # No folder is writable, so each start compiles anew.
        return cast(F, jit())


@cache
def _fingerprint(module: str) -> str:
    """A hash of a module's source and of all of ours that it imports. Empty for any other name."""
    path = getattr(sys.modules.get(module), "__file__", None)
    if path is None:
        return ""
    source = Path(path).read_text("utf-8")
    imported = [
        _fingerprint(parent) + _fingerprint(f"{parent}.{name}")
        for parent, names in _OUR_IMPORT.findall(source)
        if parent != module
        for name in re.findall(r"\w+", names)
    ]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()
