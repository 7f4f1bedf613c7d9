"""berth beside the real kubeadm."""

import pytest
import yaml

from testbed.installers import kubeadm, kubeadm_file, kubeadm_pod, named, write
from tests.helpers import run_cli

VOLUME = {"name": "z", "hostPath": "/opt/z", "mountPath": "/etc/z"}
FROM_FIELD = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
PODS = {
    "defaults": (kubeadm(), {}),
    "repeated, empty and dashed": (
        kubeadm(extraArgs=named("v=9", "v=10", "master=", "--x=1", "v-a=1")),
        {},
    ),
    "every address": (kubeadm(extraArgs=named("bind-address=0.0.0.0", "secure-port=1")), {}),
    "one address": (kubeadm(extraArgs=named("bind-address=::1", "kubeconfig=/k")), {}),
    "volumes": (
        kubeadm(
            extraVolumes=[
                VOLUME,
                VOLUME | {"name": "a", "readOnly": True, "pathType": "File"},
                VOLUME | {"name": "kubeconfig"},
            ]
        ),
        {},
    ),
    "variables": (kubeadm(extraEnvs=[*named("B=1", "B=$x", "C="), FROM_FIELD]), {}),
    "image": (
        kubeadm(cluster={"imageRepository": "a.test/b", "kubernetesVersion": "1.34.1+x"}),
        {},
    ),
    "a timeout": (kubeadm(), {"timeouts": {"controlPlaneComponentHealthCheck": "1m31s"}}),
    "v1beta3": (kubeadm("v1beta3", extraArgs={"v": "3"}, extraVolumes=[VOLUME], extraEnvs=[]), {}),
    "its timeout": (kubeadm("v1beta3", {"apiServer": {"timeoutForControlPlane": "3s"}}), {}),
}
REFUSALS = {
    "a map in v1beta4": (kubeadm(extraArgs={"v": "2"}), "cannot unmarshal"),
    "a list in v1beta3": (kubeadm("v1beta3", extraArgs=named("v=2")), "cannot unmarshal"),
    "a bare number": (kubeadm(extraArgs=[{"name": "v", "value": 2}]), "cannot unmarshal"),
    "no name": (kubeadm(extraArgs=[{"value": "2"}]), "argument has no name"),
}


@pytest.mark.parametrize(("cluster", "init"), PODS.values(), ids=PODS)
def test_the_pod_is_kubeadms(cluster, init, tmp_path):
    file = kubeadm_file(tmp_path, cluster, **init)

    ours = run_cli("config", "render", file, "-o", "pod").stdout

    assert yaml.safe_load(ours) == kubeadm_pod(tmp_path, file)


@pytest.mark.parametrize(("cluster", "words"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(cluster, words, tmp_path):
    file = kubeadm_file(tmp_path, cluster)

    ours = run_cli("config", "render", file)

    assert words in kubeadm_pod(tmp_path, file)
    assert ours.exit_code == 2 and words in ours.stderr and "scheduler.extraArgs" in ours.stderr


def test_the_replacing_pod_keeps_the_settings_and_serves_as_a_kubeadm_patch(tmp_path):
    (patches := tmp_path / "patches").mkdir()
    cluster = kubeadm(extraArgs=named("v=3"), extraVolumes=[VOLUME])
    file = kubeadm_file(tmp_path, cluster, patches={"directory": str(patches)})
    printed = run_cli("manifests", "--replace=kubeadm", "--image=berth:1", f"--from={file}").stdout
    (patches / "kube-scheduler.yaml").write_text(printed)

    pod = kubeadm_pod(tmp_path, file)

    assert pod == yaml.safe_load(printed) | {"status": {}}
    (container,) = pod["spec"]["containers"]
    assert container["image"] == "berth:1" and "--v=3" in container["command"]
    assert container["securityContext"]["runAsUser"] == 0


def test_the_clusters_config_map_is_read(tmp_path):
    data = {"ClusterConfiguration": yaml.safe_dump(kubeadm(extraArgs=named("v=7")))}
    files = write(tmp_path, {"apiVersion": "v1", "kind": "ConfigMap", "data": data})

    assert "--v=7" in run_cli("config", "render", *files, "-o", "flags").stdout.split()
