"""`fraud-worker compile`."""

import os
import subprocess
import sys
from typing import Annotated

import typer

from worker.cli.options import settings_from
from worker.errors import SetupError
from worker.native import portable

Portable = Annotated[
    bool,
    typer.Option("--portable", help="Into the package, for other processors too: for an image."),
]


def compile_ahead(for_others: Portable = False) -> None:
    """Compile the kernels now, so that no later start has to."""
    if for_others:
        _compile_for_each_family()
        return
    settings = settings_from(None, None)
    from worker.detection.precompile import compile_kernels
    from worker.native.jit import KERNELS, can_save

    if not all(map(can_save, KERNELS)):
        raise SetupError("There is no folder to keep compiled code in: set NUMBA_CACHE_DIR.")
    compile_kernels(settings)
    fresh = sum(bool(kernel.stats.cache_misses) for kernel in KERNELS)
    print("The kernels are compiled." if fresh else "The kernels were already compiled.")


def _compile_for_each_family() -> None:
    """Compiling runs the kernels, so only the families of this processor can be built."""
    targets = portable.runnable_targets()
    try:
        portable.record_built([])
    except OSError as error:
        raise SetupError(f"Can't write into the package: {error.strerror}.") from None
    in_the_package = {name: it for name, it in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    for target in targets:
        print(f"Compiling for {target}.", flush=True)
        variables = in_the_package | portable.numba_variables(target)
        # Two processes can overwrite each other's entries in the cache. A second run adds those.
        for _ in range(2):
            command = [sys.executable, "-m", "worker", "compile"]
            if subprocess.run(command, env=variables, stdout=subprocess.DEVNULL).returncode:
                raise SetupError(f"Compiling for {target} failed: see above.")
    portable.record_built(targets)
