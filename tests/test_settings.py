import pytest

from worker.errors import SetupError
from worker.settings import load_settings


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "fraud.toml"
        path.write_text(text)
        return path

    return write


def test_flags_override_the_environment_which_overrides_the_file(config, monkeypatch):
    monkeypatch.setenv("FRAUD_FOREST__TREES", "20")
    monkeypatch.setenv("FRAUD_FOREST__SAMPLE_SIZE", "64")
    file = config('[forest]\ntrees = 10\nsample_size = 32\nwindow = "2d"')
    forest = load_settings(file, {"forest": {"trees": 30}}).forest
    assert (forest.trees, forest.sample_size, forest.window) == (30, 64, 2 * 86400)


def test_a_budget_from_a_flag_replaces_the_files(config):
    settings = load_settings(config("[alerts]\nrate = 0.01"), {"alerts": {"cases_per_day": 50}})
    assert settings.alerts.cases_per_day == 50


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[alerts]\nrat = 0.01", "Unknown setting alerts.rat"),
        ("[alerts]\nrate = 2", "Wrong setting alerts.rate"),
        ("[alerts]\nrate = 0.01\ncases_per_day = 5", "only one of cases_per_day and rate"),
        ('[alerts]\ncase_gap = "soon"', 'a duration such as "90s"'),
        ("[forest]\nreservoir_size = 10", "at least sample_size"),
        ("[alerts", "Can't read the settings file"),
    ],
)
def test_a_wrong_setting_gets_one_line_that_names_it(config, text, complaint):
    with pytest.raises(SetupError, match=complaint) as refusal:
        load_settings(config(text))
    assert "\n" not in str(refusal.value)


def test_a_misspelt_variable_in_the_environment_is_refused(monkeypatch):
    monkeypatch.setenv("FRAUD_KAFKA__BOOTSTRAP", "broker:9092")
    with pytest.raises(SetupError, match=r"Unknown setting kafka\.bootstrap"):
        load_settings()
