from typer.testing import CliRunner

from worker.cli import app


def test_a_misdated_part_after_a_plausible_start_stops_a_backtest(tmp_path):
    rows = ["1773057600,1.50"] * 40_000 + ["250613183000,1.50"] * 10_000
    (path := tmp_path / "a.csv").write_text("\n".join(["time,amount", *rows]))
    result = CliRunner().invoke(app, ["backtest", str(path), "--out", str(tmp_path / "out")])
    assert "a.csv: 20% of the times" in str(result.exception)
    assert not list(tmp_path.glob("out/*"))
