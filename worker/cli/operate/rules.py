"""`fraud-worker rules`: apply, list, history and rollback."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worker.cli.display import console, printable, table
from worker.cli.options import ConfigOption, JsonOption, RedisOption, SetOption, settings_from

if TYPE_CHECKING:
    from worker.settings import Settings
    from worker.store.rules import RuleStore, Stored, Version

app = typer.Typer(help="Change the live rules, without a restart.", no_args_is_help=True)

Earlier = Annotated[
    int | None,
    typer.Argument(min=1, metavar="[VERSION]", help="By default, what the present one replaced."),
]


@app.command()
def apply(
    file: Annotated[Path, typer.Argument(help="A TOML file of [[rules]] tables.")],
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Replace the live rules. Those in the settings stay."""
    settings = settings_from(config, sets, redis=redis)
    from worker.settings.rules import read_rules

    rules = read_rules(file)
    version, changed = rule_store(settings, hashes=True).apply(rules)
    announce(version, changed=changed)


@app.command("list")
def list_rules(
    version: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show this version instead.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Show the rules in force: those of the settings, then the live ones."""
    settings = settings_from(config, sets, redis=redis)
    rules = _described(settings, version)
    if as_json:
        print(*map(json.dumps, rules), sep="\n", end="\n" * bool(rules))
    elif rules:
        rows = ((it["name"], it["action"], it["source"], _as_toml(it["when"])) for it in rules)
        console().print(table(("rule", "action", "source", "when"), rows))
    else:
        console().print("There are no rules.")


@app.command()
def history(
    as_json: JsonOption = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Show the versions that are kept, newest first."""
    stored = rule_store(settings_from(config, sets, redis=redis)).stored()
    from worker.store.rules import RULES

    show_versions([it for it in stored if it.version.name == RULES], "rules", as_json)


@app.command()
def rollback(
    version: Earlier = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Put an earlier version back in force."""
    store = rule_store(settings_from(config, sets, redis=redis))
    from worker.store.rules import RULES

    announce(store.roll_back(RULES, version))


def rule_store(settings: "Settings", *, hashes: bool = False) -> "RuleStore":
    """Open the store. A command that `hashes` cards must have the workers' secret."""
    from worker.events.card_names import CardNames
    from worker.store.coordination import require_same_secret
    from worker.store.redis import connect
    from worker.store.rules import RuleStore

    client = connect(settings)
    if hashes:
        fingerprint = CardNames(settings.input, may_number=False).fingerprint
        require_same_secret(client, settings, fingerprint, remember=False)
    return RuleStore(client, settings)


def announce(version: "Version", *, changed: bool = True) -> None:
    one, many = ("entry", "entries") if version.name else ("rule", "rules")
    count = f"{version.count:,} {one if version.count == 1 else many}"
    news = "Workers switch to it within seconds." if changed else "Nothing has changed."
    sentence = f"Version {version.number} of {version.title} is in force, with {count}. {news}"
    console().print(printable(sentence))


def show_versions(stored: "list[Stored]", counted: str, as_json: bool) -> None:
    from worker.store.rules import in_force
    from worker.times import iso_time

    rows = [
        ({"list": it.version.name} if it.version.name else {})
        | {
            "version": it.version.number,
            "state": "in force" if it in in_force(stored).values() else "",
            "stored_at": iso_time(int(it.entry.saved_at)),
            counted: it.version.count,
        }
        | ({"fields": list(it.version.fields)} if it.version.name else {})
        for it in stored
    ]
    if as_json:
        print(*map(json.dumps, rows), sep="\n", end="\n" * bool(rows))
    elif rows:
        heads = [">" * (it in (counted, "version")) + it.removesuffix("_at") for it in rows[0]]
        console().print(table(heads, (list(map(_cell, row.values())) for row in rows)))
    else:
        console().print("None is stored yet.")


def _cell(value: object) -> object:
    return ", ".join(value) if isinstance(value, list) else value


def _described(settings: "Settings", number: int | None) -> list[dict[str, Any]]:
    from worker.detection.alerting.policy import Policy
    from worker.detection.alerting.rules import without_card_numbers
    from worker.settings.rules import Rule
    from worker.store.rules import RULES

    def listed(rules: Iterable[Rule], source: str) -> list[dict[str, Any]]:
        return [rule.model_dump(exclude_none=True) | {"source": source} for rule in rules]

    Policy(settings)  # It refuses an unsound rule, whose texts can't be hidden.
    own = (without_card_numbers(rule, settings.input) for rule in settings.alerts.rules)
    rules, store = listed(own, "settings"), rule_store(settings)
    if number or any(it.version.name == RULES for it in store.stored()):
        stored = store.find(RULES, number)
        rules += listed(store.intact(stored)[1], f"version {stored.version.number}")
    return rules


def _as_toml(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return f"{{ {', '.join(f'{key} = {_as_toml(it)}' for key, it in value.items())} }}"
