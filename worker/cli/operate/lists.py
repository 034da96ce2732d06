"""`fraud-worker lists`: load, list, find, rollback and delete."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.display import console, printable
from worker.cli.operate.rules import Earlier, announce, rule_store, show_versions
from worker.cli.options import ConfigOption, JsonOption, RedisOption, SetOption, settings_from
from worker.errors import SetupError

if TYPE_CHECKING:
    from worker.settings import Settings

app = typer.Typer(help="Change the lists that rules test, without a restart.", no_args_is_help=True)


def _checked(name: str) -> str:
    from worker.settings.rules import require_list_name

    require_list_name(name)
    return name


Name = Annotated[str, typer.Argument(help="As a rule's in_list has it.", callback=_checked)]


@app.command()
def load(
    name: Name,
    file: Annotated[Path, typer.Argument(help="One entry a row: text, CSV, Excel or Parquet.")],
    fields: Annotated[
        list[str] | None,
        typer.Option(
            "--field",
            metavar="FIELD",
            help="What the entries are, such as card. By default, what rules test. Repeatable.",
        ),
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column, in a file that has several.")
    ] = None,
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Accept a file with no entries.")
    ] = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Replace a list, or add one. Only hashes of its entries are stored."""
    settings = settings_from(config, sets, redis=redis)
    from worker.events.lists.loading import read_list
    from worker.store.rules import in_force

    store = rule_store(settings, hashes=True)
    tested = {field for listed, field in store.uses(in_force(store.stored())) if listed == name}
    wanted = sorted(tested.union(_text_field(it, settings) for it in fields or ()))
    keys = read_list(name, file, settings.input, wanted, column)
    if not (keys.size or allow_empty):
        raise SetupError(f"{file} has no entries. To empty the list, add --allow-empty.")
    version, changed = store.load_list(name, keys)
    announce(version, changed=changed)
    if keys.header and not column:
        console().print(printable(f'The row "{keys.header}" was taken for a header.'))
    if not tested:
        console().print(f"No rule tests it yet. One can test it on: {', '.join(version.fields)}.")


@app.command("list")
def list_lists(
    as_json: JsonOption = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Show each list's versions, newest first."""
    stored = rule_store(settings_from(config, sets, redis=redis)).stored()
    show_versions([it for it in stored if it.version.name], "entries", as_json)


@app.command()
def find(
    name: Name,
    value: Annotated[str, typer.Argument(help="As the input has it, or as alerts show it.")],
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Say whether a value is on a list. The exit status is 1 if it is not."""
    settings = settings_from(config, sets, redis=redis)
    from worker.events.lists.keys import fields_holding

    store = rule_store(settings, hashes=True)
    stored = store.find(name)
    arrays, _ = store.intact(stored)
    keys = {field: arrays[array] for field, array in stored.version.fields.items()}
    found = bool(fields_holding(value, keys, settings.input))
    console().print(f"It is {'on' if found else 'not on'} the list {name}.")
    raise typer.Exit(0 if found else 1)


@app.command()
def rollback(
    name: Name,
    version: Earlier = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Put an earlier version of a list back in force."""
    announce(rule_store(settings_from(config, sets, redis=redis)).roll_back(name, version))


@app.command()
def delete(
    name: Name, config: ConfigOption = None, sets: SetOption = None, redis: RedisOption = None
) -> None:
    """Delete every version of a list that no rule tests."""
    rule_store(settings_from(config, sets, redis=redis)).delete_list(name)
    console().print(f"Deleted the list {name}.")


def _text_field(name: str, settings: "Settings") -> str:
    from worker.events.lists.keys import text_field, text_fields

    if field := text_field(name, settings.input):
        return field
    raise SetupError(f"--field must be one of {', '.join(text_fields(settings.input))}.")
