"""A PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import psycopg

from run_tests import CACHE, find_postgresql
from tests.servers.process import HOST, Server, free_port

_NOBODY = 65534


class PostgresServer(Server):
    """A server of one's own, with no password. Unless `durable`, it never waits for the disk."""

    def __init__(self, *, durable=False):
        super().__init__()
        if (programs := find_postgresql()) is None:
            raise RuntimeError("PostgreSQL is not installed: run `python3 run_tests.py`.")
        self.port, self._durable, self._programs = free_port(), durable, programs
        if os.geteuid() == 0:
            self._leave_root()
        create = ["--pgdata=data", "--username=review", "--auth=trust", "--encoding=UTF8"]
        initdb = [self._programs / "initdb", *create, "--no-locale", "--no-sync"]
        subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **self.account)

    def _leave_root(self):
        """PostgreSQL refuses to run as root, and no other user can read root's cache."""
        self.account = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
        os.chown(self.folder, _NOBODY, _NOBODY)
        if self._programs.is_relative_to(unpacked := CACHE / "unpacked"):
            for part in map(Path, ("usr/lib/postgresql", "usr/share/postgresql")):
                shutil.copytree(unpacked / part, self.folder / part, symlinks=True)
            self._programs = self.folder / self._programs.relative_to(unpacked)

    def command(self):
        place = ["-D", "data", "-h", HOST, "-p", self.port, "-k", ""]
        return [self._programs / "postgres", *place, "-c", "jit=off", *["-F"] * (not self._durable)]

    def is_ready(self):
        return "ready to accept connections" in self.log

    def stop(self):
        """Shut down cleanly. On SIGTERM it would wait for its clients to leave."""
        self._end(signal.SIGINT)

    def close(self):
        self.stop()
        super().close()

    def new_database(self):
        """Return the URL of an empty schema, which is much quicker to make than a database."""
        name, server = (
            f"test_{uuid.uuid4().hex}",
            f"postgresql://review@{HOST}:{self.port}/postgres",
        )
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{server}?options=-csearch_path%3D{name}"
