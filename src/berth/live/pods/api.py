"""What the writers of pods share: a pod's path, a fresh read of it, and PreBind's terms."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import msgspec

from berth.api.codec.wire import Identity, Wire
from berth.api.core.pod import Pod
from berth.cluster.scheduler import Scheduler
from berth.kube.client.rest import Client
from berth.kube.events import Regarding
from berth.live.pods.metrics import PodMetrics
from berth.pods.decisions import Bind


class _Spec(Wire):
    node_name: str = ""


class _Placed(Wire):
    metadata: Identity
    spec: _Spec = msgspec.field(default_factory=_Spec)


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def regarding(pod: Pod) -> Regarding:
    return Regarding("v1", "Pod", pod.namespace, pod.name, pod.uid, pod.resource_version)


async def read_node_of(client: Client, pod: Pod) -> str | None:
    """Settles a write that is in doubt: "" if the pod has no node, and None if it is gone."""
    found = await client.read(pod_path(pod), partial(msgspec.json.decode, type=_Placed))
    return found.spec.node_name if found and found.metadata.uid == pod.uid else None


class WaitReporter(Protocol):
    """Says that a pod's PreBind waits."""

    def awaits_devices(self, bind: Bind) -> None: ...


@dataclass(frozen=True)
class PreBindContext:
    """What the writers of volumes and claims are given. They only ask the engine questions."""

    client: Client
    scheduler: Scheduler
    reporter: WaitReporter
    metrics: PodMetrics


class PreBindError(Exception):
    """The pod cannot be bound. No write for it is still in doubt, and its node is freed."""

    def __init__(self, plugin: str, cause: str) -> None:
        super().__init__(f'running PreBind plugin "{plugin}": {cause}')
