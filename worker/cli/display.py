"""Terminal output. Text from events is shown as text: never as markup or control codes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import TYPE_CHECKING, Any

from worker.card_numbers import redacted_values

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderableType
    from rich.table import Table
    from rich.text import Text

COMPILING = "Compiling for this machine, only this once"
_ALERT_HEADS = ("time (UTC)", "risk", "card", "amount", "case", "event")
_ALERT_SLOTS = ("{:19}  ", "{:>4}  ", "{:14}  ", "{:>14}  ", "{:9}  ", "{:10}")


def printable(text: object) -> str:
    """The text on one line, with card numbers masked and control characters as escapes."""
    return _escaped(str(redacted_values(text)))


def _escaped(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup. Pass any text from outside through `printable` first."""
    from rich.console import Console

    out = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not out.is_terminal:
        out.width = 1000  # A file or a pipe has no edge to wrap at.
    return out


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """A plain table of any values. A head that starts with ">" aligns its column to the right."""
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=None, pad_edge=False)
    for head in heads:
        side: Any = "right" if head.startswith(">") else "left"
        shown.add_column(Text(printable(head.removeprefix(">"))), justify=side, overflow="fold")
    for row in rows:
        shown.add_row(*("" if cell is None else Text(printable(cell)) for cell in row))
    return shown


def alert_table(alerts: Iterable[Mapping[str, Any]], *, header: bool = True) -> "RenderableType":
    """Alerts, as decoded from JSON. The columns are fixed, so successive tables line up.

    A star marks an alert that opens its case. The reasons go under the alert on a terminal.
    """
    return _AlertTable(list(alerts), header)


@dataclass(frozen=True)
class _AlertTable:
    alerts: list[Mapping[str, Any]]
    header: bool

    def __rich_console__(self, out: "Console", options: "ConsoleOptions") -> Iterator["Text"]:
        from rich.text import Text

        if self.header:
            heads = "".join(map(str.format, _ALERT_SLOTS, _ALERT_HEADS))
            yield Text(heads if out.is_terminal else f"{heads}  why", "bold")
        for alert in self.alerts:
            reasons = [printable(reason["text"]) for reason in alert["reasons"]]
            if not out.is_terminal:  # One line an alert suits grep.
                yield _alert_line(alert) + f"  {'; '.join(reasons)}"
                continue
            yield _alert_line(alert)
            for why in reasons:
                yield Text(
                    fill(why, options.max_width, initial_indent=" " * 4, subsequent_indent=" " * 6)
                )


def _alert_line(alert: Mapping[str, Any]) -> "Text":
    from rich.text import Text

    event, risk = alert["event"], alert["risk"]
    amount = "" if event.get("amount") is None else f"{event['amount']:,.2f}"
    cells = [
        (str(event.get("time") or "")[:19].replace("T", " "), "dim"),
        ("" if risk is None else f"{risk:.1f}", "bold red" if (risk or 0) >= 4 else "yellow"),
        (event.get("card") or "", "cyan"),
        (f"{amount} {event.get('currency') or ''}".strip(), "bold"),
        (alert["case_id"][:8] + ("*" if alert["opens_case"] else ""), "dim"),
        (event.get("id") or "", ""),
    ]
    slots = zip(_ALERT_SLOTS, cells, strict=True)
    # Alerts are already masked, and `printable` would mask a token that looks like a card number.
    return Text.assemble(*((slot.format(_escaped(str(it))), style) for slot, (it, style) in slots))
