import pytest

from worker.errors import SetupError
from worker.settings import load_settings

RULE = "[[alerts.rules]]\nname = 'a'\nwhen = "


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
        ("[alerts]\nrat = 0.01", r"did you mean alerts\.rate\?"),
        ("[input]\nname = 'a'", r"input\.name: did you mean name\?"),
        ("[input]\nid = [3]", r"setting input\.id: "),
        ("[input]\nfeatures = 'a'", "write a list"),
        ("[input]\nfunction = 'decode.py'", "file.py:name"),
        ("[kafka]\ninput_topic = 'a b'", "letters, digits"),
        ("[alerts]\nfrom = 'yesterday'", "write a time like"),
        (RULE + "{ amount = { over = 3 } }", r"setting alerts\.rules\.0\.when\.amount\.over: "),
        ("[alerts", "Can't read the settings file"),
    ],
)
def test_a_wrong_setting_gets_one_line_that_names_it(config, text, complaint):
    with pytest.raises(SetupError, match=complaint) as refusal:
        load_settings(config(text))
    assert "\n" not in str(refusal.value)


def test_a_rule_takes_a_list_of_amounts(config):
    (rule,) = load_settings(config(RULE + "{ amount = [0.99, 1] }")).alerts.rules
    assert rule.when == {"amount": [0.99, 1]}


@pytest.mark.parametrize(
    ("variable", "complaint"),
    [
        ("FRAUD_KAFKA__BOOTSTRAP", r"Unknown setting kafka\.bootstrap"),
        ("FRAUD_KAFKA_BOOTSTRAP_SERVERS", "did you mean FRAUD_KAFKA__BOOTSTRAP_SERVERS"),
        ("FRAUD_ALERT__RATE", "Unknown variable FRAUD_ALERT__RATE"),
    ],
)
def test_a_misspelt_variable_in_the_environment_is_refused(monkeypatch, variable, complaint):
    monkeypatch.setenv(variable, "1")
    with pytest.raises(SetupError, match=complaint):
        load_settings()


def test_other_programs_variables_are_left_alone(monkeypatch):
    for variable in ("FRAUD_API_KEY", "FRAUD_WORKER_PORT", "FRAUD_HTTP_PORT"):
        monkeypatch.setenv(variable, "1")
    monkeypatch.setenv("FRAUD_HTTP__PORT", "2")
    assert load_settings().http.port == 2


@pytest.mark.parametrize("text", ["a:1,b:2", '["a:1", "b:2"]'])
def test_a_list_in_the_environment_is_json_or_has_commas(monkeypatch, text):
    monkeypatch.setenv("FRAUD_REDIS__SENTINELS", text)
    assert load_settings(None).redis.sentinels == ("a:1", "b:2")
