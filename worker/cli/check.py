"""`fraud-worker check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.display import console, printable, table
from worker.cli.options import (
    ConfigOption,
    KafkaOption,
    RedisOption,
    SetOption,
    TopicOption,
    settings_from,
)

if TYPE_CHECKING:
    from rich.console import Console

    from worker.check.survey import Survey
    from worker.settings import Settings


def check(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="Check this, and not the servers.")
    ] = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    topic: TopicOption = None,
    sample: Annotated[
        int, typer.Option(min=1, max=10**6, metavar="N", help="About how many records to read.")
    ] = 10_000,
) -> None:
    """Show how records are understood, and what is wrong.

    With no mapping, it proposes one. It publishes nothing, and exits with 1 on a problem.
    """
    from worker.check import check_input

    settings = settings_from(config, sets, {"kafka.input_topic": topic}, kafka=kafka, redis=redis)
    checkup, out = check_input(settings, file, sample), console()
    if checkup.probes:
        rows = [(it.subject, it.result if it.passed else "FAILED") for it in checkup.probes]
        out.print(table(("server", "result"), rows), "")
    if checkup.proposal:
        print("A proposed mapping, which the rest of this report uses:\n")
        print(*map(printable, checkup.proposal.toml().split("\n")), sep="\n", end="\n\n")
    if checkup.survey:
        _show(checkup.survey, out, in_file=file is not None)
    for note in checkup.notes:
        out.print(printable(f"Note: {note}"), style="yellow", soft_wrap=True)
    for problem in checkup.problems:
        out.print(printable(f"Problem: {problem}"), style="red", soft_wrap=True)
    if checkup.problems:
        raise typer.Exit(1)
    out.print(
        "No problem found" + ", but read the notes" * bool(checkup.notes) + ".", style="green"
    )


def show_remarks(files: Sequence[Path], settings: "Settings") -> None:
    """Warn of likely mistakes in the mapping of these files. A certain one raises `SetupError`."""
    from worker.check import remarks_on

    first_in: dict[str, Path] = {}
    for file in files:
        for remark in remarks_on(file, settings.input, idle=file == files[0]):
            first_in.setdefault(remark, file)
    for remark, file in first_in.items():
        note = f"Note on {file}: {remark}" if files[1:] else f"Note: {remark}"
        console(stderr=True).print(printable(note), style="yellow", soft_wrap=True)


def _show(survey: "Survey", out: "Console", *, in_file: bool) -> None:
    if survey.fields:
        fields = [(it.name, it.source, f"{it.share:.0%}", it.examples) for it in survey.fields]
        out.print(table(("field", "from", ">present", "understood as"), fields), "")
        out.print(table(("event", "field", "raw", "decoded"), survey.first_events), "")
    outcomes = [("events", f"{survey.events:,}", "")]
    outcomes += [("skipped", f"{count:,}", cause) for cause, count in survey.skipped.most_common()]
    for count, first in survey.rejected:
        place = f"partition {first.partition}, offset {first.offset}"
        place = f"row {first.offset + 1} of data" if in_file else place
        outcomes.append(("rejected", f"{count:,}", f"{first.detail} First at {place}."))
    out.print(table(("outcome", ">count", "why"), outcomes), "")
    if survey.facts:
        out.print(table(("in the sample", ""), list(survey.facts.items())), "")
