"""report.html: one file that needs no network."""

import base64
import hashlib
import importlib.metadata
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from worker.backtest.metrics.measurement import iso
from worker.backtest.recording.alert_log import LabelledAlert
from worker.backtest.replay import Happening
from worker.backtest.report import wording
from worker.backtest.report.charts import Chart
from worker.backtest.sources.accounting import Fault
from worker.card_numbers import card_number_of, redacted, redacted_values, stars
from worker.settings import Settings

_PAGE = Path(__file__).with_name("templates")
_HAPPENINGS_SHOWN = 100


@dataclass(frozen=True)
class Findings:
    """All that a backtest shows to people."""

    source: str
    metrics: dict[str, Any]
    charts: dict[str, Chart]
    top: list[LabelledAlert]
    faults: list[Fault]
    happenings: list[Happening]


def write_report(findings: Findings, settings: Settings, path: Path) -> None:
    metrics = findings.metrics
    scripts = [_plotly(), (_PAGE / "report.js").read_text("utf-8")] if findings.charts else []
    page = (
        _templates()
        .get_template("report.html")
        .render(
            m=metrics,
            source=redacted(findings.source),
            verdict=wording.verdict(metrics),
            caveats=wording.caveats(metrics),
            contenders=wording.contenders(metrics),
            account=wording.account(metrics),
            top=[_alert(one, metrics["labels"]["blank_is_genuine"]) for one in findings.top],
            rejections=redacted_values(findings.faults),
            happenings=[_happening(one) for one in findings.happenings[-_HAPPENINGS_SHOWN:]],
            details=_details(settings, metrics),
            # msgspec writes NaN as null, which plotly.js draws as a gap.
            charts=msgspec.json.decode(msgspec.json.encode(findings.charts)),
            style=Markup((_PAGE / "report.css").read_text("utf-8")),
            scripts=[Markup(script) for script in scripts],
            script_hashes=Markup(" ".join(map(_permit, scripts)) or "'none'"),
        )
    )
    path.write_text(page, "utf-8", errors="replace", newline="\n")


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    for name in ("number", "percent", "score", "duration", "counted"):
        environment.filters[name] = getattr(wording, name)
    environment.filters["minute"] = lambda time: time[:16].replace("T", " ")
    return environment


def _plotly() -> str:
    """The package's own JavaScript. Importing its Python would take longer than a small replay."""
    bundle = importlib.metadata.distribution("plotly").locate_file(
        "plotly/package_data/plotly.min.js"
    )
    return Path(str(bundle)).read_text("utf-8")


def _permit(script: str) -> str:
    """The browser then runs no script but ours, whatever an event's text holds."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _alert(one: LabelledAlert, blank_is_genuine: bool) -> tuple[dict[str, Any], bool | None]:
    unknown = math.isnan(one.label) and not blank_is_genuine
    return msgspec.to_builtins(one.alert), None if unknown else one.label == 1


def _happening(one: Happening) -> tuple[str, str, str]:
    details = ", ".join(f"{name}: {value}" for name, value in redacted_values(one.fields).items())
    return (iso(one.time) or "")[:16].replace("T", " "), one.event, details


def _details(settings: Settings, metrics: dict[str, Any]) -> str:
    """Only the settings of detection are shown: the others can hold secrets."""
    shown = settings.model_dump(
        mode="json",
        include={"seed", "forest", "alerts", "history"},
        exclude_none=True,
        by_alias=True,
    )
    for rule in shown["alerts"]["rules"]:
        if "card" in rule["when"] and "card" not in settings.input.tokens:
            rule["when"]["card"] = _without_numbers(rule["when"]["card"])
    details = redacted_values({"settings": shown, "model": metrics["model"]})
    return json.dumps(details, indent=2, ensure_ascii=False)


def _without_numbers(cards: Any) -> Any:
    """A rule's card or cards. There a number is sensitive even if it is not a valid one."""
    if isinstance(cards, list):
        return list(map(_without_numbers, cards))
    return stars(number) if (number := card_number_of(str(cards))) else cards
