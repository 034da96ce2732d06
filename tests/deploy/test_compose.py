"""What can be checked of the compose file and the image without a Docker engine."""

import re
from pathlib import Path

import pytest
import typer
import yaml

from worker.cli import app
from worker.review.web.guard import require_login_off_loopback
from worker.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
OURS = [name for name, service in SERVICES.items() if "build" in service]


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports
    assert [port for port in ports if not port.startswith("127.0.0.1:")] == []


@pytest.mark.parametrize("name", OURS)
def test_each_command_line_is_one_that_the_program_takes(name):
    program = typer.main.get_command(app)
    command, *arguments = SERVICES[name]["command"]
    assert program.commands[command].make_context(command, arguments).params


def test_the_worker_is_given_valid_settings_that_name_the_other_services(monkeypatch):
    for key, value in SERVICES["worker"]["environment"].items():
        monkeypatch.setenv(key, value)
    settings = load_settings()
    advertised = SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert settings.kafka.bootstrap_servers in re.findall(r"//([^,]+)", advertised)
    assert settings.redis.url.get_secret_value().startswith("redis://redis:")


def test_every_topic_of_the_default_settings_is_created():
    wanted = {name for key, name in Settings().kafka if key.endswith("_topic")}
    assert set(re.findall(r"--topic (\S+)", SERVICES["topics"]["command"][0])) == wanted


def test_the_broker_is_the_release_that_the_tests_run_on():
    release = SERVICES["kafka"]["image"].partition(":")[2]
    assert f"<version>{release}</version>" in (ROOT / "tests/servers/pom.xml").read_text()


def test_the_image_copies_only_what_the_build_context_has():
    copies = re.findall(
        r"^COPY (?!--from)(.+) \S+$", (ROOT / "deploy/Dockerfile").read_text(), re.M
    )
    copied = {path for paths in copies for path in paths.split()}
    assert copied == set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / path).exists() for path in copied)


def test_docker_compose_accepts_the_file_and_monitoring_is_optional(tool):
    if tool("docker-compose", "version", "--short").startswith("1."):
        pytest.skip("the compose file needs Compose 2 or later")
    plain = set(tool("docker-compose", "config", "--services").split())
    whole = yaml.safe_load(tool("docker-compose", "--profile", "monitoring", "config"))["services"]
    assert whole.keys() - plain == {"prometheus", "grafana"}
    mounts = [mount for service in whole.values() for mount in service.get("volumes", [])]
    assert all(Path(it["source"]).exists() for it in mounts if it["type"] == "bind")


def test_prometheus_can_reach_the_worker():
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    targets = config["scrape_configs"][0]["static_configs"][0]["targets"]
    assert targets == [f"worker:{Settings().http.port}"]
    assert SERVICES["worker"]["environment"]["FRAUD_HTTP__HOST"] == "0.0.0.0"


def test_the_review_page_stays_on_loopback_behind_the_port_that_is_published(monkeypatch):
    page, proxy = SERVICES["review"], SERVICES["review-port"]
    for key, value in page["environment"].items():
        monkeypatch.setenv(key, value)
    review = load_settings().review
    require_login_off_loopback(review)
    config = (ROOT / proxy["volumes"][0].partition(":")[0]).read_text()
    assert page["network_mode"] == "service:review-port"
    assert f"proxy_pass http://{review.host}:{review.port};" in config
    assert f"listen {proxy['ports'][0].rpartition(':')[2]};" in config
    folder = page["volumes"][0].partition(":")[2]
    assert review.database.get_secret_value().startswith(f"sqlite:///{folder}/")
    assert folder in (ROOT / "deploy/Dockerfile").read_text()
