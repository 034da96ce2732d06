"""Start the demo's worker, saying what takes the time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from worker.demo.embedded import EmbeddedWorker
    from worker.settings import Settings


@contextmanager
def embedded_worker(settings: "Settings", out: "Console") -> Iterator["EmbeddedWorker"]:
    with ExitStack() as stack:
        with out.status("Compiling the kernels, which takes a while the first time") as doing:
            from worker.demo.embedded import compile_kernels, start_embedded

            compile_kernels(settings)
            doing.update("Starting the worker on embedded Kafka and Redis")
            embedded = stack.enter_context(start_embedded(settings))
        yield embedded
