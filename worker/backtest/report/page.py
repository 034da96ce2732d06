"""report.html: one file that needs no network."""

import base64
import hashlib
import importlib.metadata
import json
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from worker.backtest.metrics.measurement import iso
from worker.backtest.recording.alert_log import LabelledAlert
from worker.backtest.replay import TimedNotice
from worker.backtest.report import money_wording, wording
from worker.backtest.report.charts import Chart
from worker.backtest.sources.accounting import RejectedRow
from worker.card_numbers import redacted, redacted_values

_TEMPLATES = Path(__file__).with_name("templates")
_NOTICES_SHOWN = 100


@dataclass(frozen=True)
class Report:
    """The contents of report.html and of the terminal's summary."""

    source: str
    metrics: dict[str, Any]
    provenance: dict[str, Any]
    charts: dict[str, Chart]
    top: list[LabelledAlert]
    sentences: dict[str, str]
    """An example of each reason, by its code."""
    rejections: list[RejectedRow]
    notices: list[TimedNotice]


def write_report(report: Report, path: Path) -> None:
    metrics = report.metrics
    scripts = [_plotly(), (_TEMPLATES / "report.js").read_text("utf-8")] if report.charts else []
    page = (
        _templates()
        .get_template("report.html")
        .render(
            m=metrics,
            source=redacted(report.source),
            headline=wording.headline(metrics),
            caveats=wording.caveats(metrics),
            overshoot=wording.overshoot(metrics),
            contenders=wording.contenders(metrics),
            record_counts=wording.record_counts(metrics),
            top=[_alert(one, metrics["labels"]["blank_is_genuine"]) for one in report.top],
            rejections=redacted_values(report.rejections),
            notices=[_notice(one) for one in report.notices[-_NOTICES_SHOWN:]],
            sentences=report.sentences,
            origin=report.provenance,
            model=redacted_values(metrics["model"]),
            # msgspec writes NaN as null, which plotly.js draws as a gap.
            charts=msgspec.json.decode(msgspec.json.encode(report.charts)),
            style=Markup((_TEMPLATES / "report.css").read_text("utf-8")),
            scripts=[Markup(script) for script in scripts],
            script_hashes=Markup(" ".join(map(_csp_hash, scripts)) or "'none'"),
        )
    )
    path.write_text(page, "utf-8", errors="replace", newline="\n")


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    for name in ("number", "percent", "three_places", "duration", "counted"):
        environment.filters[name] = getattr(wording, name)
    environment.filters |= {"span": wording.span, "amount": money_wording.amount}
    environment.filters["indented"] = partial(json.dumps, indent=2, ensure_ascii=False)
    environment.globals["money_wording"] = money_wording
    environment.filters["minute"] = lambda time: time[:16].replace("T", " ")
    return environment


def _plotly() -> str:
    """Read plotly.min.js from its package. Importing plotly takes longer than a small replay."""
    bundle = importlib.metadata.distribution("plotly").locate_file(
        "plotly/package_data/plotly.min.js"
    )
    return Path(str(bundle)).read_text("utf-8")


def _csp_hash(script: str) -> str:
    """A script's hash for the Content-Security-Policy, which blocks any script in event text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _alert(one: LabelledAlert, blank_is_genuine: bool) -> tuple[dict[str, Any], bool | None]:
    unknown = math.isnan(one.label) and not blank_is_genuine
    return msgspec.to_builtins(one.alert), None if unknown else one.label == 1


def _notice(one: TimedNotice) -> tuple[str, str, str]:
    details = ", ".join(f"{name}: {value}" for name, value in redacted_values(one.fields).items())
    return (iso(one.time) or "")[:16].replace("T", " "), one.event, details
