"""The alert rules and the dashboard, against a real Prometheus that scrapes a real worker."""

import json
import re
from pathlib import Path

import yaml

from tests.servers import free_port
from tests.servers.prometheus import PrometheusServer
from tests.stream.rig import until
from tests.stream.traffic import changed, traffic
from worker.settings.rules import Rule
from worker.store.rules import RuleStore
from worker.stream.monitoring.metrics import METRICS, PREFIX

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy/prometheus"
RULES = yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def test_every_rule_has_a_unit_test_that_passes(tool):
    tests = FOLDER / "rules_test.yml"
    assert "SUCCESS" in tool("promtool", "test", "rules", tests)
    tested = set(re.findall(r"^ +- alertname: (\w+)", tests.read_text(), re.M))
    assert tested == {rule["alert"] for rule in RULES}


def test_every_rule_points_to_a_heading_of_the_runbook():
    headings = re.findall(r"^## (.+)", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert {rule["annotations"]["runbook"] for rule in RULES} <= set(headings)


def test_the_manual_lists_exactly_the_metrics():
    listed = re.findall(r"^\| `(fraud_\w+)`", (ROOT / "docs/operations.md").read_text(), re.M)
    assert sorted(listed) == sorted(PREFIX + metric.name for metric in METRICS)


def test_prometheus_has_every_metric_that_a_rule_or_a_panel_names(make_rig, kafka, tool):
    tool("promtool", "check", "config", FOLDER / "prometheus.yml")
    port, records = free_port(), traffic(12_000)
    rig = make_rig(1, {"http.port": port})
    RuleStore(rig.redis, rig.settings).apply([Rule(name="huge", when={"id": "huge"})])
    kafka.create_topic(rig.feedback_topic)
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text()) | {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(FOLDER / "rules.yml")],
    }
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
    with PrometheusServer(config) as prometheus:
        rig.send([*records, (b"a", b"not json"), changed(records[-1], id="huge", amount=9e6)])
        rig.start()
        rig.drain()
        rig.send([(b"huge", b'{"id": "huge", "fraud": true}')], rig.feedback_topic)
        until(lambda: prometheus.values("fraud_precision") == [1], "a scrape of the verdict")
        assert prometheus.values("sum(fraud_events_total)") == [12_002]
        until(lambda: prometheus.values('fraud_rule_precision{rule="huge"}') == [1], "the rule's")
        assert prometheus.values('fraud_rule_hits_total{rule="huge", action="flag"}') == [1]
        expressions = " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])
        named = set(re.findall(r"\b(?:fraud|process)_\w+", expressions))
        if not Path("/proc").is_dir():
            named.remove("process_resident_memory_bytes")
        # A partition's gauges are measured once a second, and so may come a scrape later.
        until(lambda: named <= set(prometheus.ask("label/__name__/values")), f"all of {named}", 30)
        for query in (it for it in QUERIES if "process_" not in it or Path("/proc").is_dir()):
            filled = query.replace("$deployment", rig.name).replace("$__rate_interval", "1m")
            until(lambda: prometheus.values(filled), f"data in {query}", 30)  # noqa: B023
        broken = 'ALERTS{alertname="FraudFeedBroken"}'
        assert not prometheus.values(broken)
        time = json.loads(records[-1][1])["time"]
        rig.send(
            changed(it, id=f"again {n}", time=time, category=None)
            for n, it in enumerate(records[-2000:])
        )
        firing = broken.replace("}", ', field="category", alertstate="firing"}')
        until(lambda: prometheus.values(firing), "the rule to fire for the field that went null")
        assert len(prometheus.values(broken)) == 1
        assert prometheus.values('fraud_field_presence{field="category"}')[0] < 0.5
        (group,) = prometheus.ask("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
