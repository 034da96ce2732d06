"""Reads the files of `--rules` and `--list`, as `rules apply` and `lists load` would."""

from collections.abc import Sequence
from pathlib import Path

from worker.detection.alerting.conditions import Lists
from worker.detection.alerting.policy import Policy
from worker.detection.alerting.rules import list_uses, require_addable
from worker.errors import SetupError
from worker.events.lists.loading import read_list
from worker.native.key_set import KeySet
from worker.settings import Settings
from worker.settings.rules import read_rules


def with_rules(settings: Settings, file: Path | None) -> Settings:
    """Add a file's rules to those of the settings."""
    if file is None:
        return settings
    added, own = read_rules(file), settings.alerts.rules
    require_addable(added, own, settings.input)
    alerts = settings.alerts.model_copy(update={"rules": (*own, *added)})
    return settings.model_copy(update={"alerts": alerts})


def list_files(options: Sequence[str]) -> dict[str, Path]:
    """Split each NAME=FILE."""
    files = {name: Path(file) for name, _, file in (it.partition("=") for it in options) if file}
    if len(files) < len(options):
        raise SetupError("Write --list as NAME=FILE, once for each name.")
    return files


def read_lists(settings: Settings, files: dict[str, Path]) -> Lists:
    """Read each list for the fields that rules test it on."""
    Policy(settings)  # An unsound rule is the likelier mistake, so it is named first.
    uses, lists = list_uses(settings.alerts.rules, settings.input), {}
    if missing := [name for name, _ in uses if name not in files]:
        raise SetupError(f"A rule tests the list {missing[0]}: add --list {missing[0]}=FILE.")
    for name, path in files.items():
        if not (fields := [field for listed, field in uses if listed == name]):
            raise SetupError(f"No rule tests the list {name}: check its name, and --rules.")
        for field, keys in read_list(name, path, settings.input, fields).keys.items():
            lists[name, field] = KeySet(keys)
    return lists
