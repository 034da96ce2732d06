"""A server process that can be killed and restarted, and that never outlives its parent."""

import fcntl
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from run_tests import CACHE, PROGRAMS

HOST = "127.0.0.1"
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 30
_BELOW_OUTGOING = range(15000, 32000)
_handed_out = set()


@cache
def _reservations():
    """A process reserves port N by locking byte N of this file, which stays open until it ends."""
    CACHE.mkdir(parents=True, exist_ok=True)
    return os.open(CACHE / "ports", os.O_WRONLY | os.O_CREAT)


def free_port(among=_BELOW_OUTGOING):
    """A port that stays free while its server is down: no other test process is given it."""
    for port in random.SystemRandom().sample(among, min(len(among), 100)):
        if port not in _handed_out:
            with socket.socket() as probe, suppress(OSError):
                fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                probe.bind((HOST, port))
                _handed_out.add(port)
                return port
    raise RuntimeError("No port is free.")


def find_program(name):
    """Its path, among those that run_tests.py fetched or on the PATH. None if it is absent."""
    return shutil.which(name, path=os.pathsep.join([*map(str, PROGRAMS), *os.get_exec_path()]))


def program(name):
    """The path of a program that the tests need."""
    if (path := find_program(name)) is None:
        raise RuntimeError(f"{name} is not installed: run the tests with `python3 run_tests.py`.")
    return path


class Server:
    """Use it in a `with` block. Subclasses give `command` and `is_ready`.

    `folder` holds the data and `server.log`. It lasts over restarts, until `close`.
    `account` holds `Popen`'s arguments for running as another user.
    """

    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory(prefix="fraud-worker-test-")
        self.folder = Path(self._scratch.name)
        self._process = self._watchdog = None
        self.account = {}

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    @property
    def log(self):
        return (self.folder / "server.log").read_text(errors="replace")

    @property
    def complaints(self):
        """The part of the log that may say why it did not start."""
        return self.log

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        """Start with the same data and ports as before, and wait until it serves."""
        assert self._process is None, "the server is already running"
        self._launch()
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self.is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                name, why = type(self).__name__, self.complaints[-4000:]
                raise RuntimeError(f"{name} did not start:\n{why}")
            time.sleep(0.02)
        return self

    def stop(self):
        """Shut down cleanly."""
        self._end(signal.SIGTERM)

    def kill(self):
        """Crash."""
        self._end(signal.SIGKILL)

    def restart(self):
        """Crash, and start again."""
        self.kill()
        return self.start()

    def freeze(self):
        """Keep connections open but answer nothing, until `thaw`."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        self._scratch.cleanup()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def _launch(self):
        command = [str(part) for part in self.command()]
        with (self.folder / "server.log").open("w") as log:
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self.account,
            )
        # The pipe closes however this process ends, SIGKILL included.
        self._watchdog = subprocess.Popen(
            ["sh", "-c", 'read _; kill -9 "$0"; rm -rf "$1"', str(self.pid), self.folder],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _end(self, how):
        if self._process is None:
            return
        self._process.send_signal(how)
        try:
            self._process.wait(_STOP_TIMEOUT_S)
        finally:
            self._process.kill()
            self._watchdog.kill()
            self._watchdog.communicate()
            self._process.wait()
            self._process = self._watchdog = None
