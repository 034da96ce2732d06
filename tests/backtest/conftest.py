import pytest

from tests.backtest.history import backtest, traffic


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """The backtest of the usual history, with every default."""
    return backtest(tmp_path_factory.mktemp("plain"), traffic())
