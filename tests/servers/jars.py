"""Fetch Apache Kafka once, into the user's cache folder."""

import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from run_tests import CACHE
from tests.servers.process import program

_POM = Path(__file__).with_name("pom.xml")


def kafka_jars():
    """The folder of the broker's jars. It is named for pom.xml, so an edit there fetches anew."""
    jars = CACHE / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    if not jars.is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _fetch(Path(scratch))
            try:
                Path(scratch, "jars").rename(jars)
            except OSError:
                if not jars.is_dir():  # Otherwise another test run got there first.
                    raise
    return jars


def _fetch(scratch):
    shutil.copy(_POM, scratch)
    command = [program("mvn"), "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"Maven could not fetch Apache Kafka:\n{done.stdout}{done.stderr}")
