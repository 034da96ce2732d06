"""`fraud-worker demo`."""

import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worker.cli.demo.start import embedded_worker
from worker.cli.demo.with_review import demo_with_review
from worker.cli.display import alert_table, console, printable, table
from worker.cli.options import ConfigOption, SetOption, settings_from

if TYPE_CHECKING:
    from rich.console import Console

    from worker.demo.embedded import EmbeddedWorker
    from worker.demo.playback import Step
    from worker.demo.scorecard import Scorecard
    from worker.settings import Settings

_CARDS, _DAYS, _EVENTS = 1000, 60, 150_000
_ATTACKS = 100
"""The simulator's usual 30 are too few for a ranker to learn more than the forest knows."""
_EVENTS_A_SECOND = 10_000
_SHOW_EVERY_S = 0.75
_WITH_ANALYSTS = "The worker learns from simulated analysts' verdicts, and from chargebacks."
_WITHOUT_ANALYSTS = "To see it learn from analysts too, install OpenMP (libgomp1 or libomp)."
_OUTCOMES = {
    "scored": "scored",
    "warm_up": "used to warm up",
    "repeated": "repeated",
    "skipped": "skipped",
    "rejected": "rejected",
}


def demo(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE", help="Parquet, CSV or JSON Lines to replay, in place of the simulation."
        ),
    ] = None,
    review: Annotated[
        bool, typer.Option("--review", help="Work the cases yourself in a browser, until Ctrl-C.")
    ] = False,
    config: ConfigOption = None,
    sets: SetOption = None,
) -> None:
    """Watch the real worker catch fraud, with no servers needed.

    It runs on stand-ins for Kafka and Redis inside this process, whatever the settings name,
    and without --review ends by itself.
    """
    import logging

    from worker.logs import start_logging

    settings = settings_from(config, sets)
    start_logging(logging.ERROR)
    if review:
        demo_with_review(file, settings, console())
    elif file:
        _replay(file, settings, console())
    else:
        _simulate(settings, console())


def _simulate(settings: "Settings", out: "Console") -> None:
    from worker.settings.input import InputSettings

    out.print(f"Simulating {_CARDS:,} cards for {_DAYS} days, with planted attacks.", style="bold")
    with embedded_worker(settings.model_copy(update={"input": InputSettings()}), out) as embedded:
        from worker.demo.playback import play_simulation
        from worker.demo.scorecard import Scorecard
        from worker.demo.simulator import Simulator
        from worker.detection.scoring.ranker import can_train

        simulator = Simulator(
            cards=_CARDS, events=_EVENTS, days=_DAYS, attacks=_ATTACKS, seed=settings.seed
        )
        scorecard = Scorecard(simulator.attacks)
        analysts = can_train()
        out.print(_WITH_ANALYSTS if analysts else _WITHOUT_ANALYSTS)
        steps = play_simulation(
            embedded, simulator, scorecard, rate=_EVENTS_A_SECOND, analysts=analysts
        )
        _watch(_announcing_the_ranker(steps, scorecard, out), embedded, out)
    _show_attacks(scorecard, out)
    _show_feedback(scorecard, out)
    if analysts and not scorecard.ranker_time:
        newest = next(iter(embedded.models().values()))
        out.print(f"No ranker went live: {newest['ranker_verdict'].rstrip('.')}.")
    out.print(
        "\nThis traffic is made up. To measure on yours: fraud-worker backtest FILE --out DIR"
    )


def _replay(file: Path, settings: "Settings", out: "Console") -> None:
    out.print(f"Replaying {printable(file)}.", style="bold")
    with out.status("Reading the file"):
        from worker.demo.playback import open_file, play_file

        chunks = open_file(file, settings.input)
    with embedded_worker(settings, out) as embedded:
        _watch(play_file(embedded, chunks), embedded, out)
    counts = embedded.status.counts
    if not counts["scored"]:
        out.print("Nothing was scored: the first model needs about 1,000 valid events.")
    if counts["rejected"]:
        out.print("To see why rows were rejected: fraud-worker check FILE")
    out.print("\nFor a full report, in time order: fraud-worker backtest FILE --out DIR")


def _watch(steps: Iterable["Step"], embedded: "EmbeddedWorker", out: "Console") -> None:
    """Show progress, and new cases no faster than they can be read."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    out.print("Here is the riskiest new case of each moment.\n")
    out.print(alert_table([]))
    counts, due = embedded.status.counts, 0.0
    opening: list[Mapping[str, Any]] = []
    columns = BarColumn(20), TaskProgressColumn(), "{task.description}"
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal) as progress:
        task = progress.add_task("", total=1)
        for share, alerts in steps:
            opening += (alert for alert in alerts if alert["opens_case"])
            if opening and (time.monotonic() >= due or share == 1):
                riskiest = max(opening, key=lambda alert: alert["risk"] or 0)
                out.print(
                    alert_table([{**riskiest, "reasons": riskiest["reasons"][:2]}], header=False)
                )
                opening, due = [], time.monotonic() + _SHOW_EVERY_S
            progress.update(task, completed=share, description=_counts_line(counts))
    out.print(f"\n{_counts_line(counts)}", style="bold")
    out.print(
        ", ".join(f"{counts[key]:,} {text}" for key, text in _OUTCOMES.items() if counts[key])
    )


def _counts_line(counts: Mapping[str, int]) -> str:
    return (
        f"{counts['records']:,} events, {counts['flagged']:,} alerts in {counts['cases']:,} cases"
    )


def _announcing_the_ranker(
    steps: Iterable["Step"], scorecard: "Scorecard", out: "Console"
) -> Iterator["Step"]:
    announced = False
    for step in steps:
        if scorecard.ranker_time and not announced:
            out.print("A ranker trained on the labels beat the forest, and is live.", style="green")
            announced = True
        yield step


def _show_attacks(scorecard: "Scorecard", out: "Console") -> None:
    rows = [
        (kind.name, f"{kind.caught} of {kind.planted}", f"{kind.flagged} of {kind.events}")
        for kind in scorecard.kinds()
    ]
    out.print()
    out.print(table(["planted attacks", ">caught", ">their events flagged"], rows))


def _show_feedback(scorecard: "Scorecard", out: "Console") -> None:
    alone, with_ranker = scorecard.periods()
    periods = {"the forest alone": alone}
    if scorecard.ranker_time:
        periods[f"with the ranker, first on {scorecard.ranker_time[:10]}"] = with_ranker
    rows = [
        (name, it.alerts, _share(it.true_alerts, it.alerts), _share(it.true_alerts, it.frauds))
        for name, it in periods.items()
    ]
    out.print()
    out.print(table(["judged by", ">alerts", ">precision", ">fraud flagged"], rows))


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"
