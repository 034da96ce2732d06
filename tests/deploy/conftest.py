import subprocess
from pathlib import Path

import pytest

from tests.servers.process import find_program
from tests.stream.fixtures import make_rig  # noqa: F401


@pytest.fixture(scope="session")
def tool():
    """Runs a validator at the root of the checkout and gives its output. Skips if it is absent."""

    def run(name, *arguments):
        if not (path := find_program(name)):
            pytest.skip(f"{name} is not installed")
        root = Path(__file__).parents[2]
        done = subprocess.run([path, *arguments], cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
