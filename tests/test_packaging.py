"""The product works from its wheel, away from the checkout."""

import os
import subprocess
import sys
import tomllib
import zipfile
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"].values()
NEEDED = list(map(Requirement, chain(PROJECT["project"]["dependencies"], *EXTRAS)))
FIT = """
import worker
rows = [[float(number % 7)] for number in range(200)] + [[1000.0]]
forest = worker.IsolationForest(random_state=0).fit(rows)
print(worker.__file__, forest.anomaly_score(rows).argmax())
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The unpacked wheel. A file stands where each cache folder would, which stops root too."""
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    for package in folder.glob("worker/**/__init__.py"):
        package.with_name("__pycache__").touch()
    return folder


def python(site, *arguments):
    """Run with only the wheel to import, and no home to write to."""
    environment = {"PYTHONPATH": str(site), "HOME": os.devnull}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=site.parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(folder):
    paths = (path.relative_to(folder) for path in folder.glob("worker/**/*") if path.is_file())
    return {path for path in paths if "__pycache__" not in path.parts}


def pins(name):
    lines = (ROOT / "requirements" / name).read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def test_the_wheel_holds_every_file_of_the_package(site):
    assert files(site) == files(ROOT)


def test_the_command_tells_the_version_of_its_wheel(site):
    version = PROJECT["project"]["version"]
    assert python(site, "-m", "worker", "--version") == f"fraud-worker {version}\n"


def test_kernels_compile_where_no_folder_is_writable(site):
    assert python(site, "-c", FIT).split() == [str(site / "worker" / "__init__.py"), "200"]


@pytest.mark.parametrize(("name", "groups"), [("runtime.txt", []), ("test.txt", ["test"])])
def test_the_pins_meet_what_the_project_asks_for(name, groups):
    asked = [line for group in groups for line in PROJECT["dependency-groups"][group]]
    for wanted in NEEDED + list(map(Requirement, asked)):
        found = [pin for pin in pins(name) if pin.name == canonicalize_name(wanted.name)]
        versions = [clause.version for pin in found for clause in pin.specifier]
        assert versions, f"run requirements/update to pin {wanted}"
        assert all(version in wanted.specifier for version in versions), wanted


def test_the_tests_run_on_the_versions_that_the_image_has():
    def versions(name):
        return {(pin.name, str(pin.specifier)) for pin in pins(name)}

    assert versions("runtime.txt") <= versions("test.txt")


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("protobuf", "6.30.2"),
        ("protobuf", "8.0.0"),
        ("numba", "0.69.0"),
        ("polars", "2.3.0"),
        ("confluent-kafka", "2.17.0"),
    ],
)
def test_a_release_that_may_lack_what_we_call_is_not_installed(name, version):
    assert any(it.name == name and version not in it.specifier for it in NEEDED)
