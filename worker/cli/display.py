"""Terminal output. Text from events is shown as text: never as markup or control codes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

_ALERT_HEADS = ("time", "risk", "card", "amount", "case", "why")
_ALERT_WIDTHS = (19, 4, 14, 14, 9)


def printable(text: object) -> str:
    """The text on one line, with control and invisible characters written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup. Give it strings from outside through `printable`."""
    from rich.console import Console

    out = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not out.is_terminal:
        out.width = 160
    return out


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> "Table":
    """A plain table of any values. A head that starts with ">" aligns its column to the right."""
    from rich.table import Table

    shown = Table(box=None, pad_edge=False, title=title, title_justify="left", title_style="bold")
    for head in heads:
        side: Any = "right" if head.startswith(">") else "left"
        shown.add_column(head.removeprefix(">"), justify=side, overflow="fold")
    for row in rows:
        shown.add_row(*("" if cell is None else printable(cell) for cell in row))
    return shown


def alert_table(alerts: Iterable[Mapping[str, Any]], *, header: bool = True) -> "Table":
    """Alerts, as decoded from JSON. The columns are fixed, so successive tables line up.

    A star marks an alert that opens its case.
    """
    from rich.table import Table

    shown = Table(box=None, pad_edge=False, expand=True, show_header=header)
    for head, width in zip(_ALERT_HEADS, _ALERT_WIDTHS, strict=False):
        side: Any = "right" if head in ("risk", "amount") else "left"
        shown.add_column(head, width=width, justify=side, overflow="fold")
    shown.add_column(_ALERT_HEADS[-1], ratio=1, overflow="fold")
    for alert in alerts:
        shown.add_row(*_alert_cells(alert))
    return shown


def _alert_cells(alert: Mapping[str, Any]) -> list["Text"]:
    from rich.text import Text

    event, risk = alert["event"], alert["risk"]
    amount = "" if event.get("amount") is None else f"{event['amount']:,.2f}"
    cells = [
        (str(event.get("time") or "")[:19].replace("T", " "), "dim"),
        ("" if risk is None else f"{risk:.1f}", "bold red" if (risk or 0) >= 4 else "yellow"),
        (event.get("card") or event.get("id") or "", ""),
        (f"{amount} {event.get('currency') or ''}".strip(), ""),
        (alert["case_id"][:8] + ("*" if alert["opens_case"] else ""), "dim"),
        ("; ".join(reason["text"] for reason in alert["reasons"]), ""),
    ]
    return [Text(printable(text), style) for text, style in cells]
