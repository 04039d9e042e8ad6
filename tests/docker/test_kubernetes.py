import pytest
import yaml

from convtune.app.settings import Settings
from tests.docker.checkers import DOCKER, check
from tests.docker.replay import instructions

MANIFESTS = DOCKER / "kubernetes"
OLDEST_KUBERNETES = {
    "sidecar.yaml": "1.34",
    "sidecar-device-plugin.yaml": "1.29",
    "daemonset.yaml": "1.29",
}
NAMES = sorted(path.name for path in MANIFESTS.iterdir())


def documents(name):
    return {each["kind"]: each for each in yaml.safe_load_all((MANIFESTS / name).read_text())}


def pod_and_containers(name):
    (pod,) = (d["spec"]["template"] for d in documents(name).values() if "template" in d["spec"])
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    return pod, {container["name"]: container for container in containers}


def variables(container):
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def validate(path, version):
    return check("kubernetes-validate", "--strict", "--kubernetes-version", version, path)


@pytest.mark.parametrize("name", NAMES)
def test_it_fits_the_schema_of_the_oldest_kubernetes_that_it_claims(name):
    result = validate(MANIFESTS / name, OLDEST_KUBERNETES[name])
    # A kind without a schema only warns, so each document must be seen to pass.
    assert (result.returncode, result.stdout.count("passed")) == (0, len(documents(name)))


def test_the_validator_refuses_a_misspelt_field(tmp_path):
    broken = tmp_path / "broken.yaml"
    broken.write_text((MANIFESTS / "sidecar.yaml").read_text().replace("claims:", "claim:"))
    assert validate(broken, "1.34").returncode != 0


@pytest.mark.parametrize("name", NAMES)
def test_convtune_takes_no_gpu_can_write_its_state_and_gets_real_settings(name):
    _, containers = pod_and_containers(name)
    tuner = containers["convtune"]
    assert "nvidia.com/gpu" not in tuner["resources"]["limits"]
    assert dict(instructions())["VOLUME"] in [mount["mountPath"] for mount in tuner["volumeMounts"]]
    ours = {name for each in containers.values() for name in variables(each) if "CONVTUNE" in name}
    assert ours <= {f"CONVTUNE_{field.upper()}" for field in Settings.model_fields}


@pytest.mark.parametrize("name", ["sidecar.yaml", "sidecar-device-plugin.yaml"])
def test_the_trainer_finds_the_sidecar_and_never_waits_for_it(name):
    _, containers = pod_and_containers(name)
    sidecar = containers["convtune"]
    _, _, host, _, port = sidecar["args"]
    assert variables(containers["trainer"])["CONVTUNE_URL"] == f"http://{host}:{port}"
    assert containers["trainer"]["command"][:3] == ["convtune", "run", "--"]
    assert sidecar["restartPolicy"] == "Always"
    assert not {"startupProbe", "readinessProbe"} & sidecar.keys()


def test_both_containers_name_the_pods_one_claim():
    pod, containers = pod_and_containers("sidecar.yaml")
    (claim,) = pod["spec"]["resourceClaims"]
    template = documents("sidecar.yaml")["ResourceClaimTemplate"]
    assert claim["resourceClaimTemplateName"] == template["metadata"]["name"]
    claims = [container["resources"]["claims"] for container in containers.values()]
    assert claims == [[{"name": claim["name"]}]] * 2


@pytest.mark.parametrize("name", ["sidecar-device-plugin.yaml", "daemonset.yaml"])
def test_without_a_claim_the_runtime_supplies_the_gpus(name):
    pod, containers = pod_and_containers(name)
    assert pod["spec"]["runtimeClassName"] == "nvidia"
    assert variables(containers["convtune"])["NVIDIA_VISIBLE_DEVICES"] == "all"


def test_the_service_leads_to_this_nodes_pod_on_the_images_port():
    pod, containers = pod_and_containers("daemonset.yaml")
    service = documents("daemonset.yaml")["Service"]["spec"]
    (port,) = containers["convtune"]["ports"]
    assert service["selector"] == pod["metadata"]["labels"]
    assert service["internalTrafficPolicy"] == "Local"
    assert service["ports"][0]["targetPort"] == port["name"]
    assert str(port["containerPort"]) == dict(instructions())["EXPOSE"]
    assert "CONVTUNE_TOKEN" in variables(containers["convtune"])
