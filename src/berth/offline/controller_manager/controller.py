"""What all the controllers that keep pods running have in common."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import TypeAlias

from msgspec.structs import replace

from berth.api.codec.merge_patch import Tree
from berth.api.codec.wire import decode
from berth.api.core.owners import OwnerKey, key_of
from berth.api.core.pod import Pod
from berth.api.core.pod_spec import Container
from berth.api.core.selectors import share_labels
from berth.api.core.shape import shape_of
from berth.api.jobs.kinds import job_type_of
from berth.api.names import POD_SET
from berth.offline.controller_manager.pod_store import Cause, PodStore
from berth.offline.controllers.refused_pods import was_refused
from berth.offline.controllers.workloads import MOST_REFUSED, unborn
from berth.offline.inputs.apps import App

Register: TypeAlias = Callable[[Pod, "Controller"], None]

NODE_BOUND = ("DaemonSet", "Node")  # Their pods belong to one node, and a drain leaves them.
_MOST_TURNS = 20  # Of all its pods, before it is taken to go round in circles.


class Controller:
    """One object's control loop. It is made when something first happens to the object."""

    def __init__(self, store: PodStore, key: OwnerKey, pods: list[Pod], register: Register) -> None:
        self.store, self.key, self._register = store, key, register
        self.uids = dict.fromkeys(pod.uid for pod in pods)
        self.stopping: list[Pod] = []  # Deleted, and still on their nodes.
        self.refused: dict[str, Pod] = {}  # Each with its fault.
        self.causes: set[Cause] = set()  # Of the pods that it has lost.
        self.replaced: list[Pod] = []  # Those that it deleted itself.
        self.has_new_template = False
        self.turns = 0  # How many pods it has made since the cluster was last at rest.
        self._vacated: dict[str, Pod] = {}  # By name. A replacement takes it, to be recognised.
        self._ailing: set[str] = set()

    def __str__(self) -> str:
        return "{} {}/{}".format(*self.key)

    @property
    def pods(self) -> list[Pod]:
        return [self.store.pods[uid] for uid in self.uids]

    @property
    def wanted(self) -> int:
        """How many of its pods should be on nodes."""
        raise NotImplementedError

    @property
    def missing(self) -> int:
        return max(0, self.wanted - sum(bool(pod.node_name) for pod in self.pods))

    @property
    def outdated(self) -> int:
        """How many of its pods it should have replaced or removed."""
        return 0

    @property
    def held_back(self) -> str:
        """Why it leaves pods of an old template alone, if it does."""
        return ""

    @property
    def scaled_away(self) -> list[Pod]:
        return [] if self.has_new_template else self.replaced

    @property
    def example(self) -> Pod | None:
        return next((self.store.pods[uid] for uid in self.uids), None) or next(
            iter(self._vacated.values()), None
        )

    def sync(self) -> None:
        raise NotImplementedError

    def notice(self, pod: Pod) -> None:
        """One of its pods was bound, became ready, or ended."""

    def lose(self, pod: Pod, cause: Cause) -> None:
        """The pod is still in the store."""
        del self.uids[pod.uid]
        if cause == "deleted":
            self.replaced += [] if pod.terminating or was_refused(pod) else [pod]
        else:
            self.causes.add(cause)
            self._vacated[pod.name] = pod
            if self.store.unready.get(pod.uid) == "Running" and not self.store.order.heals():
                self._ailing.add(pod.name)

    def _create(self, pod: Pod, app: App | None = None) -> bool:
        self.turns += 1
        if self.turns % 100 == 0 and self.turns > _MOST_TURNS * (self.wanted + 5):
            self.turns -= 1
            self.refused[pod.uid] = replace(pod, fault="it is made and stopped again without end")
            return False
        if (old := self._vacated.get(pod.name)) and not pod.generated_claims:
            pod = replace(pod, generated_claims=old.generated_claims)
        stored = self.store.create(pod, app, pod.name in self._ailing)
        if stored.fault:
            self.turns -= 1
            self.refused[pod.uid] = stored
            return False
        self._vacated.pop(pod.name, None)
        self._ailing.discard(pod.name)
        self.refused.pop(pod.uid, None)
        self.uids[pod.uid] = None
        self._register(stored, self)
        return True

    def _create_all(self, pods: Iterable[Pod], app: App | None = None) -> list[Pod]:
        """Gives those that were not refused."""
        made = []
        for pod in pods:
            if self._create(pod, app):
                made.append(pod)
            elif len(self.refused) >= MOST_REFUSED:
                break
        return made

    def _names(self) -> Iterator[str]:
        kind, namespace, stem = self.key
        if ("StatefulSet", namespace, stem) in self.store.inputs.apps:
            stem += f"-{kind.lower()}"
        yield from list(self._vacated)
        for number in count():
            uid = f"{namespace}/{(name := f'{stem}-{number}')}"
            is_taken = uid in self.store.pods or uid in self.store.gone or uid in self.refused
            if not (is_taken or name in self._vacated):
                yield name


class AppController(Controller):
    """The controller of an object that is in the input."""

    def __init__(self, store: PodStore, app: App, pods: list[Pod], register: Register) -> None:
        super().__init__(store, key_of(app.metadata.scope, app.identity), pods, register)
        self.app = app

    def apply(self, app: App) -> None:
        """The object was edited."""
        raise NotImplementedError


class StandIn(Controller):
    """For a controller that is not in the input. Each of its pods stands for the template."""

    @property
    def wanted(self) -> int:
        return len(self.uids) + len(self._vacated)

    def add(self, pod: Pod) -> None:
        self._vacated[pod.name] = pod
        self._create(pod)

    def lose(self, pod: Pod, cause: Cause) -> None:
        super().lose(pod, cause)
        if cause == "vanished" and self.key[0] in NODE_BOUND:
            del self._vacated[pod.name]

    def sync(self) -> None:
        self.refused.clear()
        is_named = self.key[0] in ("StatefulSet", *NODE_BOUND)
        awaited = {pod.name for pod in self.stopping if is_named}
        self._create_all([_as_template(e) for e in self._vacated.values() if e.name not in awaited])


def _as_template(pod: Pod) -> Pod:
    new = unborn(pod)
    if pod.owner and pod.owner.kind == "Node":
        return replace(new, node_name=pod.node_name)
    if POD_SET in pod.labels and not (pod.owner and job_type_of(pod.owner)):  # It queues afresh.
        return replace(
            new, labels=share_labels({k: v for k, v in pod.labels.items() if k != POD_SET})
        )
    return new


def note_on(pod: Pod, annotation: str) -> int:
    """The number in one of its annotations, or else 0."""
    if annotation.encode() not in pod.annotations:
        return 0
    try:
        return int(decode(pod.annotations, Tree).get(annotation, 0))
    except (TypeError, ValueError):
        return 0


def scaled(limit: int | str | None, default: int | str, total: int, rounds_up: bool) -> int:
    """A number, or a percentage of `total`."""
    limit = default if limit is None else limit
    if isinstance(limit, int):
        return limit
    return (int(limit[:-1]) * total + (99 if rounds_up else 0)) // 100


class Injection:
    """The containers that a webhook adds to a controller's pods, as a running pod shows them."""

    def __init__(self, template: Pod, pods: list[Pod]) -> None:
        self._containers: tuple[Container, ...] = ()
        self._init_containers: tuple[Container, ...] = ()
        if pods and len(pods[-1].shape.images) > len(template.shape.images):
            written, stored = template.shape.spec(), pods[-1].shape.spec()
            own = {each.name for each in written.containers + written.init_containers}
            if own <= {each.name for each in stored.containers + stored.init_containers}:
                self._containers = tuple(e for e in stored.containers if e.name not in own)
                self._init_containers = tuple(
                    e for e in stored.init_containers if e.name not in own
                )

    def into(self, template: Pod) -> Pod:
        if not (self._containers or self._init_containers):
            return template
        spec = template.shape.spec()
        own = {each.name for each in spec.containers + spec.init_containers}
        spec.containers += tuple(e for e in self._containers if e.name not in own)
        spec.init_containers = (
            *(e for e in self._init_containers if e.name not in own),
            *spec.init_containers,
        )
        shape = shape_of(spec, template.namespace)
        return replace(template, shape=shape, usage=shape.requests.usage)
