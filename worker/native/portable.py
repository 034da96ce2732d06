"""Kernels that are compiled ahead for whole families of processors, as an image needs them.

By default numba compiles for the very processor that it finds, and no other can use that code.
It reads its target when it is imported, so this module imports nothing heavy.
"""

import os
import platform
from collections.abc import Iterable
from pathlib import Path

_BUILT = Path(__file__).with_name("__pycache__") / "portable-targets"
_V2 = {"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"}
_V3 = _V2 | {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_X86_LEVELS = {"x86-64-v4": _V4, "x86-64-v3": _V3}
"""LLVM's name for each, fastest first, with the flags that it needs as Linux lists them."""


def runnable_targets() -> list[str]:
    """The families that this processor belongs to, fastest first."""
    if platform.machine() != "x86_64":
        return ["generic"]
    flags = _processor_flags()
    return [name for name, needed in _X86_LEVELS.items() if needed <= flags] or ["generic"]


def numba_variables(target: str) -> dict[str, str]:
    # The name implies the feature, but `forest/lanes.py` looks for it.
    features = "+avx512bw" if target == "x86-64-v4" else ""
    return {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": features}


def record_built(targets: Iterable[str]) -> None:
    _BUILT.parent.mkdir(exist_ok=True)
    _BUILT.write_text(" ".join(targets), "ascii")


def use_built_target() -> None:
    """Have numba use the fastest kernels that were built and can run here, if there are any."""
    if "NUMBA_CPU_NAME" in os.environ or "NUMBA_CPU_FEATURES" in os.environ:
        return
    try:
        built = _BUILT.read_text("ascii", "replace").split()
    except OSError:
        return
    if usable := [target for target in runnable_targets() if target in built]:
        os.environ.update(numba_variables(usable[0]))


def _processor_flags() -> set[str]:
    try:
        with Path("/proc/cpuinfo").open(encoding="ascii", errors="replace") as lines:
            return set(next((line for line in lines if line.startswith("flags")), "").split())
    except OSError:
        return set()
