"""The real kube-scheduler and berth both start from what is rendered, and bind a pod."""

import json
from contextlib import contextmanager, suppress

import pytest

from testbed.api import ApiError, eventually
from testbed.binaries import binary
from testbed.installers import apimodel, kubeadm, named, talos, write
from testbed.objects import node, pod, scheduler_config
from testbed.plane import BERTH, process
from tests.helpers import run_cli
from tests.live.probing import Port
from tests.live.watching import wait_bound

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler"
PROFILE = {"profiles": [{"schedulerName": "own"}]}
DOCUMENT = {"apiVersion": "v1alpha1", "kind": "KubeSchedulerConfig", "image": "a:v1.34.3"}
CONFIG = scheduler_config(
    clientConnection={"kubeconfig": "/etc/kubernetes/scheduler.conf"}, **PROFILE
)
# With the name of the scheduler that results.
INSTALLS = {
    "Talos 1.12": ([talos(extraArgs={"v": 2}, config=PROFILE | {"dropped": 1})], "own"),
    "Talos 1.14": (
        [DOCUMENT | {"extraArgs": {"disabled-metrics": ["a", "b"]}, "config": PROFILE}],
        "own",
    ),
    "kubeadm": ([kubeadm("v1beta3", extraArgs={"v": "2"})], "default-scheduler"),
    "kubeadm with a file": ([kubeadm(extraArgs=named("config=/etc/s.yaml")), CONFIG], "own"),
    "acs-engine": ([apimodel({"--kube-api-burst": "200"})], "default-scheduler"),
}


@contextmanager
def binding(plane, command, scheduler_name, log):
    port = Port()
    plane.api.create_all([node("n"), pod("p", schedulerName=scheduler_name)])
    try:
        with process([*map(str, command), *port.flags], log):
            assert wait_bound(plane, "p") == {"p": "n"}
            yield port
    finally:
        print(log.read_text()[-3000:])
        with suppress(ApiError):
            plane.api.raw("DELETE", LEASE)


@pytest.mark.parametrize("program", ["kube-scheduler", "berth"])
@pytest.mark.parametrize(("contents", "name"), INSTALLS.values(), ids=INSTALLS)
def test_from_the_rendered_command_line(program, contents, name, plane, rendered, tmp_path):
    found, kubeconfig = rendered(*contents), plane.kubeconfig()
    found["config"].setdefault("clientConnection", {})["kubeconfig"] = kubeconfig
    (config := tmp_path / "config.json").write_text(json.dumps(found["config"]))
    command = list(BERTH) if program == "berth" else [binary(program)]
    for word in (each for each in found["command"] if each.startswith("--")):
        flag, _, value = word.partition("=")
        here = (
            kubeconfig if flag.endswith("kubeconfig") else config if flag == "--config" else value
        )
        command.append(f"{flag}={here}")

    with binding(plane, command, name, tmp_path / "log") as port:
        assert plane.api.call("GET", LEASE)["spec"]["holderIdentity"]
        for key, probe in found["pod"]["spec"]["containers"][0].items():
            if key.endswith("Probe"):
                eventually(lambda p=probe: port.status(p["httpGet"]["path"]) == 200, key)


def test_run_from_talos_files_with_another_kubeconfig(plane, tmp_path):
    patch = talos(extraArgs={"logging-format": "$(FORMAT)"}, env={"FORMAT": "json"})
    files = write(tmp_path, talos(config=PROFILE), patch)
    command = [*BERTH, "--from", *files, f"--kubeconfig={plane.kubeconfig()}"]

    with binding(plane, command, "own", log := tmp_path / "log"):
        assert all(json.loads(line) for line in log.read_text().splitlines())


def test_run_from_finds_a_mounted_file_on_the_host(plane, tmp_path):
    (tmp_path / "config").write_text(
        json.dumps(CONFIG | {"clientConnection": {"kubeconfig": plane.kubeconfig()}})
    )
    volumes = [
        {"name": "own", "hostPath": str(tmp_path), "mountPath": "/etc/own"},
        {
            "name": "kubeconfig",
            "hostPath": plane.kubeconfig(),
            "mountPath": "/etc/kubernetes/scheduler.conf",
        },
    ]
    (file,) = write(
        tmp_path, kubeadm(extraArgs=named("config=/etc/own/config"), extraVolumes=volumes)
    )

    with binding(plane, [*BERTH, f"--from={file}"], "own", tmp_path / "log") as port:
        assert port.status("/metrics", token="wrong") == 401


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        ({"machine": {"controlPlane": {"scheduler": {"disabled": True}}}}, 0, "nothing is started"),
        (talos(extraArgs={"config": "/c"}), 1, "is not allowed"),
        (apimodel({"--port": "1"}), 1, "unknown flag: --port"),
    ],
)
def test_run_from_starts_nothing(content, code, words, tmp_path):
    result = run_cli("run", "--from", *write(tmp_path, content), "--secure-port=0")

    assert result.exit_code == code and words in result.output
