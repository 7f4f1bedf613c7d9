"""The real JobSet, LeaderWorkerSet and Trainer controllers, with their webhooks, on loopback.

For each, NAME_BINARY is its controller manager and NAME_CRDS the folder of CRDs in its source.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from testbed.api import Api, eventually
from testbed.certificates import Authority
from testbed.kueue import serve
from testbed.objects import Manifest
from testbed.plane import ControlPlane, free_port, process
from testbed.webhooks import documents, is_ready, registered, write_certificate


class Operator(NamedTuple):
    name: str
    config_group: str
    webhooks: str  # The folder of their manifests, from that of the CRDs.
    pod_label: str = ""  # Its webhooks see only the pods that have this.

    def is_available(self) -> bool:
        return f"{self.name.upper()}_BINARY" in os.environ

    def path(self, what: str) -> Path:
        return Path(os.environ[f"{self.name.upper()}_{what}"])


JOBSET = Operator("jobset", "jobset.x-k8s.io", "../../webhook", "jobset.sigs.k8s.io/jobset-name")
LWS = Operator("lws", "lws.x-k8s.io", "../../webhook", "leaderworkerset.sigs.k8s.io/name")
TRAINER = Operator("trainer", "trainer.kubeflow.org", "../webhook")


@contextmanager
def operator(plane: ControlPlane, which: Operator) -> Iterator[None]:
    """Installs its CRDs and runs it as an administrator. It logs to NAME.log."""
    crds, own = which.path("CRDS"), plane.folder / which.name
    definitions = [each for path in sorted(crds.glob("*_*.yaml")) for each in documents(path)]
    serve(plane.api, definitions)
    eventually(lambda: _are_discovered(plane.api, definitions), "discovery")
    authority = Authority(plane.folder, which.name)
    # Trainer has no setting for this folder, and looks for it under TMPDIR.
    write_certificate(authority, certificates := own / "k8s-webhook-server" / "serving-certs")
    health_port, webhook_port = free_port(), free_port()
    webhook = {"host": "127.0.0.1", "port": webhook_port}
    config = {
        "apiVersion": f"config.{which.config_group}/v1alpha1",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health_port}"},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "webhook": webhook if which is TRAINER else webhook | {"certDir": str(certificates)},
        "certManagement" if which is TRAINER else "internalCertManagement": {"enable": False},
    }
    file, log = own / "config.json", plane.folder / f"{which.name}.log"
    file.write_text(json.dumps(config))
    command = [
        str(which.path("BINARY")),
        f"--config={file}",
        f"--kubeconfig={plane.admin_kubeconfig()}",
        "--zap-log-level=error",
        "--zap-stacktrace-level=panic",
    ]
    configurations = documents(crds / which.webhooks / "manifests.yaml")
    for hook in (hook for each in configurations for hook in each["webhooks"]):
        if hook["rules"][0]["resources"] == ["pods"]:
            labelled = {"key": which.pod_label, "operator": "Exists"}
            hook["objectSelector"] = {"matchExpressions": [labelled]}
    with process(command, log, env=os.environ | {"TMPDIR": str(own)}) as running:
        eventually(lambda: is_ready(running, health_port, log), which.name, 120)
        with registered(plane.api, configurations, webhook_port, authority):
            yield


def _are_discovered(api: Api, definitions: list[Manifest]) -> bool:
    """Discovery lags behind serving, and an operator exits if it misses its kind there."""
    aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
    listed = api.raw("GET", "/apis", Accept=aggregated).decode()
    return all(f'"{each["spec"]["names"]["plural"]}"' in listed for each in definitions)
