"""Finds a node for every pod of a job, by the cycle that places any pod. Nothing stays changed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.pod import Pod
from berth.pods.cycle import Cycle, reserve
from berth.pods.failure import Failure
from berth.pods.gangs.batches import Batch, NoRoom, Placement
from berth.pods.gangs.ceiling import Ceiling, Ceilings
from berth.pods.gangs.scratch_claims import with_claims
from berth.pods.plan import Plan
from berth.pods.plugin import PluginError
from berth.pods.queue import Awaited
from berth.pods.state import ClusterState
from berth.pods.views import Mask, Row

_MOST_DOMAINS = 16

Hints = Mapping[Hashable, Sequence[str]]  # By tag, the nodes to try first.


class _Approach(NamedTuple):
    order: Sequence[Batch]
    hints: Hints
    packs: bool = False  # Each pod goes where it leaves least, whatever the profile prefers.
    start: Mask | None = None  # Where the first pod must go.


class Placer:
    def __init__(self, state: ClusterState, cycle: Cycle, plan: Callable[[Pod], Plan]) -> None:
        self._state, self._cycle, self._plan = state, cycle, plan
        self._ceilings = Ceilings(cycle.board, state)
        self._serial = count()

    def ceiling(self, pod: Pod) -> Ceiling:
        bare = pod if pod.shape.volumes is None else replace(pod, shape=pod.shape.with_volumes(()))
        return self._ceilings.of(self._plan(bare))

    def too_many(self, batches: Sequence[Batch]) -> NoRoom | None:
        """A quick refusal. None promises nothing."""
        wanted: Counter[Ceiling] = Counter()
        try:
            for batch in batches:
                if not batch.pod.fault and self._plan(batch.pod).refusal is None:
                    wanted[ceiling := self.ceiling(batch.pod)] += batch.size
                    if wanted[ceiling] > ceiling.total:
                        return NoRoom(batch, ceiling.total, *ceiling.overflow)
        except PluginError as error:
            return NoRoom(batch, 0, str(error), Awaited.of([]))
        return None

    def most_by_node(self, batch: Batch) -> dict[str, int]:
        """An estimate of how many of these pods each node takes, with every filter counted."""
        state = self._state
        with ExitStack() as undo:
            pod = with_claims(batch.pod, state, undo)
            try:
                standings = self._cycle.standings(pod, self._plan(pod))
            except PluginError:
                standings = None
            if standings is None:
                return {}
            most = np.minimum(self.ceiling(pod).by_row, batch.size) * standings.feasible.mask
        # Pods may bar each other, as by a host port. The roomiest node shows how soon.
        roomiest, wanted = state.nodes.row(int(most.argmax())).node.name, int(most.max())
        if (taken := self._most_on(roomiest, batch._replace(size=wanted))) < wanted:
            most = np.minimum(most, taken)
        counts = most.tolist()
        return {name: counts[row.index] for name, row in state.nodes.by_name.items()}

    def _most_on(self, node: str, batch: Batch) -> int:
        found = self._try(_Approach([batch], {batch.tag: [node] * batch.size}), preempts=False)
        if isinstance(found, NoRoom):
            return self._most_on(node, batch._replace(size=found.fitted))
        return sum(hold.node_name == node for _, hold in found.holds)

    def place(
        self, batches: Sequence[Batch], hints: Hints, preempts: bool = False, packs: bool = False
    ) -> Placement | NoRoom:
        """With `preempts`, pods of lower priority that are in no Workload may be victims."""
        if not preempts and (refusal := self.too_many(batches)):
            return refusal
        order = sorted(batches, key=lambda each: bulk(each.pod), reverse=True)
        first = self._try(_Approach(order, hints, packs), preempts)
        if isinstance(first, NoRoom):
            for approach in self._other_approaches(order, first, bool(hints)):
                if isinstance(found := self._try(approach, preempts), Placement):
                    return found
        return first

    def _other_approaches(
        self, order: Sequence[Batch], failure: NoRoom, was_hinted: bool
    ) -> Iterator[_Approach]:
        """One pod's best node may spoil it for the rest."""
        if was_hinted:
            yield _Approach(order, {})
        if len({(each.tag, each.pod.usage) for each in order}) > 1:
            yield _Approach(order, {}, packs=True)
            tag = failure.batch.tag
            if order[0].tag != tag:
                yield _Approach(sorted(order, key=lambda each: each.tag != tag), {}, packs=True)
            elif failure.batch.pod.shape.pod_terms.affinity:  # It may need the others there first.
                yield _Approach(sorted(order, key=lambda each: each.tag == tag), {}, packs=True)
        if failure.fitted or failure.batch is not order[0]:
            for domain in islice(self._domains(order), _MOST_DOMAINS):
                yield _Approach(order, {}, start=domain)

    def _domains(self, order: Sequence[Batch]) -> Iterator[Mask]:
        """For pods that must be together: the domains that could take them, roomiest first."""
        keys = (term.topology_key for each in order for term in each.pod.shape.pod_terms.affinity)
        if (key := next(keys, None)) is None:
            return
        ids = self._state.nodes.label(key).ids
        room = np.bincount(ids, self.ceiling(order[0].pod).by_row)
        room[0] = 0  # The nodes without the label.
        for domain in np.argsort(-room, kind="stable")[: np.count_nonzero(room)].tolist():
            yield ids == domain

    def _try(self, approach: _Approach, preempts: bool) -> Placement | NoRoom:
        state, found, fitted = self._state, Placement([], []), Counter[Hashable]()
        hints = {tag: iter(nodes) for tag, nodes in approach.hints.items()}
        with ExitStack() as undo, self._cycle.sparing_workloads(preempts):
            undo.callback(self._undo, found)
            for batch in approach.order:
                for _ in range(batch.size):
                    serial, pod = next(self._serial), batch.pod
                    name = pod.name if batch.size == 1 else f"{pod.name}-{serial}"
                    if pod.shape.volumes is not None:
                        pod = with_claims(replace(pod, name=name), state, undo)
                    try:
                        plan = self._plan(pod)
                        hint = next(hints[batch.tag], "") if batch.tag in hints else ""
                        outcome = self._choose(pod, plan, hint, approach, not found.holds)
                    except PluginError as error:
                        outcome = Failure(str(error), Awaited.of([]))
                    victims: tuple[Pod, ...] = ()
                    if isinstance(outcome, Failure):
                        if not (preempts and outcome.candidates):
                            return NoRoom(
                                batch, fitted[batch.tag], outcome.verdict, outcome.awaited
                            )
                        node, victims, _ = self._cycle.choose_victims(pod, outcome.candidates)
                        outcome = state.nodes.by_name[node]
                    hold = replace(
                        pod,
                        uid=f"hold {serial}",
                        name=name,
                        node_name=outcome.node.name,
                        is_hold=True,
                    )
                    if victims:
                        found.victims.append((hold, tuple(state.unplace(v.uid) for v in victims)))
                    for each in reserve(pod, plan, outcome):
                        undo.callback(each.release)
                    state.place(hold)
                    found.holds.append((batch.tag, hold))
                    fitted[batch.tag] += 1
        return found

    def _choose(
        self, pod: Pod, plan: Plan, hint: str, approach: _Approach, is_first: bool
    ) -> Row | Failure:
        nodes, cycle = self._state.nodes, self._cycle
        if (row := nodes.by_name.get(hint)) and cycle.admits(pod, plan, row):
            return row
        within = approach.start if is_first else None
        if (approach.packs or within is not None) and (standings := cycle.standings(pod, plan)):
            allowed = (
                standings.feasible.mask if within is None else standings.feasible.mask & within
            )
            if len(rows := allowed.nonzero()[0]):
                return nodes.row(rows[self._ceilings.of(plan).free_shares[rows].argmin()])
        return cycle.choose(pod, plan)

    def _undo(self, found: Placement) -> None:
        for _, hold in found.holds:
            self._state.unplace(hold.uid)
        for _, victims in found.victims:
            for victim in victims:
                self._state.place(victim)


def bulk(pod: Pod) -> tuple[int, int, int]:
    """For placing the largest first: by GPUs and their like, then cpu, then memory."""
    asked = dict(pod.shape.requests.plain)
    devices = sum(amount for name, amount in asked.items() if "/" in name)
    return devices, asked.get("cpu", 0), asked.get("memory", 0)
