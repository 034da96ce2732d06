import json
import socket
import time
from datetime import datetime
from urllib.error import HTTPError

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.servers import KafkaServer, RedisServer, free_port
from tests.servers.prometheus import open_url
from tests.stream.rig import until
from tests.stream.traffic import changed, traffic, trained_model
from worker.errors import SetupError
from worker.settings import Settings
from worker.settings.servers import HttpSettings
from worker.stream.monitoring.http import serving
from worker.stream.monitoring.status import Status


def get(port, path):
    try:
        answer = open_url(f"http://127.0.0.1:{port}{path}", timeout=30)
    except HTTPError as error:
        answer = error
    with answer:
        return answer.status, answer.read().decode()


def scrape(port):
    """Each sample's value, by its name and the values of its own labels."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {
        " ".join([name, *(it for key, it in sorted(labels.items()) if key != "deployment")]): value
        for family in families
        for name, labels, value, *_ in family.samples
    }


def any_port(**http):
    return Settings(http={"port": 0} | http)


def test_health_fails_when_the_loop_is_stuck_but_not_while_kernels_compile():
    status = Status(last_loop_at=time.monotonic() - 200)
    with serving(any_port(), status) as port:
        assert get(port, "/healthz") == (200, "ok\n")
        status.started = True
        code, text = get(port, "/healthz?verbose")
        assert (code, "stuck" in text) == (503, True)
        assert get(port, "/other") == (404, "/metrics /healthz /readyz\n")


def test_a_quiet_worker_is_healthy_and_ready_until_a_server_goes(make_rig, monkeypatch):
    monkeypatch.setattr("worker.stream.assignment._IDENTIFY_EVERY_S", 0.2)
    monkeypatch.setattr("worker.stream.input_topic._TIMEOUT_S", 1.0)
    with KafkaServer() as kafka, RedisServer() as redis:
        worker = make_rig(kafka=kafka, redis=redis).thread()
        with serving(any_port(stuck_after=2), worker.status) as port:
            until(lambda: get(port, "/readyz")[0] == 200)
            quiet_until = time.monotonic() + 2.5
            until(lambda: time.monotonic() > quiet_until and get(port, "/healthz")[0] == 200)
            redis.kill()
            until(lambda: get(port, "/readyz") == (503, "Redis doesn't answer.\n"))
            redis.start()
            until(lambda: get(port, "/readyz")[0] == 200)
            kafka.freeze()
            until(lambda: "Kafka doesn't answer." in get(port, "/readyz")[1])
            assert scrape(port)["fraud_server_up kafka"] == 0
            kafka.thaw()
            until(lambda: get(port, "/readyz")[0] == 200)
        worker.stop()


def test_a_worker_that_has_not_restored_is_not_ready():
    with serving(any_port(), Status()) as port:
        code, text = get(port, "/readyz")
        assert (code, "restored" in text) == (503, True)
        assert scrape(port)["fraud_ready"] == 0


def test_the_port_is_on_loopback_by_default():
    assert Settings().http.host == "127.0.0.1"


def test_a_second_worker_moves_off_the_default_port_but_not_off_a_chosen_one(logs):
    with serving(any_port(), Status()) as taken:
        default = HttpSettings.model_construct(_fields_set=set(), port=taken)
        with serving(Settings(http=default), Status()) as other:
            assert get(other, "/healthz")[0] == 200
        assert [(it["port"], it["instead"]) for it in logs("http_port_in_use")] == [(taken, other)]
        with pytest.raises(SetupError, match=r"in use.*http\.port"):
            serving(any_port(port=taken), Status()).__enter__()


def test_a_silent_or_garbled_client_holds_up_nobody(capfd):
    with serving(any_port(), Status()) as port, socket.create_connection(("127.0.0.1", port)):
        with socket.create_connection(("127.0.0.1", port)) as garbled:
            garbled.sendall(b"\x16\x03\x01 not http\r\n\r\n")
            assert b"400" in garbled.recv(4096)
        assert get(port, "/healthz")[0] == 200
    assert capfd.readouterr().err == ""


def test_the_metrics_agree_with_the_topics(make_rig):
    port = free_port()
    rig = make_rig(2, {"http.port": port, "redis.snapshot_every": "1h"})
    rig.pin(trained_model())
    records = traffic(6000)
    rig.send([*records, records[-1], (b"a", b"not json"), (b"a", None)])
    late = changed(records[-1], id="late", amount=9e6)
    rig.send([late], timestamp=int(time.time() - 3600) * 1000)
    worker = rig.start()
    rig.drain()
    until(lambda: scrape(port)["fraud_records_total"] == 6004)
    seen = until(lambda: (it := scrape(port)).get("fraud_snapshot_age_seconds 0") and it)
    alerts = rig.alerts()
    expected = {
        "fraud_events_total scored": 6001,
        "fraud_events_total repeated": 1,
        "fraud_unscored_events_total not_json rejected": 1,
        "fraud_unscored_events_total tombstone skipped": 1,
        "fraud_alerts_total": len(alerts),
        "fraud_cases_total": len({alert["case_id"] for alert in alerts}),
        "fraud_alert_delay_seconds_count": len(alerts),
        "fraud_alert_delay_seconds_bucket 600.0": len(alerts) - 1,
        f"fraud_model_info {trained_model().name}": 1,
        "fraud_model_pinned": 1,
        "fraud_ready": 1,
    }
    assert {name: seen.get(name) for name in expected} == expected
    assert seen["fraud_alert_delay_seconds_sum"] > 3600
    assert seen["fraud_refits_held_back_total pinned"] > 0
    assert 0 < seen["fraud_model_age_seconds"] < 600
    assert seen["fraud_stage_seconds_total detect"] > 0
    clocks = [f"fraud_clock_timestamp_seconds {n}" for n in (0, 1)]
    last_s = datetime.fromisoformat(json.loads(records[-1][1])["time"]).timestamp()
    until(lambda: all(0 <= last_s - scrape(port).get(it, 0) < 86_400 for it in clocks))
    rig.send([changed(records[0], id="old")])
    until(lambda: sum(scrape(port)[f"fraud_late_events {n}"] for n in (0, 1)) == 1)
    until(lambda: [scrape(port).get(f"fraud_lag_records {n}") for n in (0, 1)] == [0, 0])
    assert worker.await_event("worker_starting")[0]["http_port"] == port
    worker.stop()
