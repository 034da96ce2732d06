import pytest

import worker.cli
import worker.demo.simulator


def test_an_unexpected_end_of_file_is_shown_with_its_cause(monkeypatch):
    def fail(*arguments, **named):
        raise EOFError("Ran out of input")

    monkeypatch.setattr(worker.demo.simulator.Simulator, "__init__", fail)
    monkeypatch.setattr("sys.argv", ["fraud-worker", "simulate"])
    with pytest.raises(RuntimeError, match="ended too early") as raised:
        worker.cli.main()
    assert str(raised.value.__cause__) == "Ran out of input"
