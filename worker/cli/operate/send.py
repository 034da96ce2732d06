"""`fraud-worker send`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.check import show_remarks
from worker.cli.display import console, printable
from worker.cli.options import ConfigOption, KafkaOption, SetOption, TopicOption, settings_from

if TYPE_CHECKING:
    from worker.tools.send import Sent


def send(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Parquet, CSV or JSON Lines.")],
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
    topic: TopicOption = None,
    rate: Annotated[
        float | None, typer.Option(min=0.001, metavar="N", help="At most N records a second.")
    ] = None,
) -> None:
    """Put a file's events on the input topic, keyed by card.

    Only the mapped columns are sent, and never the labels.
    """
    from rich.progress import Progress

    from worker.tools.send import send_file

    settings = settings_from(config, sets, {"kafka.input_topic": topic}, kafka=kafka)
    show_remarks([file], settings)
    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Sending", total=1)

        def show(sent: "Sent") -> None:
            progress.update(task, completed=sent.share, description=f"{sent.records:,} sent")

        sent = send_file(file, settings, rate=rate, on_progress=show)
    print(f"Sent {sent.records:,} records to {settings.kafka.input_topic}.")
    for cause, count in sent.skipped.most_common():
        print(f"  {count:,} not to be scored: {cause}")
    for cause, count in sent.rejected.most_common():
        first = sent.first_rejections[cause]
        why = printable(first.detail)
        print(f"  {count:,} will be rejected, first row {first.offset + 1}: {why}")
