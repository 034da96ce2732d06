"""Set up whatever the tests need, and run them. Needs only Python 3.11 or later, and pip.

    python3 run_tests.py [pytest's arguments]
    python3 run_tests.py --set-up-only

Python packages go into .venv. Missing programs come from the system's package manager, and no
service is started.
"""

import ctypes.util
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
PINS = ROOT / "requirements" / "test.txt"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fraud-worker"
PROGRAMS = [CACHE / "unpacked" / "usr" / "bin", CACHE / "validators" / "bin"]
BREW_JAVA = ["/opt/homebrew/opt/openjdk/bin", "/usr/local/opt/openjdk/bin"]


def has_java():
    if not shutil.which("java"):
        return False
    said = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', said)
    return bool(version) and int(version[1]) >= 17


def has_openmp():
    brewed = any(Path(path).parents[1].joinpath("libomp").exists() for path in BREW_JAVA)
    return brewed or bool(ctypes.util.find_library("gomp"))


def find_postgresql():
    """The folder of PostgreSQL's server programs, which Debian keeps off the PATH, or None."""
    on_path = [Path(path).resolve() for path in [shutil.which("initdb")] if path]
    pattern = "usr/lib/postgresql/*/bin/initdb"
    found = [*on_path, *Path("/").glob(pattern), *(CACHE / "unpacked").glob(pattern)]
    return found[0].parent if found else None


def has_program(*names):
    return lambda: any(map(shutil.which, names))


INSTALL = {
    "apt-get": ["apt-get", "install", "-y", "--no-install-recommends"],
    "dnf": ["dnf", "install", "-y"],
    "brew": ["brew", "install"],
}
# How to tell that each is present, then its package for each manager above, in that order.
NEEDED = {
    "Java 17 or later": (has_java, "default-jre-headless", "java-21-openjdk-headless", "openjdk"),
    "Maven": (has_program("mvn"), "maven", "maven", "maven"),
    "Redis": (has_program("redis-server"), "redis-tools", "redis", "redis"),
    "OpenMP": (has_openmp, "libgomp1", "libgomp", "libomp"),
    "PostgreSQL": (find_postgresql, None, "postgresql-server", "postgresql"),
}
# No server test needs these, so the run goes on where one can't be installed.
WANTED = {
    "Chromium": (has_program("chromium", "chromium-browser"), "chromium", "chromium", "chromium"),
    "Prometheus": (has_program("promtool"), None, "prometheus", "prometheus"),
}
# Installing these Debian packages would start a service, so their programs are only unpacked.
UNPACKED = {"Redis": ["redis-server", "redis-tools"], "Prometheus": ["prometheus"]}
# Debian's builds of these are absent or too old, so they come from conda-forge if they can.
VALIDATORS = ["kustomize", "docker-compose"]


def run(*command, folder=ROOT):
    command = [str(part) for part in command]
    print("+", shlex.join(command), flush=True)
    return subprocess.run(command, cwd=folder).returncode == 0


def missing(programs):
    return [name for name, (is_present, *_) in programs.items() if not is_present()]


def install_programs(programs):
    """Install those that are missing, and return the names of those that still are."""
    names = missing(programs)
    manager = next(filter(shutil.which, INSTALL), None)
    if not (names and manager):
        return names
    print(f"The tests need {', '.join(names)}. Installing with {manager}.", flush=True)
    packages = [programs[name][1 + list(INSTALL).index(manager)] for name in names]
    as_root = ["sudo"] if os.geteuid() and manager != "brew" and shutil.which("sudo") else []
    if manager == "apt-get":
        as_root += ["env", "DEBIAN_FRONTEND=noninteractive"]
        run(*as_root, "apt-get", "update", "-qq")
    unpacked = [package for name in names for package in UNPACKED.get(name, ())]
    if manager == "apt-get" and "PostgreSQL" in names:
        server = dependencies("postgresql", "postgresql-")
        unpacked += server
        # LLVM serves only its compiler of queries, which the tests turn off.
        packages += [it for name in server for it in dependencies(name, "lib") if "llvm" not in it]
    if any(packages):
        run(*as_root, *INSTALL[manager], *filter(None, packages))
    if manager == "apt-get":
        unpack(unpacked)
    return missing(programs)


def dependencies(package, prefix):
    """The names that begin with `prefix` among those that a Debian package depends on."""
    asking = ["env", "LC_ALL=C", "apt-cache", "depends", package]
    said = subprocess.run(asking, capture_output=True, text=True).stdout
    return re.findall(rf"^  Depends: ({prefix}\S+)", said, re.MULTILINE)


def unpack(packages):
    """Put Debian packages' files in the cache, without running any of their scripts."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as downloads:
        if packages and run("apt-get", "download", "-qq", *packages, folder=downloads):
            for archive in Path(downloads).iterdir():
                run("dpkg-deb", "--extract", archive, CACHE / "unpacked")


def install_validators():
    """Return the names of those that can't be had."""
    if not all(map(shutil.which, VALIDATORS)) and shutil.which("micromamba"):
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", CACHE / "validators"]
        run(*create, "--override-channels", "--channel", "conda-forge", *VALIDATORS)
    return [name for name in VALIDATORS if not shutil.which(name)]


def install_packages():
    """Make .venv anew if Python, the pins, the project's metadata or its place has changed."""
    inputs = [sys.version, str(ROOT), PINS.read_text(), (ROOT / "pyproject.toml").read_text()]
    state, stamp = hashlib.sha256("".join(inputs).encode()).hexdigest(), VENV / "set-up-for"
    if stamp.exists() and stamp.read_text() == state:
        return
    print(f"Installing the pinned Python packages into {VENV}.", flush=True)
    # Debian's Python can't put pip into an environment, so this Python's own pip does the work.
    venv.create(VENV, clear=True, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", PYTHON, "--disable-pip-version-check"]
    # Compiling every module of every package takes longer than installing them.
    install = [*pip, "install", "--quiet", "--no-compile"]
    if not (run(*install, "-r", PINS) and run(*install, "--no-build-isolation", "-e", ".")):
        sys.exit("pip could not install the Python packages: its message above says why.")
    stamp.write_text(state)


def main(arguments):
    if sys.version_info < (3, 11) or os.name != "posix":
        sys.exit("The tests need Python 3.11 or later on Linux or macOS. On Windows, use WSL.")
    # Homebrew leaves its Java off the PATH.
    folders = [*map(str, PROGRAMS), *filter(os.path.isdir, BREW_JAVA), os.environ["PATH"]]
    os.environ["PATH"] = os.pathsep.join(folders)
    if names := install_programs(NEEDED):
        sys.exit(f"Can't install {', '.join(names)} here. Install by hand, then run this again.")
    if names := install_programs(WANTED) + install_validators():
        print(f"Going on without {', '.join(names)}: the tests that need them will be skipped.")
    install_packages()
    if arguments != ["--set-up-only"]:
        os.environ["PATH"] = os.pathsep.join([str(PYTHON.parent), os.environ["PATH"]])
        # The tests start many processes, each of which would compile all that it imports.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.chdir(ROOT)
        sys.stdout.flush()
        # Server tests spend most of their time waiting, so more processes than cores pay off.
        arguments = arguments or ["--numprocesses=3", "--dist=worksteal"]
        os.execv(PYTHON, [PYTHON, "-m", "pytest", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
