"""`fraud-worker backtest`."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from worker.cli.backtest_summary import summarise
from worker.cli.check import show_remarks
from worker.cli.display import COMPILING, console
from worker.cli.options import (
    ConfigOption,
    KafkaOption,
    RedisOption,
    SetOption,
    settings_from,
    stored_models,
)
from worker.errors import SetupError

if TYPE_CHECKING:
    from worker.backtest.label_delay import Feedback
    from worker.backtest.money_terms import MoneyTerms
    from worker.backtest.sources.accounting import Progress
    from worker.backtest.sources.events import Source
    from worker.backtest.sources.label_table import LabelTable
    from worker.detection.scoring.model import Model
    from worker.settings import Settings
    from worker.store.models import Models


_SHAPING = {
    *("--topic", "--from", "--to", "--score-from", "--label-columns", "--labels-topic", "--model"),
    *("--feedback", "--verdict-delay", "--chargeback-delay", "--top-k", "--rules", "--list"),
    *("--case-cost", "--block-delay", "--report-delay", "--exchange-rate"),
}


def _option(name: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, **more)


Files = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE]...", help="Parquet, CSV, Excel or JSON Lines."),
]
Topic = Annotated[str | None, _option("--topic", "NAME", "Replay a topic in place of files.")]
Out = Annotated[Path, _option("--out", "DIR", "The folder for the report and other outputs.")]
Start = Annotated[str | None, _option("--from", "WHEN", "Start at an event time or an offset.")]
Stop = Annotated[str | None, _option("--to", "WHEN", "Stop before an event time or an offset.")]
ScoreFromOption = Annotated[
    str | None, _option("--score-from", "WHEN", "Measure from a time, or after 30d or 25%.")
]
Labels = Annotated[Path | None, _option("--labels", "FILE", "A file of ids and their labels.")]
LabelColumns = Annotated[
    str | None,
    _option(
        "--label-columns",
        "ID[,LABEL[,KNOWN_AT]]",
        "Its columns. With no LABEL, every row is a fraud.",
    ),
]
LabelsTopic = Annotated[
    str | None, _option("--labels-topic", "NAME", "A topic of labels in the feedback format.")
]
Mode = Annotated[
    Literal["none", "verdicts", "chargebacks", "all"],
    _option("--feedback", None, "Which labels the detector learns from, once they are known."),
]
VerdictDelay = Annotated[
    str | None,
    _option(
        "--verdict-delay", "TIME", "From an alert to its verdict.", show_default="known_at, or 30m"
    ),
]
ChargebackDelay = Annotated[
    str | None,
    _option(
        "--chargeback-delay",
        "TIME",
        "From a fraud to its chargeback.",
        show_default="known_at, or 7d",
    ),
]
CaseCost = Annotated[
    str | None, _option("--case-cost", "AMOUNT", "The cost of working a case, such as 5 or 5EUR.")
]
BlockDelay = Annotated[
    str | None,
    _option(
        "--block-delay", "TIME", "From an alert to its card's block.", show_default="verdict delay"
    ),
]
ReportDelay = Annotated[
    str | None,
    _option(
        "--report-delay",
        "TIME",
        "From a card's first fraud to its block without an alert.",
        show_default="chargeback delay",
    ),
]
ExchangeRates = Annotated[
    list[str] | None,
    _option("--exchange-rate", "CODE=RATE", "A unit's worth in the cost's currency. Repeatable."),
]
RuleFile = Annotated[Path | None, _option("--rules", "FILE", "Rules, as `rules apply` takes them.")]
ListFiles = Annotated[
    list[str] | None, _option("--list", "NAME=FILE", "A list that a rule tests. Repeatable.")
]
TopK = Annotated[int, _option("--top-k", "K", "The k of precision@k.", min=1)]
Csv = Annotated[bool, _option("--csv", None, "Also write the scores as CSV.")]
Pinned = Annotated[
    str | None,
    _option("--model", "NAME|FILE", "Never refit: use a stored or exported model, or `serving`."),
]
Publish = Annotated[bool, _option("--publish", None, "Hand the last model to the deployment.")]
Seed = Annotated[int | None, _option("--seed", "N", "Sets seed.")]


def backtest(
    context: typer.Context,
    files: Files = None,
    topic: Topic = None,
    out: Out = Path("backtest"),
    start: Start = None,
    stop: Stop = None,
    score_from: ScoreFromOption = None,
    labels: Labels = None,
    label_columns: LabelColumns = None,
    labels_topic: LabelsTopic = None,
    feedback: Mode = "none",
    verdict_delay: VerdictDelay = None,
    chargeback_delay: ChargebackDelay = None,
    case_cost: CaseCost = None,
    block_delay: BlockDelay = None,
    report_delay: ReportDelay = None,
    exchange_rates: ExchangeRates = None,
    rules: RuleFile = None,
    lists: ListFiles = None,
    top_k: TopK = 100,
    csv: Csv = False,
    model: Pinned = None,
    publish: Publish = False,
    seed: Seed = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Replay history, and report what would have been caught."""
    _tune_interpreter()
    settings = settings_from(config, sets, {"seed": seed}, kafka=kafka, redis=redis)

    from worker.backtest.recording.output_folder import protect_inputs
    from worker.backtest.run import BacktestOptions, run_backtest
    from worker.backtest.sources.rule_files import list_files, read_lists, with_rules
    from worker.backtest.sources.span import ScoreFrom
    from worker.detection.precompile import compile_kernels, is_first_run

    settings = with_rules(settings, rules)
    protect_inputs([*(files or ()), *([labels] if labels else ())], out)
    # Redis is tried first, so that a long replay isn't wasted on a wrong address.
    models = stored_models(settings) if publish else None
    delays = _feedback(feedback, verdict_delay, chargeback_delay)
    money = _money_terms(
        case_cost, block_delay or verdict_delay, report_delay or chargeback_delay, exchange_rates
    )
    options = BacktestOptions(
        feedback=delays,
        score_from=ScoreFrom.parse(score_from, settings.alerts.start),
        source=_source(settings, files, topic, start, stop),
        labels=_label_table(settings, labels, label_columns, labels_topic, delays.own_times),
        pinned=_pinned(settings, model) if model else None,
        k=top_k,
        csv=csv,
        money=money,
        other_files={labels: "labels"} if labels else {},
        as_given=_as_given(context),
        lists=read_lists(settings, list_files(lists or ())),
    )
    show_remarks(files or [], settings)
    with _exit_on_signals(), _progress_bar() as progress:
        if is_first_run():
            compile_kernels(settings, partial(progress, COMPILING))
        report, last_model = run_backtest(settings, options, out, progress)
    summarise(report, out)
    if models:
        _publish(models, last_model, settings)


def _tune_interpreter() -> None:
    # Imports and records make many objects and few cycles, so garbage collection finds little.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # After each kernel, the detector can wait this long to get the GIL back from another thread.
    sys.setswitchinterval(0.0002)
    # The detector is the bottleneck, so polars leaves it a core.
    os.environ.setdefault("POLARS_MAX_THREADS", str(max((os.cpu_count() or 1) - 1, 1)))


def _source(
    settings: "Settings",
    files: list[Path] | None,
    topic: str | None,
    start: str | None,
    stop: str | None,
) -> "Source":
    from worker.backtest.sources.events import FileSource, TopicSource
    from worker.backtest.sources.span import Bound, Span

    span = Span(Bound.parse(start, "--from"), Bound.parse(stop, "--to"))
    if bool(files) == bool(topic):
        raise SetupError("Give either files to replay or --topic NAME.")
    return FileSource(files, settings, span) if files else TopicSource(str(topic), settings, span)


def _label_table(
    settings: "Settings", file: Path | None, columns: str | None, topic: str | None, timed: bool
) -> "LabelTable | None":
    from worker.backtest.sources.labels import labels_from_file, labels_from_topic

    if file and topic:
        raise SetupError("Give only one of --labels and --labels-topic.")
    if columns and not file:
        raise SetupError("--label-columns describes the file of --labels: give that too.")
    if file:
        return labels_from_file(file, settings, columns.split(",") if columns else (), timed=timed)
    return labels_from_topic(topic, settings) if topic else None


def _feedback(mode: str, verdict_delay: str | None, chargeback_delay: str | None) -> "Feedback":
    from worker.backtest.label_delay import Feedback
    from worker.settings.section import seconds

    try:
        verdict_s = seconds("30m" if verdict_delay is None else verdict_delay)
        chargeback_s = seconds("7d" if chargeback_delay is None else chargeback_delay)
    except ValueError as error:
        raise SetupError(f"Wrong --verdict-delay or --chargeback-delay: {error}.") from None
    verdicts, chargebacks = mode in ("verdicts", "all"), mode in ("chargebacks", "all")
    return Feedback(
        verdict_s if verdicts else None,
        chargeback_s if chargebacks else None,
        own_verdict_times=verdicts and verdict_delay is None,
        own_chargeback_times=chargebacks and chargeback_delay is None,
    )


def _money_terms(
    cost: str | None, block_delay: str | None, report_delay: str | None, rates: list[str] | None
) -> "MoneyTerms":
    from worker.backtest.money_terms import MoneyTerms, parse_cost, parse_exchange_rates
    from worker.settings.section import seconds

    try:
        block_s, report_s = seconds(block_delay or "30m"), seconds(report_delay or "7d")
    except ValueError as error:
        raise SetupError(f"Wrong --block-delay or --report-delay: {error}.") from None
    amount, currency = parse_cost(cost)
    exchange = parse_exchange_rates(rates or (), currency)
    return MoneyTerms(amount, currency, block_s, report_s, exchange)


def _as_given(context: typer.Context) -> dict[str, str]:
    """The options that shape the result and were given. Those that can hold a secret never are."""
    given = {}
    for option in context.command.params:
        value = context.params[str(option.name)]
        if option.opts[0] in _SHAPING and value and value != option.default:
            given[option.opts[0]] = (
                " ".join(value) if isinstance(value, list | tuple) else str(value)
            )
    return given


def _pinned(settings: "Settings", name: str) -> "Model":
    from worker.store.models import open_model

    return open_model(settings, name)


def _publish(models: "Models", model: "Model | None", settings: "Settings") -> None:
    if model is None:
        raise SetupError("There is no model to publish: the input ended before the warm-up did.")
    models.publish(model)
    print(f"Published model {model.name} to the deployment {settings.name}.")
    if (pinned := models.catalog().pinned) not in (None, model.name):
        print(f"Model {pinned} is pinned, and serves until `fraud-worker model unpin`.")


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that the scratch files are removed."""
    # A signal that is ignored, as under nohup, stays ignored.
    fatal = [it for it in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(it) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _progress_bar() -> Iterator["Progress"]:
    from rich.progress import Progress

    screen = console(stderr=True)
    with Progress(console=screen, transient=True, disable=not screen.is_terminal) as bar:
        stages: dict[str, Any] = {}

        def show(stage: str, share: float | None) -> None:
            if stage not in stages:
                for task in stages.values():
                    bar.update(task, visible=False)
                stages[stage] = bar.add_task(stage, total=None if share is None else 1)
            bar.update(stages[stage], completed=share)

        show("Starting", None)
        yield show
