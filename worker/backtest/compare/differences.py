"""How two backtests differ: in their input, in their settings and in their figures."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from os.path import commonprefix
from typing import Any

from worker.backtest.compare.saved import SavedBacktest
from worker.backtest.report.money_wording import amount
from worker.backtest.report.wording import MISSING, number, percent, span, three_places

Row = tuple[str, ...]
Show = Callable[[float | None], str]

_FIGURES: list[tuple[str, str, str, Show]] = [
    ("events measured", "events", "", number),
    ("frauds", "frauds", "", number),
    ("alerts", "alerts", "", number),
    ("cases", "cases.count", "", number),
    ("cases a day", "cases.per_day", "", number),
    ("frauds caught", "recall", "intervals.recall", percent),
    ("precision", "precision", "intervals.precision", percent),
    ("average precision", "average_precision", "intervals.average_precision", three_places),
    ("prevented", "money.prevented", "money.prevented_interval", amount),
    ("cases left after blocks", "money.cases", "", number),
    ("cost", "money.cost", "", amount),
    ("net", "money.net", "money.net_interval", amount),
    ("weeks overshot", "overshot", "", number),
]
"""A title, the paths of the figure and of its interval in metrics.json, and its format."""
_TERMS = ("currency", "case_cost", "block_delay_s", "report_delay_s", "exchange_rates")
_LONGEST_VALUE = 60


def input_warnings(first: SavedBacktest, second: SavedBacktest) -> list[str]:
    """Each reason why the two sets of figures are not of the same thing."""

    def differs(part: str, path: str) -> bool:
        return bool(_at(getattr(first, part), path) != _at(getattr(second, part), path))

    warnings = []
    if not (first.provenance and second.provenance):
        warnings.append("One has no provenance.json, so the inputs may differ.")
    elif differs("provenance", "input.events_hash"):
        warnings.append("The inputs differ: they replayed other events, ids, times or amounts.")
    elif differs("provenance", "input.labels_hash"):
        warnings.append("The inputs differ: the events are the same, but their labels are not.")
    if any(differs("metrics", key) for key in ("from", "to", "events")):
        a, b = (f"{it.metrics['from']} to {it.metrics['to']}" for it in (first, second))
        warnings.append(f"They measured different events: A from {a}, and B from {b}.")
    valued = first.metrics.get("money") and second.metrics.get("money")
    if valued and any(differs("metrics", f"money.{term}") for term in _TERMS):
        warnings.append("Their sums of money rest on different costs, delays or currencies.")
    return warnings


def changed_settings(first: SavedBacktest, second: SavedBacktest) -> list[Row]:
    """The name and both values of each setting, option, file or version that differs."""
    if not (first.provenance and second.provenance):
        return []
    a, b = _settings(first.provenance), _settings(second.provenance)
    names = [name for name in a | b if a.get(name) != b.get(name)]
    return [(name, *_short(a.get(name), b.get(name))) for name in names]


def figure_rows(first: SavedBacktest, second: SavedBacktest) -> Iterator[Row]:
    """A title, A's figure and interval, B's, and B − A, for each figure that either has."""
    both = [_with_overshoot(it.metrics) for it in (first, second)]
    currencies = {_at(it, "money.currency") for it in both if it.get("money")}
    for title, path, interval, show in _FIGURES:
        a, b = (_at(it, path) for it in both)
        if a is None and b is None:
            continue
        cells = []
        for metrics in both:
            own = (
                partial(amount, currency=_at(metrics, "money.currency")) if show is amount else show
            )
            within = _at(metrics, interval)
            cells += [own(_at(metrics, path)), span(within, show) if within else ""]
        comparable = None not in (a, b) and not (show is amount and len(currencies) > 1)
        yield title, *cells, _change(b - a, show) if comparable else ""


def rule_rows(first: SavedBacktest, second: SavedBacktest) -> Iterator[Row]:
    """Each rule's name, then its hits and precision in A and in B."""
    a, b = ({it["name"]: it for it in one.metrics.get("rules", ())} for one in (first, second))
    for name in a | b:
        rules = a.get(name, {}), b.get(name, {})
        pairs = [(number(it.get("hits")), percent(it.get("precision"))) for it in rules]
        yield name, *pairs[0], *pairs[1]


def _change(difference: float, show: Show) -> str:
    size = f"{abs(difference) * 100:.1f} points" if show is percent else show(abs(difference))
    return f"{'+' if difference > 0 else '−'}{size}" if difference else ""


def _with_overshoot(metrics: dict[str, Any]) -> dict[str, Any]:
    weeks = metrics.get("weeks")
    return metrics | {"overshot": sum(week["overshot"] for week in weeks) if weeks else None}


def _at(table: Any, path: str) -> Any:
    for key in path.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _settings(provenance: dict[str, Any]) -> dict[str, Any]:
    files: dict[str, list[str]] = {}
    for file in provenance["input"]["files"]:
        named = f"{file['name']} ({(file['sha256'] or '')[:8]})"
        files.setdefault(f"file of {file['role']}", []).append(named)
    nested = {**provenance["settings"], "input": provenance["mapping"], **provenance["options"]}
    listed = {role: ", ".join(names) for role, names in files.items()}
    listed |= {f"list {use}": it[:8] for use, it in provenance["input"]["lists"].items()}
    return {"version": provenance["version"], **listed, **dict(_flat(nested))}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if key == "rules" and isinstance(value, list):
            yield from ((f"rule {rule['name']}", _without_name(rule)) for rule in value)
        elif isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _without_name(rule: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in rule.items() if key != "name"}


def _short(*values: Any) -> list[str]:
    """Cut long values down to the part in which they begin to differ."""
    texts = list(map(_text, values))
    alike = len(commonprefix(texts))  # noqa: RUF071 - these are no paths.
    if alike > _LONGEST_VALUE // 2 and max(map(len, texts)) > _LONGEST_VALUE:
        texts = [f"…{it[alike - _LONGEST_VALUE // 2 :]}" for it in texts]
    return [it if len(it) <= _LONGEST_VALUE else f"{it[: _LONGEST_VALUE - 1]}…" for it in texts]


def _text(value: Any) -> str:
    if value is None:
        return MISSING
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
