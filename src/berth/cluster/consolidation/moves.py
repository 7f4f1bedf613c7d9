"""A move, and the one place where moves are made in a trial and checked by the real filters."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.api.dra.claims import ResourceClaim
from berth.cluster.consolidation.neighbours import Neighbours
from berth.cluster.consolidation.pins import Pins, Policy, goes_with_node
from berth.cluster.scheduler import Scheduler
from berth.pods.engine import PodEngine
from berth.pods.filters import PodFilters
from berth.pods.framework.fit_error import FitError
from berth.pods.framework.interface import PluginError
from berth.pods.queries import Mask
from berth.pods.trial import Trial


class Move(NamedTuple):
    """A pod is evicted, and its replacement runs on another node."""

    pod: Pod  # As it was before the plan, even in its second move.
    source: str
    destination: str
    gang: int = 0  # Moves in a row that share a number above 0 are a whole job's.


def replacement_of(pod: Pod) -> Pod:
    """It keeps the name and the uid, and so the claims."""
    usage = pod.shape.requests.usage
    return replace(pod, node_name="", usage=usage, resource_status=b"", nominated_node="")


class Mover:
    """Moves pods in a trial, and remembers them between trials. Give each pod as it first was."""

    def __init__(self, engine: PodEngine) -> None:
        self._engine = engine
        self._neighbours: Neighbours | None = None
        self._trial: Trial
        self._moved: dict[str, tuple[Pod, PodFilters, str]] = {}  # By uid, with its node if any.
        self._freed: dict[str, list[tuple[ResourceClaim, ResourceClaim | None]]] = {}

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Every other method needs it. It starts with the moves so far, and changes nothing."""
        if self._neighbours is None:
            self._neighbours = Neighbours(self._engine, self._engine.placed.values())
        with self._engine.trial() as self._trial:
            moved, self._moved, self._freed = list(self._moved.values()), {}, {}
            for pod, filters, _ in moved:
                self._lift(pod, filters)
            for pod, filters, node in moved:
                self.put(pod, filters, node)
            yield self._trial

    def move(self, pod: Pod, filters: PodFilters, node: str, counts_room: bool = True) -> str:
        """Says why not, and then changes nothing.

        Unless it `counts_room`, the caller answers for the node's resources and eligibility.
        """
        assert self._neighbours is not None
        placed, origin = self._engine.placed.get(pod.uid), self.spot(pod)
        before = self._neighbours.before(placed or pod)
        self._lift(pod, filters)
        why = self._place(pod, node) if counts_room else self._add(pod, filters, node)
        if not why and before is not None and pod.node_name:
            why = self._neighbours.harm(before)
        if why:
            self.put(pod, filters, origin)
        else:
            self._moved[pod.uid] = pod, filters, node
        return why

    def passing(self, pod: Pod, filters: PodFilters) -> Mask:
        """The nodes whose pods have nothing against its replacement."""
        origin = self.spot(pod)
        self._lift(pod, filters)
        found = filters.passing()
        self.put(pod, filters, origin)
        return found

    def spot(self, pod: Pod) -> str | None:
        """Its replacement's node, "" while there is none, or None if it has not been moved."""
        return self._moved[pod.uid][2] if pod.uid in self._moved else None

    def put(self, pod: Pod, filters: PodFilters, spot: str | None) -> None:
        """Unchecked, as to undo a move."""
        self._lift(pod, filters)
        if spot is None:
            del self._moved[pod.uid]
            for claim, freed in self._freed.pop(pod.uid, ()):
                self._trial.replace_object(freed, claim)
            if pod.node_name:
                self._trial.add(pod)
        elif spot:
            if not self._has_claims(pod) or self._add(pod, filters, spot):
                self._trial.add(replace(replacement_of(pod), node_name=spot))
            self._moved[pod.uid] = pod, filters, spot

    def _has_claims(self, pod: Pod) -> bool:
        return pod.shape.has_claims or bool(self._engine.view.device_resources)

    def _lift(self, pod: Pod, filters: PodFilters) -> None:
        self._trial.remove(pod.uid)
        if pod.uid not in self._moved and pod.node_name and self._has_claims(pod):
            self._freed[pod.uid] = changes = list(self._vacated(pod))
            for claim, freed in changes:
                self._trial.replace_object(claim, freed)
        self._moved[pod.uid] = pod, filters, ""

    def _vacated(self, pod: Pod) -> Iterator[tuple[ResourceClaim, ResourceClaim | None]]:
        """The devices that the pod alone uses are free once it has gone."""
        view = self._engine.view
        entries = *pod.shape.device_claims, *pod.generated_claims
        for name in dict.fromkeys(each.resource_claim_name for each in entries):
            claim = view.resource_claim(f"{pod.namespace}/{name}")
            if claim and claim.allocation and not view.has_other_consumers(claim, pod):
                yield claim, replace(claim, allocation=None, consumers=())
        if view.device_resources:
            yield from ((claim, None) for claim in view.extended_claims(pod))

    def _place(self, pod: Pod, node: str) -> str:
        if node not in self._engine.nodes:
            return f"node {node} is gone"
        try:
            found = self._trial.place(replacement_of(pod), node)
        except PluginError as error:
            return str(error)
        return found.summary if isinstance(found, FitError) else ""

    def _add(self, pod: Pod, filters: PodFilters, node: str) -> str:
        new = replacement_of(pod)
        if (reservations := filters.reserve(new, node)) is None:
            return "a filter rejects it"
        self._trial.add(replace(new, node_name=node), reservations)
        return ""


@contextmanager
def carried_out(engine: PodEngine, moves: Iterable[Move]) -> Iterator[Trial]:
    """A trial in which a plan's moves have been made."""
    mover = Mover(engine)
    with mover.trial() as trial:
        for each in moves:
            mover.put(each.pod, engine.filters(replacement_of(each.pod)), each.destination)
        yield trial


def check_moves(scheduler: Scheduler, moves: Sequence[Move], policy: Policy) -> str:
    """Why one move, or those of one gang, cannot be made now. Empty if they can.

    Each move's pod is looked up by its uid. Nothing changes.
    """
    engine, pins, pods = scheduler.pods, Pins(scheduler, policy), []
    for each in moves:
        pod = engine.placed.get(each.pod.uid)
        if pod is None or pod.node_name != each.source or goes_with_node(pod):
            return f"{each.pod} no longer runs on {each.source}"
        if (node := engine.nodes.get(each.destination)) is None or not node.ready:
            return f"node {each.destination} is gone, or is not ready"
        pods.append(pod)
    if pin := pins.of(pods):
        return f"{pods[0]} must stay: {pin.reason}"
    if left_out := next(_rest_of_gang(pins, pods, engine.placed.values()), None):
        return f"{pods[0]} moves only with {left_out}"
    mover = Mover(engine)
    with mover.trial():
        for pod, each in zip(pods, moves, strict=True):
            if why := mover.move(pod, engine.filters(replacement_of(pod)), each.destination):
                return f"{pod} cannot go to {each.destination}: {why}"
    return ""


def _rest_of_gang(pins: Pins, pods: Sequence[Pod], placed: Iterable[Pod]) -> Iterator[Pod]:
    if gang := pins.gang_of(pods[0]):
        uids = {each.uid for each in pods}
        for pod in placed:
            is_other = pod.namespace == pods[0].namespace and pod.uid not in uids
            if is_other and not goes_with_node(pod) and pins.gang_of(pod) == gang:
                yield pod
