"""What the real controllers that serve webhooks have in common: Kueue and the job operators."""

import base64
import http.client
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import yaml

from testbed.api import Api
from testbed.certificates import Authority
from testbed.objects import Manifest
from testbed.plane import Process

_HOOKS = "/apis/admissionregistration.k8s.io/v1"


def documents(path: Path) -> list[Manifest]:
    return [each for each in yaml.load_all(path.read_bytes(), yaml.CSafeLoader) if each]


def write_certificate(authority: Authority, folder: Path) -> None:
    pair = authority.issue("localhost")
    folder.mkdir(parents=True, exist_ok=True)
    pair.certificate.replace(folder / "tls.crt")
    pair.key.replace(folder / "tls.key")


def is_ready(running: Process, port: int, log: Path) -> bool:
    if running.poll() is not None:
        raise RuntimeError(f"{log.stem} exited:\n{log.read_text()[-3000:]}")
    probe = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError), closing(probe):
        probe.request("GET", "/readyz")
        return probe.getresponse().status == 200
    return False


@contextmanager
def registered(
    api: Api, configurations: list[Manifest], port: int, authority: Authority
) -> Iterator[None]:
    """Each webhook is called on this port, in place of its Service."""
    bundle = base64.b64encode(authority.certificate.read_bytes()).decode()
    with ExitStack() as stack:
        for each in configurations:
            each["metadata"]["name"] += f"-{port}"  # They all ship under the same two names.
            for hook in each["webhooks"]:
                url = f"https://localhost:{port}{hook['clientConfig']['service']['path']}"
                hook["clientConfig"] = {"url": url, "caBundle": bundle}
                hook["timeoutSeconds"] = 30
            path = f"{_HOOKS}/{each['kind'].lower()}s"
            api.raw("POST", path, each)
            stack.callback(api.raw, "DELETE", f"{path}/{each['metadata']['name']}")
        yield
