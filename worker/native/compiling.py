"""Compile groups of kernels in several processes at once, and tell how far it has got.

numba compiles under one lock, so threads gain nothing. Processes share their work by the cache.
"""

import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import structlog
from numba.core import event

from worker.native.jit import KERNELS, can_save, is_compiled

Step = Callable[[], None]
Progress = Callable[[float], None]
"""Takes the share of the kernels that are compiled."""

_POLL_S = 0.25
_LOG_EVERY_S = 2.0


def compile_together(shares: Sequence[Step], last: Step, progress: Progress | None) -> None:
    """Call the first of `shares` here and each other in a process of its own, and then `last`.

    The others must be importable by name. They are called here too, to load what they compiled,
    so a process that fails costs only time. Without `progress`, it is logged.
    """
    here, *elsewhere = shares
    counter = _Counter(progress or _ProgressLog())
    counter.report()
    helped = _usable_cores() > 1 and all(map(can_save, KERNELS))
    with ExitStack() as stack, event.install_listener("numba:compile", counter):
        helpers = [stack.enter_context(_helper(it)) for it in elsewhere if helped]
        stack.enter_context(_without_collection())
        here()
        for helper in filter(None, helpers):
            while helper.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    helper.wait(_POLL_S)
                counter.report()
        for function in (*elsewhere, last):
            function()
    counter.report()


class _ProgressLog:
    def __init__(self) -> None:
        self._quiet_until = 0.0

    def __call__(self, share: float) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _LOG_EVERY_S
            structlog.get_logger().info("compiling_kernels", done=f"{share:.0%}")


class _Counter(event.Listener):  # type: ignore[misc]
    def __init__(self, progress: Progress) -> None:
        self._progress, self._waiting = progress, list(KERNELS)
        self._total = len(KERNELS)

    def report(self) -> None:
        self._waiting = [kernel for kernel in self._waiting if not is_compiled(kernel)]
        self._progress(1 - len(self._waiting) / self._total)

    def on_start(self, _: Any) -> None:
        """Required of a listener."""

    def on_end(self, compiled: Any) -> None:
        if compiled.data["dispatcher"] in self._waiting:
            self.report()


@contextmanager
def _without_collection() -> Iterator[None]:
    """Compiling makes millions of objects, which the garbage collector would scan over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _helper(function: Step) -> Iterator["subprocess.Popen[bytes] | None"]:
    """A process that calls the function, or None if none can be started. It ends with the block."""
    name = function.__name__
    # The first share is the longest, so with few cores the others give way to it.
    start = "import gc, os; gc.disable(); os.nice(3)"
    code = f"{start}; from {function.__module__} import {name}; {name}()"
    same_modules = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    silent: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    try:
        process = subprocess.Popen([sys.executable, "-Pc", code], env=same_modules, **silent)
    except OSError:
        yield None
        return
    with process:
        try:
            yield process
        finally:
            process.kill()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
