"""A node like one that exists, as it would be on joining the cluster."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import count, islice
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.codec.kind import Auxiliary
from berth.api.core.defaulting import Defaulter
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.core.selectors import HOSTNAME, ZONE, Requirement, Selector
from berth.api.dra.devices import RESOURCE_SLICE, Reach, ResourceSlice
from berth.api.errors import InputError, Problem
from berth.api.kinds import NODE
from berth.api.node_pools import is_passing
from berth.api.storage.csi import CAPACITY, CSI_NODE, CsiNode, StorageCapacity
from berth.api.text import plural, some
from berth.offline.controller_manager.manager import ControllerManager
from berth.offline.controllers.workloads import Expansion, pinned, unborn
from berth.offline.inputs.loading import Inputs, load_files
from berth.planning.what_if.edits import nodes_of, set_node
from berth.pods.engine import PodEngine
from berth.pods.queries import NodeLister
from berth.pods.trial import Trial

_NAMES_A_NODE = re.compile(r"(host|node)(-?name|-?id)?$", re.I)
_FILE = re.compile(r"\.(json|ya?ml)(\.gz)?$", re.I)
# A node's daemons start before the pods that were waiting for it.
_BEFORE_ALL = datetime.fromtimestamp(0, UTC)

_Key = tuple[str, str, str]


class NewNode(NamedTuple):
    """A new node, and the objects that come with it."""

    node: Node
    driver_objects: dict[_Key, Auxiliary]  # What its storage and device drivers would publish.
    pods: list[Pod]  # Mirror pods, which are bound, and DaemonSets' pods, which are not yet.


class NodeCopier:
    """Makes new nodes like those in the input."""

    def __init__(self, inputs: Inputs, is_for_a_run: bool = False) -> None:
        """In a run, the input's DaemonSets make their own pods."""
        self._inputs, self._defaulter = inputs, Defaulter(inputs.policies.values())
        apps = {} if is_for_a_run else inputs.apps
        self._daemon_sets = [app for key, app in apps.items() if key[0] == "DaemonSet"]
        self._capacities = [e for e in inputs.objects.values() if isinstance(e, StorageCapacity)]
        self._slices: defaultdict[str, list[ResourceSlice]] = defaultdict(list)
        for each in inputs.objects.values():
            if isinstance(each, ResourceSlice):
                self._slices[each.node_name].append(each)
        # The pods that belong to a node, and that no DaemonSet in the input accounts for.
        self._residents: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in inputs.pods.values():
            owner = pod.owner
            is_resident = owner and owner.kind in ("DaemonSet", "Node") and not pod.terminating
            if owner and is_resident and (owner.kind, pod.namespace, owner.name) not in inputs.apps:
                self._residents[pod.node_name].append(pod)

    def copies(self, model: Node, word: str = "new") -> Iterator[NewNode]:
        """Without end, each under a name that the input does not have."""
        names = (f"{model.name}-{word}-{number}" for number in count(1))
        free = (name for name in names if (NODE.name, "", name) not in self._inputs.objects)
        return (self._copy(model, name) for name in free)

    def devices_on(self, node: Node) -> int:
        return sum(len(each.devices) for each in self._slices.get(node.name, ()))

    def _copy(self, model: Node, name: str) -> NewNode:
        identity = {model.name, model.labels.get(HOSTNAME)}
        own = {k for k, v in model.labels.items() if v in identity and _NAMES_A_NODE.search(k)}
        node = Node(
            name=name,
            labels=model.labels | dict.fromkeys((*own, HOSTNAME), name),
            allocatable=model.allocatable,
            taints=tuple(e for e in model.taints if not is_passing(e)),
            unschedulable=False,
            image_sizes={},
        )
        driver_objects = dict(self._driver_objects(model, name, own))
        # During a rollout, a node may have two pods of one DaemonSet.
        pods = {pod.uid: pod for pod in self._pods(model, node)}
        return NewNode(node, driver_objects, list(pods.values()))

    def _driver_objects(
        self, model: Node, name: str, own: set[str]
    ) -> Iterator[tuple[_Key, Auxiliary]]:
        if isinstance(limits := self._inputs.objects.get((CSI_NODE.name, "", model.name)), CsiNode):
            yield (CSI_NODE.name, "", name), replace(limits, name=name)
        slices = self._slices.get(model.name, ())
        for each in slices:
            pool = each.pool[0], f"{name}/{each.pool[1]}"
            copy = replace(
                each,
                name=f"{name}/{each.name}",
                pool=pool,
                # The model's pool may have slices on other nodes, which the copy's will never get.
                slice_count=sum(
                    (other.pool, other.generation) == (each.pool, each.generation)
                    for other in slices
                ),
                devices=tuple(replace(device, id=(*pool, device.id[2])) for device in each.devices),
                reach=Reach(name),
            )
            yield (RESOURCE_SLICE.name, "", copy.name), copy
        for space in self._capacities:
            for selector in space.reach:
                rules = selector.requirements
                if any(rule.key in own for rule in rules) and selector.matches(model.labels):
                    moved = (
                        Requirement(r.key, "In", (name,)) if r.key in own else r for r in rules
                    )
                    local = replace(space, name=f"{name}/{space.name}", reach=(Selector.of(moved),))
                    yield (CAPACITY.name, "", local.name), local

    def _pods(self, model: Node, node: Node) -> Iterator[Pod]:
        for pod in self._residents.get(model.name, ()):
            assert pod.owner is not None
            is_mirror = pod.owner.kind == "Node"
            stem = pod.name.removesuffix(f"-{model.name}") if is_mirror else pod.owner.name
            name = f"{stem}-{node.name}"
            copy = replace(
                unborn(pod), uid=f"{pod.namespace}/{name}", name=name, generated_claims=()
            )
            if is_mirror:
                yield replace(copy, node_name=node.name)
            else:
                yield _early(pinned(copy, pod.shape.spec(), node.name))
        if self._daemon_sets:
            expansion = Expansion(self._daemon_sets, {}, NodeLister.of([node]))
            for app in self._daemon_sets:
                yield from (_early(self._defaulter.admit(e)) for e in expansion.missing_pods(app))


def _early(daemon: Pod) -> Pod:
    # Only a pod that is yet to be made gets its ephemeral claims.
    return daemon if daemon.shape.volumes else replace(daemon, created=_BEFORE_ALL)


def add_nodes(
    inputs: Inputs, size: int, like: str, select: Callable[[str], list[Node]]
) -> tuple[str, list[NewNode]]:
    """Gives what was done, in words, and the new nodes. `select` finds nodes by name or labels."""
    is_file = (os.path.isfile(like) or _FILE.search(like)) and "=" not in os.path.basename(like)
    if is_file and (NODE.name, "", like) not in inputs.objects:
        described = load_files([like])
        inputs.warnings = [*inputs.warnings, *described.warnings]
        models = _described_nodes(described, like)
        known = dataclasses.replace(inputs, objects=inputs.objects | described.objects)
    else:
        models, known = select(like), inputs
    copier, added, parts = NodeCopier(known), [], []
    for model, share in _shares_by_zone(models, size):
        for new in islice(copier.copies(model), share):
            add_node(inputs, new)
            added.append(new)
        parts.append((model, share))
    if len(parts) < 2:
        return (
            f"add {plural(size, 'node')} like {(parts[0][0] if parts else models[0]).name}",
            added,
        )
    zones = [f"{share:,} in {model.labels.get(ZONE, 'no zone')}" for model, share in parts]
    return f"add {plural(size, 'node')} like {like} ({some(zones, 6)})", added


def _described_nodes(described: Inputs, file: str) -> list[Node]:
    if not (nodes := list(nodes_of(described).values())):
        raise InputError(Problem(file, "holds no Node"))
    for node in nodes:
        if not node.allocatable["pods"]:
            where = f"{file}: Node {node.name}: status.allocatable.pods"
            raise InputError(Problem(where, "is missing, so it would take no pod", "110 is usual"))
    return nodes


def _shares_by_zone(nodes: Iterable[Node], size: int) -> Iterator[tuple[Node, int]]:
    """The first node of each zone, with that zone's share by the largest remainder."""
    firsts, counts = dict[str, Node](), Counter[str]()
    for node in nodes:
        firsts.setdefault(zone := node.labels.get(ZONE, ""), node)
        counts[zone] += 1
    total = counts.total()
    shares = {zone: size * count // total for zone, count in counts.items()}
    by_remainder = sorted(counts, key=lambda zone: -(size * counts[zone] % total))
    for zone in by_remainder[: size - sum(shares.values())]:
        shares[zone] += 1
    return ((firsts[zone], share) for zone, share in shares.items() if share)


def join(manager: ControllerManager, added: Sequence[NewNode]) -> None:
    """In the course of a run."""
    store = manager.store
    for new in added:
        set_node(store.inputs, new.node)
        store.inputs.objects |= new.driver_objects
        for each in new.driver_objects.values():
            store.simulator.update(each, "pods")
        if store.admitting:
            store.admitting.add_objects(new.driver_objects.values())
        manager.add_node(new.node, new.pods)


def join_in_trial(engine: PodEngine, trial: Trial, added: Sequence[NewNode]) -> None:
    """With their daemons on them."""
    for new in added:
        for each in new.driver_objects.values():
            trial.add_object(each)
        trial.add_node(new.node)
    for pod in (pod for new in added for pod in new.pods):
        if pod.node_name:
            trial.add(pod)
        elif not engine.obstacle(pod):
            trial.place(pod)


def add_node(inputs: Inputs, new: NewNode) -> None:
    set_node(inputs, new.node)
    inputs.objects |= new.driver_objects
    for pod in new.pods:
        inputs.pods[pod.uid] = pod
        if not pod.node_name:
            inputs.order[pod.uid] = None
