"""The real Kueue on a test control plane. KUEUE_BINARY and KUEUE_CRDS say where it is."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from testbed.api import Api, ApiError, eventually
from testbed.certificates import Authority
from testbed.objects import Manifest, manifest
from testbed.plane import ControlPlane, Process, free_port, process
from testbed.queues import CRDS, GROUP, kueue_config
from testbed.webhooks import documents, is_ready, registered, write_certificate

BINARY_VARIABLE = "KUEUE_BINARY"
NAMESPACE = "kueue-system"


def is_available() -> bool:
    return BINARY_VARIABLE in os.environ


def _crd_folder() -> Path:
    """config/components/crd/bases in Kueue's source."""
    if "KUEUE_CRDS" not in os.environ:
        raise RuntimeError(f"{BINARY_VARIABLE} needs KUEUE_CRDS, the folder of that Kueue's CRDs")
    return Path(os.environ["KUEUE_CRDS"])


def schemaless_crd(api_version: str, kind: str, scope: str = "Namespaced") -> Manifest:
    """Serves an operator's kind, with no defaults and no validation."""
    group, version = api_version.split("/")
    plural = f"{kind.lower()}{'es' if kind.endswith('s') else 's'}"
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [served | {"schema": schema}],
    }
    name = f"{plural}.{group}"
    meta = {"annotations": {"api-approved.kubernetes.io": "unapproved"}}  # For *.k8s.io.
    kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
    return manifest(*kind, name, metadata=meta if group.endswith(".k8s.io") else {}, spec=spec)


def serve(api: Api, definitions: Iterable[Manifest]) -> None:
    """Installs the CRDs that are missing, and waits until all are served."""
    paths = []
    for each in definitions:
        _ensure(api, CRDS, each)
        spec = each["spec"]
        version = next(v["name"] for v in spec["versions"] if v["storage"])
        paths.append(f"/apis/{spec['group']}/{version}/{spec['names']['plural']}")

    def are_served() -> bool:
        with suppress(ApiError):
            return all(api.raw("GET", path) for path in paths)
        return False

    eventually(are_served, "the CRDs", 120)


def _ensure(api: Api, path: str, obj: Manifest) -> None:
    try:
        api.raw("POST", path, obj)
    except ApiError as error:
        if error.status != 409:
            raise


def install_kueue(plane: ControlPlane, checks_templates: bool = True) -> None:
    """Kueue's CRDs, in their stored version alone, so that they work while Kueue is stopped.

    Without `checks_templates`, a Workload's pod templates have no schema, which saves time.
    """
    api, unused = plane.api, {"url": f"https://127.0.0.1:{plane.port}/convert"}
    definitions = [
        each for path in sorted(_crd_folder().glob("*.yaml")) for each in documents(path)
    ]
    for each in definitions:
        spec = each["spec"]
        spec["versions"] = [version for version in spec["versions"] if version["storage"]]
        # Kueue does not start until it has put its CA here. With one version, it is never called.
        hook = {"conversionReviewVersions": ["v1"], "clientConfig": unused}
        spec["conversion"] = {"strategy": "Webhook", "webhook": hook}
        if spec["names"]["kind"] == "Workload" and not checks_templates:
            fields = spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
            fields["properties"]["podSets"]["items"]["properties"]["template"] = {
                "type": "object",
                "x-kubernetes-preserve-unknown-fields": True,
                "x-kubernetes-map-type": "atomic",
            }
    serve(api, definitions)
    _ensure(api, "/api/v1/namespaces", manifest("v1", "Namespace", NAMESPACE))
    secret = manifest("v1", "Secret", "kueue-webhook-server-cert", NAMESPACE)
    _ensure(api, f"/api/v1/namespaces/{NAMESPACE}/secrets", secret)


@contextmanager
def kueue(
    plane: ControlPlane,
    config: Manifest | None = None,
    webhooks: bool = False,
    kubeconfig: str | None = None,
) -> Iterator[Process]:
    """Runs Kueue, after `install_kueue`, by default as an administrator. It logs to kueue.log.

    `config` is a Configuration, with any `featureGates`. Its addresses are replaced by loopback
    ones. Unless it says otherwise, Kueue's client has no rate limit.
    """
    authority = Authority(plane.folder, "kueue")
    write_certificate(authority, certificates := plane.folder / "kueue-certs")
    health_port, webhook_port = free_port(), free_port()
    written = kueue_config(clientConnection={"qps": -1}) | (config or {})
    written |= {
        "namespace": NAMESPACE,
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health_port}"},
        "pprofBindAddress": "",
        "metrics": written.get("metrics", {}) | {"bindAddress": f"127.0.0.1:{free_port()}"},
        "webhook": {"host": "127.0.0.1", "port": webhook_port, "certDir": str(certificates)},
        "visibilityServer": {"bindAddress": "127.0.0.1", "bindPort": free_port()},
        # That server would keep its certificate in /visibility.
        "featureGates": {"VisibilityOnDemand": False} | written.get("featureGates", {}),
    }
    written.setdefault("leaderElection", {"leaderElect": False})
    written.setdefault("integrations", {"frameworks": ["batch/job"]})
    written.setdefault("controller", {"groupKindConcurrency": _SHIPPED_CONCURRENCY})
    file, log = plane.folder / "kueue.json", plane.folder / "kueue.log"
    file.write_text(json.dumps(written))
    command = [
        os.environ[BINARY_VARIABLE],
        f"--config={file}",
        f"--kubeconfig={kubeconfig or plane.admin_kubeconfig()}",
        "--zap-log-level=error",
        "--zap-stacktrace-level=panic",
    ]
    with process(command, log) as running, ExitStack() as stack:
        eventually(lambda: is_ready(running, health_port, log), "Kueue", 180)
        if webhooks:
            stack.enter_context(_webhooks(plane.api, webhook_port, authority))
        yield running


_SHIPPED_CONCURRENCY = {
    "Job.batch": 5,
    "Pod": 5,
    f"Workload.{GROUP}": 10,
    f"LocalQueue.{GROUP}": 5,
    f"ClusterQueue.{GROUP}": 5,
}


@contextmanager
def _webhooks(api: Api, port: int, authority: Authority) -> Iterator[None]:
    """Those that Kueue ships, which lie beside its CRDs."""
    spared: dict[str, Any] = {"key": "kubernetes.io/metadata.name", "operator": "NotIn"}
    spared["values"] = ["kube-system", NAMESPACE]
    configurations = documents(_crd_folder().parent.parent / "webhook" / "manifests.yaml")
    for hook in (hook for each in configurations for hook in each["webhooks"]):
        hook["namespaceSelector"] = {"matchExpressions": [spared]}
    with registered(api, configurations, port, authority):
        flavor = manifest(f"{GROUP}/v1beta2", "ResourceFlavor", "probe")
        dry_run = f"/apis/{GROUP}/v1beta2/resourceflavors?dryRun=All"
        eventually(lambda: b"finalizers" in api.raw("POST", dry_run, flavor), "Kueue's webhooks")
        yield
