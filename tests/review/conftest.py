from contextlib import ExitStack, closing

import pytest

from tests.review.office import Office
from tests.servers import PostgresServer
from tests.stream.fixtures import make_rig, rig  # noqa: F401
from worker.review.database.connection import Database


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/review.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def office(database_url):
    """The page on each kind of database."""
    with closing(Database(database_url)) as database:
        yield Office(database)


@pytest.fixture
def make_office(tmp_path):
    """The page on SQLite, with these tables of settings."""
    with ExitStack() as stack:

        def make(**settings):
            database = Database(f"sqlite:///{tmp_path}/review.db")
            return Office(stack.enter_context(closing(database)), **settings)

        yield make
