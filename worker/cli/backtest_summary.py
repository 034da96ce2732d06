"""What `fraud-worker backtest` prints when it is done."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from worker.cli.display import alert_table, console, printable, table
from worker.errors import SetupError

if TYPE_CHECKING:
    from rich.table import Table

    from worker.backtest.report.page import Report


def summarise(report: "Report", out: Path) -> None:
    import msgspec

    from worker.backtest.report import money_wording, wording

    metrics, screen = report.metrics, console()
    if report.rejections and not metrics["records"]["events"]:
        place, _, detail = report.rejections[0]
        raise SetupError(f"No record could be used; see {out / 'rejected.csv'}. {place}: {detail}")
    screen.print(wording.headline(metrics), style="bold")
    if metrics["events"]:
        screen.print(wording.workload(metrics))
    if metrics["money"]:
        screen.print(printable(money_wording.balance(metrics["money"])))
    if any(week["overshot"] for week in metrics["weeks"]):
        screen.print(wording.overshoot(metrics))
    if metrics["frauds"]:
        screen.print("", _comparison(metrics))
    if metrics["events"] and metrics["rules"]:
        screen.print("", _rules(metrics["rules"]))
    if report.top:
        screen.print("", alert_table(msgspec.to_builtins([one.alert for one in report.top[:5]])))
    screen.print("", table(("records", ">count"), wording.record_counts(metrics)), "")
    for note in wording.caveats(metrics):
        screen.print(printable(note), style="yellow")
    for place, _, detail in report.rejections[:3]:
        screen.print(printable(f"  {place}: {detail}"), style="yellow")
    screen.print(printable(f"Report: {out / 'report.html'}"), soft_wrap=True)


def _rules(rules: list[dict[str, Any]]) -> "Table":
    from worker.backtest.report.wording import number, percent

    counts = ("hits", "beyond_model", "frauds")
    rows = [
        (it["name"], it["action"], *(number(it[key]) for key in counts), percent(it["precision"]))
        for it in rules
    ]
    return table(("rule", "action", ">hits", ">beyond the model", ">frauds", ">precision"), rows)


def _comparison(metrics: dict[str, Any]) -> "Table":
    from worker.backtest.report.wording import contenders, percent, three_places

    columns = {
        ">recall": ("recall", percent),
        ">value flagged": ("fraud_value_caught", percent),
        ">precision": ("precision", percent),
        ">avg precision": ("average_precision", three_places),
        ">ROC AUC": ("roc_auc", three_places),
    }
    rows = [
        (title, *(show(figures[name]) for name, show in columns.values()))
        for title, figures in contenders(metrics).items()
    ]
    return table(("", *columns), rows)
