"""etcd and kube-apiserver on loopback, and the schedulers that run against them."""

import json
import re
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from testbed.api import Api, ApiError, eventually
from testbed.binaries import Kubernetes, binary, chosen
from testbed.certificates import Authority
from testbed.objects import Manifest, scheduler_config

Process = subprocess.Popen[bytes]

BERTH = (sys.executable, "-m", "berth", "run")


def free_port() -> int:
    """Below the kernel's own range, where an outgoing connection could take it meanwhile."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 12_000 + secrets.randbelow(20_000)))
            return int(probe.getsockname()[1])


@contextmanager
def process(command: list[str], log: Path, **options: Any) -> Iterator[Process]:
    with open(log, "ab") as output:
        child = subprocess.Popen(command, **{"stdout": output, "stderr": output} | options)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


class ControlPlane:
    """Schedulers run as system:kube-scheduler, with that user's stock RBAC.

    Every program that it starts gets its feature gates, berth included.
    """

    def __init__(
        self,
        folder: Path,
        stack: ExitStack,
        kubernetes: Kubernetes,
        gates: Mapping[str, bool],
        runtime_config: Mapping[str, bool],
    ) -> None:
        self.folder, self._stack, self.kubernetes = folder, stack, kubernetes
        self._gate_flags = _switches("feature-gates", gates)
        self.runtime_config = dict(runtime_config)
        self.port = free_port()
        self.authority = str(folder / "certs" / "apiserver.crt")
        self._admin_token, self.scheduler_token = secrets.token_hex(16), secrets.token_hex(16)
        (folder / "tokens.csv").write_text(
            f"{self._admin_token},admin,1,system:masters\n"
            f"{self.scheduler_token},system:kube-scheduler,2\n"
        )
        self.client_authority = Authority(folder, "clients")
        self.proxy_authority = Authority(folder, "front-proxies")
        self._etcd = self._start_etcd()
        self.start_api_server()

    @property
    def version(self) -> str:
        return self.kubernetes.version

    def _start_etcd(self) -> str:
        url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        flags = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        self._stack.enter_context(process(self._command("etcd", flags), self.folder / "etcd.log"))
        return url

    def start_api_server(self) -> None:
        key = self.folder / "certs" / "apiserver.key"
        if not key.exists():
            self._make_certificate()
        flags = {
            "etcd-servers": self._etcd,
            "cert-dir": self.folder / "certs",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "authorization-mode": "RBAC",
            "client-ca-file": self.client_authority.certificate,
            "requestheader-client-ca-file": self.proxy_authority.certificate,
            "requestheader-allowed-names": "front-proxy",
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "token-auth-file": self.folder / "tokens.csv",
            "service-cluster-ip-range": "10.0.0.0/16",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": "https://kubernetes.default.svc",
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        }
        log = self.folder / "kube-apiserver.log"
        apis = _switches("runtime-config", self.runtime_config)
        command = [*self._command("kube-apiserver", flags), *self._gate_flags, *apis]
        self.api_server = self._stack.enter_context(process(command, log))
        self.api = Api(self.port, self.authority, self._admin_token)
        eventually(lambda: self._is_ready(log), "the API server", 90)
        # OpenShift's build only warns of these.
        if unknown := re.findall("unrecognized feature gate.*", log.read_text()):
            raise RuntimeError(unknown[0])

    def restart_api_server(self, kubernetes: Kubernetes) -> None:
        """On the same etcd and port. Programs started afterwards are of that version too."""
        self.api_server.kill()
        self.api_server.wait()
        self.kubernetes = kubernetes
        self.start_api_server()

    def _make_certificate(self) -> None:
        """The API server writes its serving key before it finds its other flags wanting.

        That key then also signs service account tokens, and no other tool is needed.
        """
        flags = {"cert-dir": self.folder / "certs", "advertise-address": "127.0.0.1"}
        flags |= {"bind-address": "127.0.0.1", "service-cluster-ip-range": "10.0.0.0/16"}
        subprocess.run(self._command("kube-apiserver", flags), capture_output=True, check=False)

    def _is_ready(self, log: Path) -> bool:
        if self.api_server.poll() is not None:
            raise RuntimeError(f"the API server exited:\n{log.read_text()[-3000:]}")
        try:
            return bool(self.api.raw("GET", "/readyz") and self.api.raw("GET", _DEFAULT_NAMESPACE))
        except (OSError, ApiError):
            return False

    def kubeconfig(self, user: Manifest | None = None, **cluster: Any) -> str:
        server = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": self.authority,
        }
        return self._write(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "clusters": [{"name": "test", "cluster": server | cluster}],
                "users": [{"name": "test", "user": user or {"token": self.scheduler_token}}],
            }
        )

    def admin_kubeconfig(self) -> str:
        return self.kubeconfig({"token": self._admin_token})

    def config_file(self, **fields: Any) -> str:
        connection = {"kubeconfig": self.kubeconfig()} | fields.pop("clientConnection", {})
        fields.setdefault("leaderElection", {"leaderElect": False})
        return self._write(scheduler_config(clientConnection=connection, **fields))

    def scheduler(self, name: str, config_file: str, *flags: str, **options: Any) -> Any:
        """A context that runs "berth" or "kube-scheduler", logging to NAME.log in the folder."""
        program = BERTH if name == "berth" else (self.kubernetes.binary(name),)
        command = [
            *program,
            f"--config={config_file}",
            "--secure-port=0",
            *self._gate_flags,
            *flags,
        ]
        return process(command, self.folder / f"{name}.log", **options)

    def controller_manager(self, *controllers: str, more: Mapping[str, Any] | None = None) -> Any:
        flags = {
            "kubeconfig": self.admin_kubeconfig(),
            "controllers": ",".join(controllers),
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 500,
            **(more or {}),
        }
        name = "kube-controller-manager"
        return process(
            [*self._command(name, flags), *self._gate_flags], self.folder / f"{name}.log"
        )

    def kubectl_command(self, *arguments: str) -> list[str]:
        cache = f"--cache-dir={self.folder / 'kubectl'}"
        return [binary("kubectl"), f"--kubeconfig={self.admin_kubeconfig()}", cache, *arguments]

    def kubectl(self, *arguments: str) -> bytes:
        command = self.kubectl_command(*arguments)
        return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout

    def _command(self, name: str, flags: dict[str, Any]) -> list[str]:
        words = (f"--{flag}={value}" for flag, value in flags.items())
        return [self.kubernetes.binary(name), *words]

    def _write(self, content: Manifest) -> str:
        path = self.folder / f"{content['kind']}-{secrets.token_hex(4)}.json"
        path.write_text(json.dumps(content))
        return str(path)


_DEFAULT_NAMESPACE = "/api/v1/namespaces/default"


def _switches(flag: str, values: Mapping[str, bool]) -> list[str]:
    return [f"--{flag}={name}={str(is_on).lower()}" for name, is_on in values.items()]


@contextmanager
def control_plane(
    kubernetes: Kubernetes | None = None,
    gates: Mapping[str, bool] | None = None,
    runtime_config: Mapping[str, bool] | None = None,
) -> Iterator[ControlPlane]:
    with tempfile.TemporaryDirectory(prefix="berth-plane-") as folder, ExitStack() as stack:
        yield ControlPlane(
            Path(folder), stack, kubernetes or chosen(), gates or {}, runtime_config or {}
        )
