"""Imports point one way and form no circle, folders stay small, and `--help` stays light."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A part may import those on later lines, but not the others on its own.
LAYERS = [
    {"__main__", "__init__"},
    {"cli"},
    {"demo"},
    {"tools", "review"},
    {"stream", "backtest", "check"},
    {"kafka"},
    {"store"},
    {"detection"},
    {"forest", "events"},
    {"settings", "logs"},
    {"native"},
    {"errors", "arrays", "times", "tls"},
    {"card_numbers"},
    {"card_scan"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
HEAVY = {"confluent_kafka", "lightgbm", "numba", "numpy", "polars", "pydantic", "redis", "rich"}


def imported_modules(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def wrong_imports(path, source):
    """What the file at `path`, such as worker/store/models.py, may not import but does."""
    part = Path(path.parts[1]).stem
    assert part in DEPTH, f"give {part} its place in LAYERS"
    names = [name.split(".") for name in imported_modules(source, ".".join(path.parent.parts))]
    ours = {name[1] for name in names if name[0] == "worker" and len(name) > 1} - {part}
    wrong = {other for other in ours if DEPTH.get(other, 0) <= DEPTH[part]}
    return wrong | {name[0] for name in names} & {"tests", "benchmarks"}


def test_imports_point_one_way():
    found = {str(path): wrong_imports(path, source) for path, source in sources().items()}
    assert "worker/cli/__init__.py" in found
    assert {path: wrong for path, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import worker.cli.run",
        "from worker import demo",
        "from ..backtest import replay",
        "def late():\n    from worker.cli.display import table",
        "from tests.servers import Kafka",
    ],
)
def test_an_import_that_points_up_or_across_is_found(source):
    assert wrong_imports(Path("worker/stream/loop.py"), source)


def sources():
    paths = (path.relative_to(ROOT) for path in ROOT.glob("worker/**/*.py"))
    return {path: (ROOT / path).read_text("utf-8") for path in paths}


def import_order(sources):
    """Modules, each after those that it imports, even lazily. A circle raises `CycleError`."""
    modules = {
        ".".join(path.with_suffix("").parts).removesuffix(".__init__"): path for path in sources
    }

    def module_of(name):
        return name if name in modules else name.rpartition(".")[0]

    graph = {}
    for name, path in modules.items():
        imported = imported_modules(sources[path], ".".join(path.parent.parts))
        graph[name] = set(map(module_of, imported)) & modules.keys() - {name}
    return list(TopologicalSorter(graph).static_order())


def test_no_imports_form_a_circle():
    order = import_order(sources())
    assert order.index("worker.events.formats.avro") < order.index("worker.events.formats.registry")


def test_a_circle_through_an_import_inside_a_function_is_found():
    changed = sources()
    changed[Path("worker/events/formats/avro.py")] += "def late():\n    from . import registry\n"
    with pytest.raises(CycleError):
        import_order(changed)


def test_no_folder_has_over_fifteen_modules():
    sizes = Counter(path.parent for path in sources())
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "worker", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & HEAVY
