"""The formats import each other lazily, which would hide a circle from Python itself."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from tests.test_imports import ROOT, imported_modules

PACKAGE = "worker.events.formats"


def import_order(sources):
    """Module names, each after those that it imports. Raises `CycleError` for a circle."""

    def module_of(name):
        while name and name not in sources:
            name = name.rpartition(".")[0]
        return name

    graph = {
        name: set(filter(None, map(module_of, imported_modules(source, PACKAGE))))
        for name, source in sources.items()
    }
    return list(TopologicalSorter(graph).static_order())


def sources():
    return {
        f"{PACKAGE}.{path.stem}".removesuffix(".__init__"): path.read_text("utf-8")
        for path in (ROOT / Path(*PACKAGE.split("."))).glob("*.py")
    }


def test_the_formats_import_no_circle():
    order = import_order(sources())
    assert order.index(f"{PACKAGE}.avro") < order.index(f"{PACKAGE}.registry")


def test_a_circle_through_an_import_inside_a_function_is_found():
    changed = sources()
    changed[f"{PACKAGE}.avro"] += f"\ndef late():\n    from {PACKAGE} import registry\n"
    with pytest.raises(CycleError):
        import_order(changed)
