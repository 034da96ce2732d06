"""Open the database, bring its schema up to date, and run transactions on it."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from worker.errors import SetupError

_WRITE_LOCK = 0x66726175645F7276
_URL_ADVICE = (
    'Wrong setting review.database: write "sqlite:///FILE" or "postgresql://USER@HOST/NAME".'
)
_PRAGMAS = (
    "journal_mode = WAL",  # Readers never wait for the writer.
    "synchronous = FULL",  # A verdict outlasts a power cut.
    "secure_delete = ON",  # A forgotten card's rows are overwritten.
    "cache_size = -32768",
    # A batch of events dirties more than the default 1,000 pages, and the next dirties the same.
    "wal_autocheckpoint = 16384",
    "journal_size_limit = 134217728",
)


class Database:
    """Writers take turns, on PostgreSQL too, so what one has read stays true until it commits."""

    def __init__(self, url: str) -> None:
        self._engine = _engine(_parsed(url))
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        # SQLite's own waiting is by sleeps, in which a busy intake would take the lock again.
        self._turn: AbstractContextManager[Any] = (
            threading.Lock() if self._is_sqlite else nullcontext()
        )
        try:
            self._migrate()
        except DBAPIError as error:
            raise SetupError(f"Can't open review.database: {cause_of(error)}") from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees the database as of one moment."""
        start = "BEGIN" if self._is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        with self._engine.begin() as db:
            db.exec_driver_sql(start)
            yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        lock = f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        with self._turn, self._engine.begin() as db:
            db.exec_driver_sql("BEGIN IMMEDIATE" if self._is_sqlite else lock)
            yield db

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        try:
            with self.writing() as config.attributes["connection"]:
                command.upgrade(config, "head")
        except CommandError:
            raise SetupError(
                "review.database was made by a later release or by another program: upgrade "
                "fraud-worker, or name another database."
            ) from None


def is_present(url: str) -> bool:
    """False if the database is an SQLite file that this machine doesn't have."""
    parsed = _parsed(url)
    return parsed.drivername != "sqlite" or Path(parsed.database or "").exists()


def cause_of(error: DBAPIError) -> str:
    """The first line of the driver's message, which quotes neither a password nor a row."""
    return str(error.orig).partition("\n")[0].rstrip(".") + "."


def _parsed(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise SetupError(_URL_ADVICE) from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or url.host or url.database in (None, "", ":memory:"):
        raise SetupError(_URL_ADVICE)
    return url


def _engine(url: URL) -> Engine:
    options: dict[str, Any] = {
        "hide_parameters": True,
        "pool_use_lifo": True,  # The connection last used has the warmest cache.
        "json_serializer": lambda value: msgspec.json.encode(value).decode(),
        "json_deserializer": msgspec.json.decode,
    }
    if url.drivername == "sqlite":
        return _sqlite_engine(url, options)
    # A prepared statement's one plan would have to suit both a rare and a common filter.
    arguments = {"connect_timeout": 10, "prepare_threshold": None, "client_encoding": "utf8"}
    try:
        return create_engine(url, pool_pre_ping=True, connect_args=arguments, **options)
    except ImportError:
        raise SetupError('PostgreSQL needs an extra: pip install ".[postgresql]".') from None


def _sqlite_engine(url: URL, options: dict[str, Any]) -> Engine:
    path = Path(url.database or "")
    try:
        path.touch(0o600)
    except OSError as error:
        raise SetupError(f"Can't open review.database, {path}: {error.strerror}.") from None
    engine = create_engine(url, connect_args={"isolation_level": None, "timeout": 30}, **options)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine
