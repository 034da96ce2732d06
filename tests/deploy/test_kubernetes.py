"""What can be checked of the manifests without a cluster."""

import os
import re
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from worker.review.web.guard import require_login_off_loopback
from worker.settings import load_settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def build(tool):
    return lambda folder: {
        it["kind"]: it for it in yaml.safe_load_all(tool("kustomize", "build", folder))
    }


def settings_of(built, folder, monkeypatch):
    container = built["Deployment"]["spec"]["template"]["spec"]["containers"][0]
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    config = folder / "mounted.toml"
    config.write_text(built["ConfigMap"]["data"][Path(os.environ["FRAUD_CONFIG"]).name])
    return load_settings(config)


def test_the_pod_is_locked_down_and_has_its_budget(build):
    built = build("deploy/kubernetes/base")
    template = built["Deployment"]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    user = template["spec"]["securityContext"]["runAsUser"]
    assert f"USER {user}:" in (ROOT / "deploy/Dockerfile").read_text()
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["image"] == f"fraud-worker:{version('fraud-worker')}"
    writable = [it["mountPath"] for it in container["volumeMounts"] if not it.get("readOnly")]
    assert {"name": "NUMBA_CACHE_DIR", "value": writable[0]} in container["env"]
    budgeted = built["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
    assert budgeted == template["metadata"]["labels"]


def test_the_probes_and_the_scaler_match_the_settings(build, tmp_path, monkeypatch):
    built = build("deploy/kubernetes/autoscaled")
    settings = settings_of(built, tmp_path, monkeypatch)
    (container,) = built["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["ports"] == [{"name": "http", "containerPort": settings.http.port}]
    assert settings.http.host == "0.0.0.0"
    probes = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("liveness", "readiness")]
    assert probes == ["/healthz", "/readyz"]
    assert "replicas" not in built["Deployment"]["spec"]
    trigger = built["ScaledObject"]["spec"]["triggers"][0]["metadata"]
    service, _, port = re.fullmatch(
        r"([\w-]+)\.([\w-]+)\.svc\.cluster\.local:(\d+)", trigger["bootstrapServers"]
    ).groups()
    watched = f"{service}:{port}", trigger["topic"], trigger["consumerGroup"]
    assert watched == (settings.kafka.bootstrap_servers, settings.kafka.input_topic, settings.name)


def test_the_documented_overlay_builds(build, tmp_path, monkeypatch):
    overlay = re.search(r"```yaml\n(.+?)```", (ROOT / "docs/operations.md").read_text(), re.S)[1]
    ours = os.path.relpath(ROOT / "deploy", tmp_path.resolve())
    overlay = overlay.replace("../deploy", ours) + "nameSuffix: -shadow\n"
    (tmp_path / "kustomization.yaml").write_text(overlay)
    (tmp_path / "fraud.toml").write_text('name = "mine"')
    built = build(tmp_path)
    assert settings_of(built, tmp_path, monkeypatch).name == "mine"
    assert built["ScaledObject"]["spec"]["scaleTargetRef"]["name"] == "fraud-worker-shadow"


def test_the_review_page_is_reached_only_through_its_proxy(tool, tmp_path, monkeypatch):
    documents = yaml.safe_load_all(tool("kustomize", "build", "deploy/kubernetes/review"))
    built = {it["kind"]: it for it in documents if it["metadata"]["name"] != "fraud-worker"}
    template = built["Deployment"]["spec"]["template"]
    page, proxy = template["spec"]["containers"]
    review = settings_of(built, tmp_path, monkeypatch).review
    require_login_off_loopback(review)
    assert f"--upstream=http://{review.trusted_proxies[0]}:{review.port}/" in proxy["args"]
    assert [it["targetPort"] for it in built["Service"]["spec"]["ports"]] == ["proxy"]
    assert built["Service"]["spec"]["selector"] == template["metadata"]["labels"]
    assert (
        template["spec"]["volumes"][0]["configMap"]["name"]
        == built["ConfigMap"]["metadata"]["name"]
    )
    (folder,) = (it["mountPath"] for it in page["volumeMounts"] if it["name"] == "database")
    assert review.database.get_secret_value().startswith(f"sqlite:///{folder}/")
    assert page["image"] == f"fraud-worker:{version('fraud-worker')}"
