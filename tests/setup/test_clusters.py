"""The manifests in configs/kubernetes, and the configs in docs/reference/clusters.md."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

import kubernetes_validate
import pytest
import yaml

from stream_nb.consumers.config.loading import make_config
from stream_nb.consumers.http.predict import PredictRoute
from stream_nb.consumers.http.server import http_server

ROOT = Path(__file__).parents[2]
MANIFESTS = ROOT / "configs" / "kubernetes"
PAGE = (ROOT / "docs/reference/clusters.md").read_text()
GUIDE = (ROOT / "docs/guides/production.md").read_text()
VENDORS = {
    section.partition("\n")[0]: re.findall(r"```toml\n(.*?)```", section, re.S)
    for section in PAGE.split("\n## ")
    if "```toml" in section
}
CONFIG = (MANIFESTS / "base" / "config.toml").read_text()
DEPLOYMENT = yaml.safe_load((MANIFESTS / "base" / "deployment.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]["spec"]
(WORKER,) = POD["containers"]
MOUNTS = {mount["name"]: mount for mount in WORKER["volumeMounts"]}
SECRETS = MOUNTS["secrets"]["mountPath"]


def secret_names(config):
    return set(re.findall(rf'"{SECRETS}/(.*?)"', config))


def settings_with_secrets(config, folder):
    for name in secret_names(config):
        (folder / name).write_text("secret\n")
    return tomllib.loads(config.replace(SECRETS, str(folder)))


def validate(resource):
    for version in ("1.30", "1.37"):
        assert kubernetes_validate.validate(resource, version, strict=True) == version


@pytest.mark.parametrize("vendor", ["Confluent Cloud", "Redpanda", "Aiven", "Strimzi"])
def test_each_vendors_config_loads(vendor, tmp_path):
    (section,) = VENDORS[vendor]
    settings = settings_with_secrets(CONFIG, tmp_path) | settings_with_secrets(section, tmp_path)
    assert "SSL" in make_config(settings, vendor).kafka.security_protocol


def test_the_config_loads_and_its_files_are_where_the_pod_mounts_them(tmp_path):
    config = make_config(settings_with_secrets(CONFIG, tmp_path), "config.toml")
    assert config.topics.inputs
    assert config.http.address[1] == WORKER["ports"][0]["containerPort"]
    assert secret_names(CONFIG) == set(re.findall(r"--from-file=(\S+)", GUIDE))
    assert f"{MOUNTS['config']['mountPath']}/config.toml" in WORKER["args"]

    scratch = [volume["name"] for volume in POD["volumes"] if "emptyDir" in volume]
    writable = {PurePosixPath(MOUNTS[name]["mountPath"]) for name in scratch}
    assert writable == {config.labels.directory, PurePosixPath("/tmp")}
    assert f"USER {POD['securityContext']['runAsUser']}\n" in (ROOT / "Dockerfile").read_text()


def test_the_probes_pass_and_the_scalers_metric_exists_on_a_worker(simulate, monkeypatch):
    monkeypatch.setattr("sys.setswitchinterval", lambda seconds: None)  # it would outlast the test
    service = simulate(http={"predict": tomllib.loads(CONFIG)["http"]["predict"]})
    worker = service.start()
    service.wait(1)
    scaler = yaml.safe_load((MANIFESTS / "scale-on-lag" / "scaled-object.yaml").read_text())
    query = scaler["spec"]["triggers"][0]["metadata"]["query"]
    metric, model = re.search(r'(\w+)\{model="(.*)"\}', query).groups()
    assert model == tomllib.loads(CONFIG)["name"]

    route = PredictRoute(worker.config, worker.committed, worker.monitor)
    with http_server("127.0.0.1", 0, worker.monitor, route) as url:

        def get(path):
            with urlopen(url + path, timeout=30) as response:
                return response.read().decode()

        assert f"\n{metric}{{" in get("/metrics")
        # As in an outage.
        worker.monitor.health.ready = False
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert get(WORKER[probe]["httpGet"]["path"]) == "ok\n"


def test_the_deployment_fits_the_schemas_and_a_misspelt_one_does_not():
    validate(DEPLOYMENT)
    misspelt = yaml.safe_load(yaml.dump(DEPLOYMENT).replace("readOnlyRoot", "readonlyRoot"))
    with pytest.raises(kubernetes_validate.ValidationError, match="readonlyRoot"):
        validate(misspelt)


@pytest.mark.kustomize
@pytest.mark.parametrize("components", [False, True])
def test_what_kustomize_builds_fits_the_schemas(components, tmp_path):
    folder = shutil.copytree(MANIFESTS, tmp_path / "kubernetes")
    if components:
        top = folder / "kustomization.yaml"
        top.write_text(top.read_text().replace("# - ", "- "))
    output = subprocess.check_output(["kustomize", "build", folder])
    built = {resource["kind"]: resource for resource in yaml.safe_load_all(output)}

    custom = built.keys() & {"PodMonitor", "ScaledObject"}
    assert len(custom) == 2 * components
    for kind in built.keys() - custom:
        validate(built[kind])

    deployment = built["Deployment"]["spec"]
    assert ("replicas" in deployment) != components
    labels = deployment["template"]["metadata"]["labels"]
    assert built["Service"]["spec"]["selector"] == labels
    for kind in built.keys() & {"PodDisruptionBudget", "PodMonitor"}:
        assert built[kind]["spec"]["selector"]["matchLabels"] == labels
    volume = deployment["template"]["spec"]["volumes"][0]
    assert volume["configMap"]["name"] == built["ConfigMap"]["metadata"]["name"]
    assert built["ConfigMap"]["data"] == {"config.toml": CONFIG}
