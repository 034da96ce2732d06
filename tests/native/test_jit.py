import os
import shutil
import subprocess
import sys

import pytest

from worker.native import compiling, jit

KERNEL = """
from worker.native.jit import kernel
from worker.middle import FACTOR

@kernel
def scale(number):
    return number * FACTOR
"""
CALL = "from worker.scaling import scale; print(scale(7), len(scale.stats.cache_hits))"
# Each start is a new import in one process, since importing numba takes most of a process's time.
RESTARTS = """
import importlib, pathlib, random, worker.scaling

def start():
    scale = importlib.reload(worker.scaling).scale
    return scale(7), len(scale.stats.cache_hits)

def with_a_hole(data):
    return data[: len(data) // 4] + bytes(len(data) // 4) + data[len(data) // 4 * 2 :]

damages = [lambda data: b"", lambda data: data[:-40], with_a_hole]
damages.append(lambda data: random.Random(0).randbytes(len(data)))
start()
for pattern in ("*.nbi", "*.nbc"):
    for damage in damages:
        for path in pathlib.Path().rglob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        print(start(), start())
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "worker"
    (package / "native").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "native")
    (package / "__init__.py").touch()
    (package / "scaling.py").write_text(KERNEL)
    (package / "middle.py").write_text("from worker import units\nFACTOR = units.FACTOR")
    (package / "units.py").write_text("FACTOR = 2")
    return package


def run(package, code, **variables):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    command = [sys.executable, "-Bc", code]
    return subprocess.check_output(command, cwd=package.parent, env=plain | variables, text=True)


def test_a_kernel_is_cached_until_a_module_that_it_draws_on_changes(package):
    assert run(package, CALL) == "14 0\n"
    assert run(package, CALL) == "14 1\n"
    (package / "units.py").write_text("FACTOR = 3")
    assert run(package, CALL) == "21 0\n"


@pytest.mark.parametrize(
    ("source", "imported"),
    [
        ("import worker.units", "units.py"),
        ("from .units import FACTOR", "units.py"),
        ("from . import units", "units.py"),
        ("from worker.settings import FACTOR", "settings/__init__.py"),
        ("try:\n    from worker.units import FACTOR\nfinally:\n    pass", "units.py"),
    ],
)
def test_the_cache_key_follows_every_form_of_import(package, monkeypatch, source, imported):
    def key():
        jit._imported_files.cache_clear()
        return jit._fingerprint.__wrapped__(package / "scaling.py")

    monkeypatch.setattr(jit, "_ROOT", package.parent)
    (package / "middle.py").write_text(source)
    (package / imported).parent.mkdir(exist_ok=True)
    (package / imported).write_text("import worker.middle\nFACTOR = 2")
    before = key()
    (package / "unrelated.py").write_text("FACTOR = 3")
    assert key() == before
    (package / imported).write_text("import worker.middle\nFACTOR = 3")
    assert key() != before


def test_a_damaged_cache_file_is_compiled_again_and_mended(package):
    assert run(package, RESTARTS).splitlines() == ["(14, 0) (14, 1)"] * 8


def test_code_with_bounds_checks_is_cached_apart(package):
    assert run(package, CALL) == "14 0\n"
    assert run(package, CALL, NUMBA_BOUNDSCHECK="1") == "14 0\n"


def test_code_in_the_package_is_used_beside_an_empty_cache_folder(package, tmp_path):
    assert run(package, CALL) == "14 0\n"
    assert run(package, CALL, NUMBA_CACHE_DIR=str(tmp_path / "empty")) == "14 1\n"


TOGETHER = """
from worker import scaling
from worker.native import compiling

compiling._usable_cores, shares = lambda: 2, []
compiling.compile_together([dict, scaling.use], dict, shares.append)
print(shares[0], shares[-1], len(scaling.scale.stats.cache_hits))
"""


@pytest.mark.parametrize(("in_the_helper", "hits"), [("pass", 1), ("raise SystemExit(1)", 0)])
def test_a_helper_compiles_for_us_and_its_failure_costs_only_time(package, in_the_helper, hits):
    shutil.copy(compiling.__file__, package / "native")
    use = f"import sys\ndef use():\n    if sys.flags.safe_path: {in_the_helper}\n    scale(7)"
    (package / "scaling.py").write_text(KERNEL + use)
    assert run(package, TOGETHER) == f"0.0 1.0 {hits}\n"
