"""The manual agrees with the code."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

from worker.cli import app
from worker.detection.detector import Detector
from worker.detection.features.catalog import FEATURES
from worker.detection.features.declared import Declared
from worker.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shown(field):
    """A default as the settings file would write it."""
    value = field.default
    value = value.get_secret_value() if hasattr(value, "get_secret_value") else value
    if value in (None, (), {}, ""):
        return ""
    if "seconds" in repr(field.metadata):
        units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
        unit = next(unit for unit, size in units.items() if value % size == 0)
        return f'`"{value / units[unit]:g}{unit}"`'
    return f'`"{value}"`' if isinstance(value, str) else f"`{value}`".lower()


def setting_rows(model=Settings, prefix=""):
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.default, BaseModel):
            yield from setting_rows(type(field.default), f"{key}.")
        else:
            yield f"| `{key}` | {shown(field)} | {field.description} |"


def feature_rows():
    return [f"| `{it.name}` | {it.use.name.lower()} | {it.meaning} |" for it in FEATURES]


def rows_of(page):
    return re.findall(r"^\| `.*", (ROOT / "docs" / page).read_text("utf-8"), re.MULTILINE)


def test_the_settings_page_has_every_setting_with_its_default_and_meaning():
    assert rows_of("settings.md") == list(setting_rows())


def test_the_features_page_has_every_feature():
    rows = rows_of("features.md")
    assert rows[: len(FEATURES)] == feature_rows()
    declared = re.findall(r"`(device_\w+)`", "".join(rows[len(FEATURES) :]))
    assert set(declared) == set(Declared(("device",)).features)


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


def first_words(text):
    return " ".join(text.split()[:5])


@pytest.mark.parametrize("example", blocks("toml"), ids=first_words)
def test_settings_in_examples_are_accepted(example):
    with_a_file_that_exists = re.sub(r'"/(run|etc)/.*?"', f"'{__file__}'", example)
    tables = tomllib.loads(with_a_file_that_exists)
    Detector(Settings(**({"alerts": tables} if "rules" in tables else tables)))


@pytest.mark.parametrize(
    "line", re.findall(r"(?:^|\| |-- )fraud-worker ([^|#\n]*)", "".join(blocks("sh")), re.MULTILINE)
)
def test_commands_in_examples_are_accepted(line):
    command, words = typer.main.get_command(app), shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context("example", words).params


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_paths_that_the_development_page_names_exist():
    page = (ROOT / "docs/development.md").read_text("utf-8")
    paths = set(re.findall(r"(?<![\w/.-])(?:worker|tests)/[\w/.-]*[\w/]", page))
    assert "worker/stream/worker.py" in paths
    assert {path for path in paths if not (ROOT / path).exists()} == set()
