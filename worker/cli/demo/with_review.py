"""`fraud-worker demo --review`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING

from worker.cli.demo.start import embedded_worker
from worker.cli.display import printable
from worker.cli.review import favour_pages

if TYPE_CHECKING:
    from rich.console import Console

    from worker.settings import Settings


def demo_with_review(file: Path | None, settings: "Settings", out: "Console") -> None:
    """Serve the review page until Ctrl-C, and say when the worker learns the user's verdicts."""
    from worker.demo import reviewing
    from worker.demo.playback import open_file
    from worker.settings.input import InputSettings

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the database is removed.
    favour_pages()
    reviewing.check_address(settings)
    chunks = open_file(file, settings.input) if file else None
    settings = settings if file else settings.model_copy(update={"input": InputSettings()})
    what = f"Replaying {printable(file)}" if file else f"Simulating {reviewing.CARDS:,} cards"
    out.print(f"{what}. You are the analyst.", style="bold")
    with embedded_worker(settings, out) as embedded, reviewing.review_of(embedded) as url:
        with out.status("Playing the file" if file else "Playing some weeks of history"):
            steps = reviewing.play(embedded, chunks)
        out.print(f"\nThe review page is at {url}", style="bold")
        out.print("Press ? there for the keys. Ctrl-C here ends the demo, which keeps nothing.")
        learned = 0
        for _ in steps:
            if learned != (learned := reviewing.verdicts_learned(embedded)):
                out.print(f"The worker has learned {learned:,} of your verdicts.", style="green")
