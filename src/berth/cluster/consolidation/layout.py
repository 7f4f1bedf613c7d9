"""The pods that may move and the room on each node, as arrays that follow the moves in a trial."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.api.core.pod import Pod
from berth.cluster.consolidation.moves import Mover, replacement_of
from berth.cluster.consolidation.pins import Pin, Pins, Policy, goes_with_node, pin_of_node
from berth.cluster.scheduler import Scheduler
from berth.pods.filters import PodFilters, Standing
from berth.pods.queries import Indexes, Mask

Floats: TypeAlias = NDArray[np.float64]
Steps: TypeAlias = Iterator[None]  # Work that may be paused wherever it yields.

NOWHERE = -1
_JUDGING, _A_KIND, _A_MOVE, _A_CHECKED_MOVE = 12, 150, 60, 250


class Work:
    """A count of work in which a unit is about a microsecond, as in the pod engine's budget."""

    def __init__(self, limit: float) -> None:
        self.spent, self.limit = 0.0, limit

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.limit


class Kind(NamedTuple):
    """Pods that can stand in for each other."""

    number: int
    filters: PodFilters
    standing: Standing


class Layout:
    """Each pod that may move, or that waits for a node, is an item. Nodes go by their place here.

    `free` may fall below 0 during a search, but every other filter holds after each move.
    """

    def __init__(self, scheduler: Scheduler, policy: Policy, work: Work) -> None:
        self.engine, self.work = scheduler.pods, work
        self._pins, self._policy = Pins(scheduler, policy), policy
        self.mover = Mover(self.engine)
        self.pods: list[Pod] = []
        self.kinds: list[Kind] = []  # By item.
        self.gangs: dict[int, list[int]] = {}  # By item, for those that move only with others.
        self.pinned: defaultdict[int, list[tuple[Pod | None, Pin]]] = defaultdict(list)  # By node.
        self.moves = 0  # How many items are away from their home.
        self._known: dict[Hashable, Kind] = {}
        self._journal: list[tuple[int, int, str | None]] = []

    def survey(self, arrivals: Sequence[Pod]) -> Steps:
        """`arrivals` have no node, and are the last items."""
        infos, nominees = list(self.engine.nodes.infos()), self._nominees(arrivals)
        self.nodes = [each.node for each in infos]
        self._rows = self.engine.nodes.indexes(each.name for each in self.nodes)
        self.place_of = {node.name: at for at, node in enumerate(self.nodes)}
        gangs: dict[Hashable, list[Pod]] = {}
        for at, (node, _, pods) in enumerate(infos):
            if pin := pin_of_node(node, self._policy):
                self.pinned[at].append((None, pin))
            self.pinned[at] += (
                (e, Pin("it is nominated to the node")) for e in nominees[node.name]
            )
            for pod in pods:
                if not goes_with_node(pod):
                    gangs.setdefault(self._pins.gang_of(pod) or pod.uid, []).append(pod)
            self.work.spent += _JUDGING * len(pods)
            yield
        for members in gangs.values():
            self._admit(members)
            yield
        self.arrivals = range(len(self.pods), len(self.pods) + len(arrivals))
        for pod in arrivals:
            self.kinds.append(self._kind(pod))
            self.pods.append(pod)
            yield
        requested = [Counter(each.requested) for each in infos]
        for name, waiting in nominees.items():
            for pod in waiting:
                requested[self.place_of[name]].update(dict(pod.usage))
        self._measure(requested)

    def shift(self, item: int, node: int, counts_room: bool = False) -> bool:
        """Moves it, unless a filter or a neighbour objects."""
        pod = self.pods[item]
        spot = self.mover.spot(pod)
        self.work.spent += _A_CHECKED_MOVE if counts_room else _A_MOVE
        if self.mover.move(pod, self.kinds[item].filters, self.nodes[node].name, counts_room):
            return False
        self._journal.append((item, self.where.item(item), spot))
        self._count(item, node)
        return True

    def force(self, item: int, node: int) -> None:
        """Moves it unchecked, perhaps to NOWHERE, to ask what that changes."""
        pod = self.pods[item]
        self._journal.append((item, self.where.item(item), self.mover.spot(pod)))
        self.mover.put(pod, self.kinds[item].filters, self.nodes[node].name if node >= 0 else "")
        self.work.spent += _A_MOVE
        self._count(item, node)

    def withdraw(self, item: int, node: int) -> None:
        """An arrival stops being an item, and takes what room it can on a node that is pinned."""
        taken = np.minimum(self.usage[:, item], self.free[:, node])
        self.free[:, node] -= taken
        self.capacity[:, node] -= taken
        self.usage[:, item] = 0

    @property
    def mark(self) -> int:
        return len(self._journal)

    def undo(self, mark: int) -> None:
        """Back to when `mark` was read. Each item moves once, however often it has since."""
        first = {item: (node, spot) for item, node, spot in reversed(self._journal[mark:])}
        del self._journal[mark:]
        for item in first:  # All leave before any returns, so that their devices are free.
            self.mover.put(self.pods[item], self.kinds[item].filters, "")
        for item, (node, spot) in sorted(first.items(), key=lambda each: each[1][1] is not None):
            self.mover.put(self.pods[item], self.kinds[item].filters, spot)
            self._count(item, node)
        self.work.spent += _A_MOVE * len(first)

    def passing(self, item: int) -> Mask:
        """The nodes that it could go to now, given room."""
        self.work.spent += _A_MOVE + len(self.nodes) / 50
        found = self.mover.passing(self.pods[item], self.kinds[item].filters)
        return self.eligible(item) & self._by_place(found)

    def hopeless(self, arrival: int) -> Mask:
        return ~self.eligible(arrival) | self._by_place(self.kinds[arrival].filters.hopeless())

    def eligible(self, item: int) -> Mask:
        found: Mask = self.masks[self.mask_of[item]]
        return found

    def with_room(self, item: int, free: Floats | None = None) -> Mask:
        room = self.free if free is None else free
        return np.asarray((room >= self.usage[:, item, None]).all(axis=0))

    def on(self, node: int) -> list[int]:
        return list(self._members[node])

    def _by_place(self, by_row: Mask) -> Mask:
        return by_row[self._rows]

    def _count(self, item: int, node: int) -> None:
        old, home = self.where.item(item), self.home.item(item)
        if old != NOWHERE:
            self.free[:, old] += self.usage[:, item]
            del self._members[old][item]
        if node != NOWHERE:
            self.free[:, node] -= self.usage[:, item]
            self._members[node][item] = None
        self.where[item] = node
        if home != NOWHERE:
            self.moves += (node != home) - (old != home)

    def _nominees(self, arrivals: Sequence[Pod]) -> defaultdict[str, list[Pod]]:
        engine, own, found = self.engine, {each.uid for each in arrivals}, defaultdict(list)
        for pod in engine.pending():
            if pod.uid not in own and (node := engine.view.nominated_node(pod.uid)) in engine.nodes:
                found[node].append(pod)
        return found

    def _admit(self, gang: list[Pod]) -> None:
        self.work.spent += _JUDGING * len(gang)
        pin, kinds = self._pins.of(gang), []
        if pin is None:
            kinds = [self._kind(pod, is_apart=len(gang) > 1) for pod in gang]
            pin = next(filter(None, map(self._stuck, gang, kinds)), None)
        if pin is not None:
            for pod in gang:
                self.pinned[self.place_of[pod.node_name]].append((pod, pin))
            return
        items = list(range(len(self.pods), len(self.pods) + len(gang)))
        self.pods += gang
        self.kinds += kinds
        if len(gang) > 1:
            self.gangs |= dict.fromkeys(items, items)

    def _stuck(self, pod: Pod, kind: Kind) -> Pin | None:
        if kind.standing.refusal:
            return Pin(f"its replacement could not be placed: {kind.standing.refusal}")
        eligible = kind.standing.eligible
        if pod.shape.volumes is not None:
            for reach in self.engine.view.reaches_of(pod):
                eligible = eligible & self.engine.nodes.reaching(reach)
        if np.count_nonzero(eligible) > eligible[self._rows[self.place_of[pod.node_name]]]:
            return None
        return Pin("its constraints or volumes allow no other node")

    def _kind(self, pod: Pod, is_apart: bool = False) -> Kind:
        own = pod.uid if is_apart or pod.shape.has_claims else pod.owner
        key = pod.shape, pod.namespace, pod.labels, own, pod.annotations, pod.usage, pod.fault
        if (kind := self._known.get((*key, bool(pod.node_name)))) is None:
            filters = self.engine.filters(replacement_of(pod))
            standing, barred = filters.standing(), self._policy.barred
            if barred and pod.node_name and (name := barred(pod)):
                others = ~self.engine.nodes.named([name])
                standing = standing._replace(eligible=standing.eligible & others)
            kind = Kind(len(self._known), filters, standing)
            self._known[*key, bool(pod.node_name)] = kind
            self.work.spent += _A_KIND
        return kind

    def _measure(self, requested: Sequence[Counter[str]]) -> None:
        needs = [dict(kind.standing.needs) for kind in self._known.values()]
        self.resources = sorted({name for each in needs for name in each})
        size = len(self.resources)
        by_kind = np.array([[each.get(n, 0) for each in needs] for n in self.resources], float)
        self.kind_of: Indexes = np.array([each.number for each in self.kinds], np.intp)
        self.usage: Floats = by_kind.reshape(size, len(needs))[:, self.kind_of]
        self.allocatable: Floats = np.array(
            [[node.allocatable[name] for node in self.nodes] for name in self.resources], float
        ).reshape(size, len(self.nodes))
        taken = np.array([[each[name] for each in requested] for name in self.resources], float)
        free = self.allocatable - taken.reshape(size, len(self.nodes))
        self.free: Floats = np.maximum(free, 0)
        homes = [self.place_of.get(pod.node_name, NOWHERE) for pod in self.pods]
        self.home: Indexes = np.array(homes, np.intp)
        self.where: Indexes = self.home.copy()
        self._members: list[dict[int, None]] = [{} for _ in self.nodes]
        self.capacity: Floats = self.free.copy()  # Beside the pods that are no items.
        for item, node in enumerate(homes):
            if node != NOWHERE:
                self._members[node][item] = None
        for row, used in zip(self.capacity, self.usage, strict=True):
            row += np.bincount(self.home + 1, used, len(row) + 1)[1:]
        # A resource is weighed by what a node that has it usually has.
        offering = np.maximum(np.count_nonzero(self.allocatable, axis=1), 1)
        self.scale: Floats = np.maximum(self.allocatable.sum(axis=1) / offering, 1)
        self._find_masks(np.array([node.ready for node in self.nodes], bool), free, needs)

    def _find_masks(self, is_ready: Mask, free: Floats, needs: list[dict[str, int]]) -> None:
        # A node that is short of a resource already takes no pod that asks for it.
        offers = dict(zip(self.resources, (self.allocatable > 0) & (free >= 0), strict=True))
        numbers: dict[bytes, int] = {}
        seen: dict[Hashable, int] = {}
        by_kind = []
        for kind, asked in zip(self._known.values(), needs, strict=True):
            if (key := (id(kind.standing.eligible), *asked)) not in seen:
                mask = self._by_place(kind.standing.eligible) & is_ready
                for name in asked:
                    mask &= offers[name]
                seen[key] = numbers.setdefault(mask.tobytes(), len(numbers))
            by_kind.append(seen[key])
        self.masks: Mask = np.frombuffer(b"".join(numbers), bool).reshape(
            len(numbers), len(self.nodes)
        )
        self.mask_of: Indexes = np.array(by_kind, np.intp)[self.kind_of]
