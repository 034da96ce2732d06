"""The `fraud-worker` command.

`--help` imports every module of this package, so they import anything heavy inside a function.
"""

import os
import re
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from worker.card_numbers import redacted
from worker.cli import backtest, check, compare, demo, review, run, simulate
from worker.cli.display import printable
from worker.cli.operate import (
    alerts,
    feedback,
    forget,
    lists,
    model,
    rekey,
    reset,
    rules,
    send,
    setup,
)
from worker.cli.operate.compile import compile_ahead
from worker.errors import SetupError
from worker.native.portable import use_built_target

_DIGIT_GROUPS = re.compile(r"\b\d{4,6}( \d{3,6})+\b")
"""The rest of a card number that was typed with spaces and no quotes."""


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Run the command. Typer would take any EOFError for Ctrl-D, and print only "Aborted!"."""
        try:
            return super().invoke(ctx)
        except EOFError as error:
            raise RuntimeError("A file or a pipe ended too early.") from error
        except typer.TyperException as error:  # It quotes an argument that it didn't expect.
            error.message = _DIGIT_GROUPS.sub("…", redacted(error.message))
            raise


app = typer.Typer(
    name="fraud-worker",
    cls=_Commands,
    help="Streaming card-fraud detection: Kafka in, Isolation Forest, alerts out.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Loading rich would double the time that help takes.
    pretty_exceptions_enable=False,  # Local variables can hold card numbers and secrets.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(demo.demo)
app.command()(run.run)
app.command()(review.review)
app.command()(backtest.backtest)
app.command()(compare.compare)
app.command()(setup.setup)
app.command()(check.check)
app.command()(send.send)
app.command()(simulate.simulate)
app.command()(alerts.alerts)
app.command()(feedback.feedback)
app.command()(forget.forget)
app.command()(rekey.rekey)
app.command()(reset.reset)
app.command("compile")(compile_ahead)
app.add_typer(model.app, name="model")
app.add_typer(rules.app, name="rules")
app.add_typer(lists.app, name="lists")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fraud-worker {version('fraud-worker')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Holds the options that stand before a command."""


def main() -> None:
    """Run a command. Exit with 2 on a `SetupError`, and quietly on Ctrl-C or a closed pipe."""
    use_built_target()
    # After each small product in a refit, OpenBLAS's other threads would spin for a whole core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A virtual machine's host can take milliseconds to back each huge page.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    try:
        app(prog_name="fraud-worker")
    except SetupError as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)
    finally:
        _flush()


def _flush() -> None:
    """Flush stdout, ignoring a closed pipe. Python's own flush at exit would print an error."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
