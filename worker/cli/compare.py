"""`fraud-worker compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.display import alert_table, console, printable, table
from worker.errors import SetupError

if TYPE_CHECKING:
    import polars as pl

    from worker.backtest.compare.saved import SavedBacktest

Shown = Annotated[
    int, typer.Option("--cases", metavar="N", min=0, help="How many cases of each to show.")
]
Csv = Annotated[
    Path | None,
    typer.Option("--csv", metavar="FILE", help="Write all those cases to a new file."),
]


def compare(
    first: Annotated[Path, typer.Argument(metavar="DIR", help="A: a backtest's --out folder.")],
    second: Annotated[Path, typer.Argument(metavar="DIR", help="B: another's.")],
    shown: Shown = 10,
    csv: Csv = None,
) -> None:
    """Put two backtests side by side, with the cases that only one of them raised."""
    from worker.backtest.compare.cases import common_period, own_cases
    from worker.backtest.compare.saved import read_backtest

    a, b, screen = read_backtest(first), read_backtest(second), console()
    screen.print(printable(f"A is {first}, and B is {second}."), style="bold")
    try:
        _show_differences(a, b)
        period = common_period(a, b)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise SetupError(
            "A metrics.json or provenance.json is not as a backtest wrote it: run that one again."
        ) from None
    if period is None:
        screen.print("\nThey measured no time in common, so their cases can't be compared.")
        return
    cases = {"A": own_cases(a, b, period), "B": own_cases(b, a, period)}
    for side, own in cases.items():
        _show_cases(side, own, shown)
    if csv:
        _write_cases(cases, csv)


def _show_differences(a: "SavedBacktest", b: "SavedBacktest") -> None:
    from worker.backtest.compare import differences

    screen, warnings = console(), differences.input_warnings(a, b)
    for warning in warnings:
        screen.print(printable(warning), style="yellow")
    if not warnings:
        screen.print("They replayed and measured the same events, with the same labels.")
    tables = {
        ("what differs", "A", "B"): differences.changed_settings(a, b),
        ("", ">A", "95%", ">B", "95%", ">B − A"): differences.figure_rows(a, b),
        ("rule", ">A: hits", ">precision", ">B: hits", ">precision"): differences.rule_rows(a, b),
    }
    for heads, rows in tables.items():
        if listed := list(rows):
            screen.print("", table(heads, listed))


def _show_cases(side: str, cases: "pl.DataFrame", shown: int) -> None:
    from worker.backtest.report.wording import counted

    screen, frauds = console(), cases["frauds"].drop_nulls()
    with_fraud = f", {(frauds > 0).sum():,} of them with fraud" if len(frauds) else ""
    screen.print(f"\nOnly {side} raised {counted(len(cases), 'case')}{with_fraud}.", style="bold")
    alerts = [
        {
            **case,
            "opens_case": False,
            "event": case | {"id": case["event_id"], "time": case["time"].isoformat()},
            "reasons": [{"text": "Fraud. " * bool(case["frauds"]) + (case["reason"] or "")}],
        }
        for case in cases.head(shown).iter_rows(named=True)
    ]
    if alerts:
        screen.print(alert_table(alerts))


def _write_cases(cases: "dict[str, pl.DataFrame]", path: Path) -> None:
    import polars as pl

    from worker.backtest.recording.tables import append_csv

    sides = [own.select(pl.lit(side).alias("only_in"), pl.all()) for side, own in cases.items()]
    try:
        path.touch(exist_ok=False)
        append_csv(pl.concat(sides).lazy(), path)
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror}. Choose another --csv.") from None
