"""The charts of money by alert rate, and of each week against its budget."""

from typing import Any

from worker.backtest.metrics.weeks import OVERSHOT
from worker.backtest.report.charts import (
    AMBER,
    BLUE,
    GREY,
    RED,
    THRESHOLD,
    Chart,
    chart,
    titled_axis,
)
from worker.times import WEEK

_WEEK = {"offset": 0, "width": 900 * WEEK}
"""A bar covers nine tenths of its week. plotly.js counts in milliseconds."""
_BAND = {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}


def decision_charts(metrics: dict[str, Any]) -> dict[str, Chart]:
    """The charts that there is data for, keyed by their names in the template."""
    charts = {}
    rates = [row for row in metrics["rates"] if row["money"] and row["money"]["cases_per_day"]]
    if len(rates) > 1:
        charts["money"] = _money(rates, metrics["money"])
    if len(metrics["weeks"]) > 1:
        charts["weeks"] = _weeks(metrics["weeks"])
    return charts


def _money(rates: list[dict[str, Any]], run: dict[str, Any]) -> Chart:
    rows, priced = [row["money"] for row in rates], run["case_cost"] is not None
    result = "net" if priced else "prevented"
    x, notes = [row["cases_per_day"] for row in rows], [f"rate {row['rate']:g}" for row in rates]
    lines = [("Prevented", "prevented", GREY), ("Cost", "cost", AMBER)] if priced else []
    traces = _band(x, [row[f"{result}_interval"] for row in rows])
    for name, key, colour in [*lines, (result.capitalize(), result, BLUE)]:
        line = {"color": colour, "width": 2.5 if key == result else 1.5}
        points = {"x": x, "y": [row[key] for row in rows], "text": notes}
        traces.append({"name": name, "mode": "lines+markers", "line": line, **points})
    marker = {"color": RED, "size": 12, "line": {"color": "white", "width": 2}}
    point = {"x": [run["cases_per_day"]], "y": [run[result]], "marker": marker}
    traces.append({"name": "This run", "mode": "markers", **point})
    ticks = [step * 10**power for power in range(-2, 8) for step in (1, 2, 5)]
    x_axis = titled_axis("Cases a day (log scale)", type="log", tickvals=ticks, tickformat=",~g")
    y_axis = titled_axis(run["currency"] or "Money", zeroline=True, hoverformat=",.0f")
    if priced and (top := max(row["prevented"] for row in rows)) > 0:
        # At high rates the cost can dwarf the part of the chart that a choice is made in.
        ends = [end for row in rows for end in row["net_interval"] or [row["net"]]]
        top = max(top, *ends)
        y_axis["range"] = [max(min(0, *ends), -top / 2), 1.1 * top]
    return chart(traces, x_axis, y_axis)


def _band(x: list[float], intervals: list[list[float] | None]) -> list[Chart]:
    if not all(intervals):
        return []
    low, high = zip(*filter(None, intervals), strict=True)
    fill = {"fill": "tonexty", "fillcolor": "rgba(36, 89, 214, 0.12)", "name": "95% interval"}
    return [{**_BAND, "x": x, "y": low, "showlegend": False}, {**_BAND, "x": x, "y": high, **fill}]


def _weeks(weeks: list[dict[str, Any]]) -> Chart:
    traces: list[Chart] = []
    for name, colour, overshot in (("Within it", "#b4bdcc", False), ("Overshot", RED, True)):
        if chosen := [week for week in weeks if week["overshot"] == overshot]:
            bars = {"x": [it["start"] for it in chosen], "y": [it["multiple"] for it in chosen]}
            traces.append(
                {"type": "bar", "name": name, "marker": {"color": colour}, **bars} | _WEEK
            )
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1, "y1": 1}
    budget = {**line, "line": THRESHOLD, "name": "Budget", "showlegend": True}
    top = max(OVERSHOT, *(week["multiple"] or 0 for week in weeks))
    y_axis = titled_axis("Times the budget", range=[0, 1.05 * top])
    return chart(traces, {"type": "date"}, y_axis, shapes=[budget], barmode="overlay")
