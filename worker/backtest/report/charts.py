"""The report's charts, as the plain data that plotly.js draws. The page adds the styling."""

import html
import math
from typing import Any

import numpy as np
import polars as pl

from worker.arrays import Floats, Ints
from worker.backtest.metrics.measurement import Measurement
from worker.backtest.recording.tables import timestamps
from worker.backtest.report.contour import Axis, Contour
from worker.backtest.report.series import RISK_STEP, TOP_RISK, by_risk, over_time, period
from worker.backtest.report.wording import CONTENDERS
from worker.times import DAY

Chart = dict[str, Any]

BLUE, RED, AMBER, GREY, INK = "#2459d6", "#d6363c", "#d98a12", "#8a94a6", "#18202e"
_LINES = {
    "detector": {"color": BLUE, "width": 2.5},
    "unaided": {"color": BLUE, "width": 1.5, "dash": "dot"},
    "plain_forest": {"color": AMBER, "width": 1.5},
    "largest_amount": {"color": GREY, "width": 1.5},
}
THRESHOLD = {"color": INK, "width": 1.5, "dash": "dash"}
_CURVE_POINTS = 400


def measured_charts(measurement: Measurement, metrics: dict[str, Any]) -> dict[str, Chart]:
    """Every chart but the contour that there is data for, keyed by its name in the template."""
    if not metrics["events"]:
        return {}
    days = metrics["days"] if metrics["dated"] else metrics["events"] / DAY
    short, long = period(days, 200), period(days, 40)
    timeline = over_time(measurement, short)
    charts = {
        "alerts": _alerts(timeline, short, labelled=bool(metrics["labelled"])),
        "threshold": _threshold(timeline, short),
        "risk": _risk(by_risk(measurement), timeline["threshold"][-1]),
    }
    if metrics["frauds"]:
        timeline = over_time(measurement, long)
        for name, denominator in (("precision", "{}labelled_alerts"), ("recall", "frauds")):
            title = f"{name.capitalize()} by {long}"
            charts[name] = _share_over_time(
                timeline, denominator, title, feedback=bool(metrics["feedback"])
            )
        charts["curve"] = _curve(measurement, metrics)
    return charts


def chart(traces: list[Chart], x: Chart, y: Chart, **layout: Any) -> Chart:
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, **layout}}


def titled_axis(title: str, **more: Any) -> Chart:
    # plotly.js reads a subset of HTML in its labels.
    return {"title": {"text": html.escape(title, quote=False)}, **more}


def _times(timeline: pl.DataFrame) -> list[str]:
    return timestamps(timeline["start"].to_numpy()).dt.to_string("%F %T").to_list()


def _rounded(values: Floats) -> list[Any]:
    return list(values.round(5).tolist())


def _curve(measurement: Measurement, metrics: dict[str, Any]) -> Chart:
    traces = []
    for name, ranking in measurement.comparison.rankings.items():
        if metrics["baselines"].get(name, True):
            recall, precision = ranking.curve()
            shown = np.unique(np.linspace(0, len(recall) - 1, _CURVE_POINTS).astype(int))
            x, y = np.r_[0, recall[shown]], precision[np.r_[0, shown]]
            line = {**_LINES[name], "shape": "vh"}
            trace = {"name": CONTENDERS[name], "mode": "lines", "line": line}
            traces.append({**trace, "x": _rounded(x), "y": _rounded(y)})
    marker = {"color": RED, "size": 12, "line": {"color": "white", "width": 2}}
    point = {"x": [metrics["recall"]], "y": [metrics["precision"]], "marker": marker}
    traces.append({"name": "As flagged", "mode": "markers", **point})
    shares = {"tickformat": ".0%", "range": [0, 1.03]}
    x_axis = titled_axis("Recall: share of frauds caught", **shares)
    return chart(traces, x_axis, titled_axis("Precision: share of alerts that are fraud", **shares))


def _alerts(timeline: pl.DataFrame, name: str, *, labelled: bool) -> Chart:
    with_label = timeline["labelled_alerts"]
    bars = [
        ("Fraud", RED, timeline["caught"]),
        ("Genuine", "#b4bdcc", with_label - timeline["caught"]),
        ("Unlabelled" if labelled else "Alerts", BLUE, timeline["alerts"] - with_label),
    ]
    times = _times(timeline)
    traces = [
        {"type": "bar", "name": title, "x": times, "y": y.to_list(), "marker": {"color": colour}}
        for title, colour, y in bars
        if y.sum()
    ]
    cases = {"name": "New cases", "mode": "lines", "line": {"color": INK, "width": 1}}
    traces.append({**cases, "x": times, "y": timeline["cases"].to_list()})
    y_axis = titled_axis(f"Alerts by {name}", rangemode="tozero")
    return chart(traces, {"type": "date"}, y_axis, barmode="stack", hovermode="x unified")


def _threshold(timeline: pl.DataFrame, name: str) -> Chart:
    times = _times(timeline)
    highest = {"name": f"Highest risk by {name}", "mode": "markers", "marker": {"color": BLUE}}
    level = {"name": "Threshold", "mode": "lines", "line": THRESHOLD}
    traces = [
        {**highest, "x": times, "y": _rounded(timeline["risk"].to_numpy())},
        {**level, "x": times, "y": _rounded(timeline["threshold"].to_numpy())},
    ]
    y_axis = titled_axis("Risk", rangemode="tozero")
    return chart(traces, {"type": "date"}, y_axis, hovermode="x unified")


def _share_over_time(
    timeline: pl.DataFrame, denominator: str, title: str, *, feedback: bool
) -> Chart:
    lines = [("With feedback", "", "detector"), ("Without feedback", "unaided_", "unaided")]
    traces = []
    for name, prefix, style in lines if feedback else [("As flagged", "", "detector")]:
        share = timeline[f"{prefix}caught"] / timeline[denominator.format(prefix)]
        trace = {"name": name, "mode": "lines+markers", "line": _LINES[style]}
        traces.append({**trace, "x": _times(timeline), "y": _rounded(share.to_numpy())})
    y_axis = titled_axis(title, tickformat=".0%", range=[-0.02, 1.03])
    return chart(traces, {"type": "date"}, y_axis, hovermode="x unified")


def _risk(counts: Ints, threshold: float) -> Chart:
    kinds = (("Genuine", GREY), ("Fraud", RED), ("Without a label", BLUE))
    traces = []
    for (name, colour), events in zip(kinds, counts, strict=True):
        if len(bands := np.flatnonzero(events)):
            points = {"x": ((bands + 0.5) * RISK_STEP).tolist(), "y": events[bands].tolist()}
            style = {"marker": {"color": colour}, "opacity": 0.65, "width": RISK_STEP * 0.92}
            traces.append({"type": "bar", "name": name, **points, **style})
    line = {"type": "line", "x0": threshold, "x1": threshold, "yref": "paper", "y0": 0, "y1": 1}
    marked = {**line, "line": THRESHOLD, "name": "Threshold", "showlegend": True}
    overflow = f" (the last bar holds {TOP_RISK:.0f} and over)" if counts[:, -1].any() else ""
    x_axis = titled_axis(f"Risk{overflow}")
    y_axis = titled_axis("Events (log scale)", type="log", dtick=1)
    return chart(traces, x_axis, y_axis, barmode="overlay", shapes=[marked])


def contour_chart(contour: Contour, threshold: float) -> Chart:
    grid: Chart = {"x": _rounded(contour.x.grid), "y": _rounded(contour.y.grid), "type": "contour"}
    grid |= {"z": contour.risk.round(2).tolist(), "showscale": False}
    top = math.ceil(min(max(float(contour.risk.max()), 1), threshold + 2))
    shades = {
        "colorscale": [[0, "#ffffff"], [0.5, "#d5e1fa"], [1, "#7d9fe8"]],
        "contours": {"start": 0, "end": top, "size": top / 10},
        "line": {"width": 0},
        "showscale": True,
        "colorbar": {"title": {"text": "Risk"}, "thickness": 10, "outlinewidth": 0},
        "hovertemplate": "risk %{z}<extra></extra>",
    }
    level = {"start": threshold, "end": threshold, "size": 1, "coloring": "none"}
    edge = {"name": "Threshold", "contours": level, "line": THRESHOLD, "hoverinfo": "skip"}
    label = contour.flagged[:, 2]
    groups = [
        ("Not flagged", contour.ordinary, {"color": GREY, "size": 3.5, "opacity": 0.55}),
        ("Flagged", contour.flagged[label != 1], {"color": AMBER, "size": 6}),
        ("Flagged, and fraud", contour.flagged[label == 1], {"color": RED, "size": 6}),
    ]
    dots = [_dots(contour, name, rows, marker) for name, rows, marker in groups if len(rows)]
    edges = [grid | edge] if contour.risk.max() >= threshold else []
    traces = [grid | shades, *edges, *dots]
    return chart(traces, _contour_axis(contour.x), _contour_axis(contour.y))


def _dots(contour: Contour, name: str, rows: Floats, marker: Chart) -> Chart:
    return {
        "name": name,
        "mode": "markers",
        "marker": marker,
        "x": _rounded(contour.x.place(rows[:, 0])),
        "y": _rounded(contour.y.place(rows[:, 1])),
        "text": [f"{x:,.6g}, {y:,.6g}" for x, y in rows[:, :2].tolist()],
        "hoverinfo": "text",
    }


def _contour_axis(axis: Axis) -> Chart:
    """An axis of the contour, with evenly spread ticks at the feature's round values."""
    values = axis.values()
    spread = max(np.ptp(values) / np.abs(values).max(), 1e-15)
    digits = 1 if spread > 0.7 else 2 - math.floor(math.log10(spread))
    ticks = {float(f"{value:.{digits}g}") for value in values[3::9] if abs(value) > axis.unit / 3}
    shown = np.array(sorted({0.0, *ticks}))
    return titled_axis(
        axis.name,
        tickvals=_rounded(axis.place(shown)),
        ticktext=[f"{value:,.12g}" for value in shown],
        range=[float(axis.grid[0]), float(axis.grid[-1])],
        showgrid=False,
    )
