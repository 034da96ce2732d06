"""`fraud-worker alerts`."""

import json
import threading
from typing import Annotated

import typer

from worker.cli.display import alert_table, console
from worker.cli.options import ConfigOption, JsonOption, KafkaOption, SetOption, settings_from


def alerts(
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Show all alerts so far, then end.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="With --from-start, go on to new alerts.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Show alerts as they come, or from the start."""
    settings = settings_from(config, sets, kafka=kafka)
    from worker.tools.read_alerts import read_alerts

    if not (from_start or as_json):
        console(stderr=True).print("Waiting for new alerts. --from-start shows earlier ones.")
    out, shown = console(), 0
    live = follow or not from_start
    for batch in read_alerts(settings, threading.Event(), from_start=from_start, follow=live):
        if as_json:
            print("\n".join(map(json.dumps, batch)), flush=True)
        else:
            out.print(alert_table(batch, header=not shown))
        shown += len(batch)
    if not (shown or as_json):
        out.print("No alerts yet.")
