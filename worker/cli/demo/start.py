"""Start the demo's worker, saying what takes the time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from worker.cli.display import COMPILING

if TYPE_CHECKING:
    from rich.console import Console

    from worker.demo.embedded import EmbeddedWorker
    from worker.settings import Settings


@contextmanager
def embedded_worker(settings: "Settings", out: "Console") -> Iterator["EmbeddedWorker"]:
    with ExitStack() as stack:
        with out.status("Loading the kernels") as doing:
            from worker.demo.embedded import start_embedded
            from worker.detection.precompile import compile_kernels

            # On this thread, since Ctrl-C can't interrupt the worker's.
            compile_kernels(settings, lambda share: doing.update(f"{COMPILING}: {share:.0%}"))
            doing.update("Starting the worker on embedded Kafka and Redis")
            embedded = stack.enter_context(start_embedded(settings))
        yield embedded
