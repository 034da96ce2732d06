from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.servers import free_port
from worker.errors import SetupError
from worker.review.database.connection import Database
from worker.review.database.tables import metadata


def test_the_migrations_make_exactly_the_tables_that_the_code_uses(database_url):
    Database(database_url).close()
    with closing(Database(database_url)) as again, again.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_a_database_from_a_later_release_is_refused(database_url):
    with closing(Database(database_url)) as database, database.writing() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = 'later'")
    with pytest.raises(SetupError, match="later release"):
        Database(database_url)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("review.db", "write .sqlite:///FILE"),
        ("sqlite://", "write .sqlite:///FILE"),
        ("mysql://me:hunter2@127.0.0.1/db", "write .sqlite:///FILE"),
        ("sqlite:///{folder}/absent/review.db", "No such file"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
        ("postgresql://me:hunter2@127.0.0.1:{port}/db", "Connection refused"),
    ],
)
def test_a_wrong_database_gets_one_line_without_its_password(url, complaint, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 50)
    with pytest.raises(SetupError, match=complaint) as refusal:
        Database(url.format(folder=tmp_path, port=free_port()))
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_only_its_owner_can_read_the_file(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/review.db")):
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
