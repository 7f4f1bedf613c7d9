"""Finds a node for every pod of a job, by the cycle that places any pod. Nothing stays changed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.pod import Pod
from berth.pods.cycle import Cycle, reserve
from berth.pods.failure import Failure
from berth.pods.gangs.batches import Batch, NoRoom, Placement
from berth.pods.gangs.ceiling import Ceiling, Ceilings
from berth.pods.gangs.holds import Lift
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
        return self._ceilings.of(self._plan(_without_volumes(pod)))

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
        best = self._try(_Approach(order, hints, packs), preempts)
        if isinstance(best, NoRoom):
            others = self._other_approaches(order, best, bool(hints))
            best = next(self._placements(others, preempts), best)
        if isinstance(best, Placement) and best.needs_order:
            sturdier = self._placements(self._dependents_last(order), preempts)
            return next((each for each in sturdier if not each.needs_order), best)
        return best

    def _placements(self, approaches: Iterable[_Approach], preempts: bool) -> Iterator[Placement]:
        outcomes = (self._try(each, preempts) for each in approaches)
        return (each for each in outcomes if isinstance(each, Placement))

    def _dependents_last(self, order: Sequence[Batch]) -> Iterator[_Approach]:
        free = [each for each in order if not _counts_others(each.pod)]
        order = free + [each for each in reversed(order) if _counts_others(each.pod)]
        yield _Approach(order, {})
        spread = (rule.topology_key for each in order for rule in each.pod.shape.spread)
        for domain in self._domains(order[0], chain(_affinity_keys(order), spread)):
            yield _Approach(order, {}, start=domain)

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
            for domain in self._domains(order[0], _affinity_keys(order)):
                yield _Approach(order, {}, start=domain)

    def _domains(self, first: Batch, keys: Iterator[str]) -> Iterator[Mask]:
        """Those of the first key that could take the first pod, roomiest first."""
        if (key := next(keys, None)) is None:
            return
        ids = self._state.nodes.label(key).ids
        room = np.bincount(ids, self.ceiling(first.pod).by_row)
        room[0] = 0  # The nodes without the label.
        most = min(int(np.count_nonzero(room)), _MOST_DOMAINS)
        for domain in np.argsort(-room, kind="stable")[:most].tolist():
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
            return found._replace(needs_order=self._needs_order(approach.order, found))

    def _needs_order(self, batches: Sequence[Batch], found: Placement) -> bool:
        """The holds are on their nodes. Pods that are all alike fit in any order."""
        if len({(each.pod.shape, each.pod.labels) for each in batches}) < 2:
            return False
        kinds = {(p.shape, p.labels, p.node_name): p for _, p in found.holds if _counts_others(p)}
        for hold in kinds.values():
            pod = _without_volumes(replace(hold, node_name=""))
            with Lift(self._state) as lift:
                lift.take([hold.uid])
                row = self._state.nodes.by_name[hold.node_name]
                if not self._cycle.admits(pod, self._plan(pod), row):
                    return True
        return False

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


def _without_volumes(pod: Pod) -> Pod:
    return pod if pod.shape.volumes is None else replace(pod, shape=pod.shape.with_volumes(()))


def _affinity_keys(order: Sequence[Batch]) -> Iterator[str]:
    return (term.topology_key for each in order for term in each.pod.shape.pod_terms.affinity)


def _counts_others(pod: Pod) -> bool:
    """Anti-affinity does too, but alike whichever pod comes first."""
    return bool(pod.shape.pod_terms.affinity) or any(each.hard for each in pod.shape.spread)


def bulk(pod: Pod) -> tuple[int, int, int]:
    """For placing the largest first: by GPUs and their like, then cpu, then memory."""
    asked = dict(pod.shape.requests.plain)
    devices = sum(amount for name, amount in asked.items() if "/" in name)
    return devices, asked.get("cpu", 0), asked.get("memory", 0)
