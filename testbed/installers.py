"""Builders for the installers' files, and the real talosctl and kubeadm, kept to one folder."""

import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

from testbed.binaries import VERSION, binary
from testbed.objects import Manifest


def talos(**scheduler: Any) -> Manifest:
    return {"cluster": {"scheduler": scheduler}}


def kubeadm(
    version: str = "v1beta4", cluster: Manifest | None = None, **scheduler: Any
) -> Manifest:
    header = {"apiVersion": f"kubeadm.k8s.io/{version}", "kind": "ClusterConfiguration"}
    return header | {"kubernetesVersion": f"v{VERSION}", "scheduler": scheduler} | (cluster or {})


def named(*pairs: str) -> list[Manifest]:
    """kubeadm's list of names and values, from name=value."""
    return [dict(zip(("name", "value"), each.split("=", 1), strict=True)) for each in pairs]


def apimodel(flags: Manifest | None = None, **properties: Any) -> Manifest:
    own = {} if flags is None else {"kubernetesConfig": {"schedulerConfig": flags}}
    profile = {"orchestratorType": "Kubernetes", **own}
    return {"apiVersion": "vlabs", "properties": {"orchestratorProfile": profile, **properties}}


def write(folder: Path, *contents: object) -> list[Path]:
    """A file for each. Text and bytes are written as they are, and a tuple as documents."""
    paths = []
    for content in contents:
        paths.append(path := folder / f"{len(list(folder.glob('*.yaml')))}.yaml")
        if not isinstance(content, str | bytes):
            documents = content if isinstance(content, tuple) else (content,)
            content = "\n---\n".join(map(json.dumps, documents))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return paths


def _run(folder: Path, name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    places = {"HOME": folder, "TALOSCONFIG": folder / "none", "KUBEADM_INIT_DRYRUN_DIR": folder}
    command, environment = (
        [binary(name), *map(str, arguments)],
        {k: str(v) for k, v in places.items()},
    )
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def talosctl(folder: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    return _run(folder, "talosctl", *arguments)


def machine_config(folder: Path) -> Path:
    path = folder / "controlplane.yml"
    versions = f"--kubernetes-version={VERSION}", "--talos-version=v1.12"
    output = "--output-types=controlplane", f"--output={path}", "--install-disk=/dev/null"
    made = talosctl(folder, "gen", "config", "test", "https://127.0.0.1:6443", *versions, *output)
    made.check_returncode()
    return path


def patched(folder: Path, base: Path, *patches: Path) -> subprocess.CompletedProcess[str]:
    return talosctl(folder, "machineconfig", "patch", base, *(f"-p@{each}" for each in patches))


def kubeadm_file(folder: Path, cluster: Manifest, **init: Any) -> Path:
    own = {
        "apiVersion": cluster["apiVersion"],
        "kind": "InitConfiguration",
        # kubeadm refuses a loopback address. This one is for documentation, and is never dialled:
        # the phase opens no socket.
        "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"},
        "nodeRegistration": {"name": "test", "criSocket": f"unix://{folder}/none"},
    }
    return write(folder, (own | init, cluster | {"certificatesDir": str(folder)}))[0]


def kubeadm_pod(folder: Path, config: Path) -> Manifest | str:
    """The scheduler's pod, or why kubeadm refused."""
    phase = "init", "phase", "control-plane", "scheduler", "--dry-run"
    done = _run(folder, "kubeadm", *phase, f"--config={config}")
    if done.returncode:
        return done.stderr
    pod: Manifest = yaml.safe_load((folder / "kube-scheduler.yaml").read_text())
    return pod
