import pytest
import yaml

from testbed.garden import gardener_config
from testbed.installers import apimodel, kubeadm, named, talos
from testbed.objects import scheduler_config

PROFILE = talos(config={"profiles": [{"schedulerName": "default-scheduler"}]})
VOLUME = talos(extraVolumes=[{"hostPath": "/a", "mountPath": "/a"}])
DOCUMENT = {"apiVersion": "v1alpha1", "kind": "KubeSchedulerConfig"}
MOUNTED = kubeadm(
    extraArgs=named("config=/etc/s/config.yaml"),
    extraVolumes=[{"name": "s", "hostPath": "/opt/s", "mountPath": "/etc/s"}],
)
CONNECTED = scheduler_config(clientConnection={"kubeconfig": "/etc/kubernetes/scheduler.conf"})
POD_IP = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
UNUSED = {"kubernetesConfig": {"schedulerConfig": {"--v": "4"}}}


def argument(name, value):
    return [talos(extraArgs={name: value})]


FINDINGS = {
    'extra arg "kubeconfig" is not allowed': argument("kubeconfig", "/k"),
    "unknown flag: --scheduler-name": argument("scheduler-name", "x"),
    "unknown flag: --controllers": argument("controllers", "pods"),
    "bad flag syntax: ----v=2": argument("--v", "2"),
    'invalid argument "" for "--v"': argument("v", ""),
    "unrecognized feature gate: Nope": argument("feature-gates", "Nope=true"),
    "set clientConnection.qps": argument("kube-api-qps", "9"),
    "the probes stay on port 10259": argument("secure-port", "1"),
    "the probes go to localhost": argument("bind-address", "10.0.0.1"),
    "leaves out /readyz": argument("authorization-always-allow-paths", "/live*"),
    "open /ca: no such file": argument("client-ca-file", "/ca"),
    "exit at once": argument("write-config-to", "/tmp/x"),
    "profiles[1].schedulerName: Duplicate value: {}": [PROFILE, PROFILE],
    '"Dynamic" does not exist in registry.k8s.io': [
        talos(config={"profiles": [{"plugins": {"score": {"enabled": [{"name": "Dynamic"}]}}}]})
    ],
    'mapping key "a" already defined': [
        '{"cluster": {"scheduler": {"env": {"a": "1", "a": "2"}}}}'
    ],
    "0 does not overwrite": [talos(config={"parallelism": each}) for each in (4, 0)],
    "merge type mismatch": [talos(config={"parallelism": each}) for each in (4, "4")],
    "Talos drops it": [talos(config={"profiles": [{"plugins": {"scores": {}}}]})],
    'unknown field "x"': [talos(config={"x": 1}), "--talos-version=1.13.3"],
    "error unmarshaling scheduler configuration": [talos(config={"parallelism": "4"})],
    "--leader-elect=true outranks it": [talos(config={"leaderElection": {"leaderElect": False}})],
    "is overwritten with": [talos(config={"clientConnection": {"kubeconfig": "/k"}})],
    "takes it as unset": [talos(resources={"requests": {"cpu": 0.5}})],
    'unsupported pod resource "gpu"': [talos(resources={"limits": {"gpu": 1}})],
    "is not a quantity": [talos(resources={"limits": {"memory": "1GB"}})],
    "invalid image reference": [talos(image="berth:latest")],
    "is too old to be used with Talos": [talos(image="a:v1.29.9")],
    "is too new to be used with Talos": [talos(image="a:v1.36.0-berth.1@sha256:0")],
    "not a lowercase RFC 1123 label": [talos(extraVolumes=[{"hostPath": "/A", "mountPath": "/A"}])],
    "scheduler image cannot be empty": [DOCUMENT],
    "already set in v1alpha1 config (.cluster.scheduler)": [
        talos(),
        DOCUMENT | {"image": "a:v1.34.3"},
    ],
    '"KubeSchedulerConfiguration" "v1alpha1": not registered': [
        DOCUMENT | {"kind": "KubeSchedulerConfiguration"}
    ],
    "less than or equal to memory limit of 32Mi": [talos(resources={"limits": {"memory": "32Mi"}})],
    'invalid argument "$(V)"': [talos(extraArgs={"v": "$$(V)"}, env={"V": "3"})],
    "is $(POD_IP), but the probes go to localhost": argument("bind-address", "$(POD_IP)"),
    "the probes go to $(IP)": [kubeadm(extraArgs=named("bind-address=$(IP)"), extraEnvs=[POD_IP])],
    'Unsupported value: "Dir"': [
        kubeadm(extraVolumes=[{"name": "a", "hostPath": "/", "mountPath": "/a", "pathType": "Dir"}])
    ],
    "it belongs in a ClusterConfiguration": [kubeadm() | {"kind": "InitConfiguration"}],
    'key "scheduler" already set': [yaml.safe_dump(kubeadm()) + "scheduler: {}"],
    "is set twice": [MOUNTED, yaml.safe_dump(CONNECTED) + "parallelism: 1\nparallelism: 2"],
    "only a control plane machine": [{"machine": {"type": "worker"}}],
    "open /etc/s.yaml: no such file": [kubeadm(extraArgs=named("config=/etc/s.yaml"))],
    "no configuration has been provided": [MOUNTED, scheduler_config()],
    "does not hand it to the scheduler": [kubeadm(), CONNECTED],
    "stay on port 10259": [kubeadm(extraArgs=named("secure-port=0"))],
    '"9" wins over "10"': [kubeadm(extraArgs=named("v=9", "v=10"))],
    'unknown field "scheduler.image"': [kubeadm(image="berth")],
    "enforces --leader-elect=true": [apimodel({"--leader-elect": "false"})],
    "does not take any arguments": [apimodel({"v": "4"})],
    "does not escape '|'": [apimodel({"--leader-elect-resource-name": "a|b"})],
    "is accepted and never used": [apimodel(masterProfile=UNUSED)],
    "parallelism\n  should be an integer value greater than zero": [
        scheduler_config(parallelism=0)
    ],
    'unsupported value "Nearest"': [gardener_config("Nearest")],
}
CLEAN = {
    "Talos": [
        PROFILE,
        VOLUME,
        talos(extraArgs={"client-ca-file": "/a/ca", "bind-address": "0.0.0.0"}),
    ],
    "berth's flags for its image": [
        talos(image="berth:v1.34.3", extraArgs={"controllers": "pods"})
    ],
    "a variable in a flag": [talos(extraArgs={"v": "$(V)"}, env={"V": "3"})],
    "a variable of the node": [kubeadm(extraArgs=named("v=$(IP)"), extraEnvs=[POD_IP])],
    "a tag with no patch number": [talos(image="a:v1.34")],
    "a patch of other things": [talos(), {"version": "v1alpha1", "debug": True}],
    "a JSON patch alone": [
        [{"op": "replace", "path": "/cluster/scheduler/image", "value": "a:v1.34.1"}]
    ],
    "kubeadm": [MOUNTED, CONNECTED],
    "acs-engine": [apimodel({"--leader-elect": "true", "--secure-port": "1"})],
    "JSON with tabs and escapes": [
        '{\n\t"cluster":{"scheduler":{"env":{"a":"\\/"}}}}',
        talos(env={"a": "\U0001f600"}),
    ],
    "a configuration alone": [scheduler_config()],
}


@pytest.mark.parametrize(("words", "contents"), FINDINGS.items(), ids=range(len(FINDINGS)))
def test_each_fault_is_one_finding(words, contents, config):
    result = config("check", *contents)

    assert result.exit_code == 1 and words in result.stdout
    assert result.stdout.endswith("\n1 finding\n")


@pytest.mark.parametrize("contents", CLEAN.values(), ids=CLEAN)
def test_what_works_has_no_findings(contents, config):
    result = config("check", *contents)

    assert (result.exit_code, result.output) == (0, "no findings\n")


def test_a_refusal_hides_no_other_finding_and_stops_render(config):
    contents = VOLUME, VOLUME, talos(extraArgs={"config": "/c", "port": "0"})

    found = config("check", *contents).stdout

    assert all(each in found for each in ("not allowed", "unknown flag", "must be unique"))
    assert config("render", *contents).exit_code == 2
