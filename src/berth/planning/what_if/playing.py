"""One run of the simulator: the cluster comes to rest, is changed, and comes to rest again."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from berth.api.core.node import Node
from berth.api.core.owners import OwnerKey
from berth.offline.controller_manager.jobs import JobController
from berth.offline.controller_manager.manager import ControllerManager
from berth.offline.controller_manager.order import Order
from berth.offline.controllers.workloads import unborn
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Simulation, prepare, run_to_end, summed_up
from berth.planning.what_if.autoscaler import autoscaler_of
from berth.planning.what_if.draining import Drain, Removal
from berth.planning.what_if.edits import delete_pods, editable
from berth.planning.what_if.job_sizes import spec_with_size
from berth.planning.what_if.judging import Judge
from berth.planning.what_if.new_nodes import NewNode, join
from berth.planning.what_if.releases import apply_release
from berth.planning.what_if.scaling import resize
from berth.planning.what_if.upgrading import Upgrade, upgrade
from berth.planning.what_if.verdict import Finding
from berth.pods.gang.batches import bulk

_PODS_A_NODE = 110


@dataclass(frozen=True)
class Changes:
    """What happens to the cluster, in this order."""

    new_nodes: list[NewNode] = field(default_factory=list)
    release: Inputs | None = None
    sizes: list[tuple[OwnerKey, int]] = field(default_factory=list)
    failed: list[Node] = field(default_factory=list)
    drained: list[Node] = field(default_factory=list)
    upgraded: list[Node] = field(default_factory=list)
    surge: int = 1
    deletes_empty_dirs: bool = False


class Play:
    """The cluster in one order of events. It is at rest once it is made."""

    def __init__(self, given: Inputs, now: float, order: Order) -> None:
        self._started, self._order = time.perf_counter(), order
        self._inputs = inputs = editable(given)
        self.autoscaler = autoscaler_of(inputs)
        prepared = prepare(inputs, order.seed, now)
        self._prepared = dataclasses.replace(prepared, pending=run_to_end(prepared, inputs))
        self.findings: list[Finding] = []
        self.drain: Drain | None = None
        self.outage: Drain | None = None
        self.upgrade: Upgrade | None = None
        admitting = prepared.admitting
        has_stopped_jobs = admitting is not None and admitting.store.preempted
        may_grow = self.autoscaler is not None and prepared.engine.pending()
        if prepared.simulator.victims or has_stopped_jobs or may_grow:
            self.manager.settle()

    @cached_property
    def manager(self) -> ControllerManager:
        """A cluster in which no pod is taken from its controller never needs it."""
        manager = ControllerManager(self._prepared, self._inputs, self._order)
        manager.at_rest = self._grow
        return manager

    def result(self) -> Simulation:
        """How things stand now."""
        prepared = self._prepared
        if "manager" not in vars(self):
            return summed_up(prepared, prepared.pending, self._inputs, self._started)
        manager, pods = self.manager, dict(self.manager.store.listed)
        for each in manager.controllers.values():
            for uid, pod in each.refused.items():
                if uid not in manager.store.pods:
                    pods[uid] = pod
                    prepared.simulator.decided.pop(uid, None)
        if prepared.admitting is not None:
            prepared.admitting.credit_victims(list(pods.values()))
            prepared.admitting.conclude()
        found = summed_up(prepared, pods.values(), self._inputs, self._started)
        remarks = self.autoscaler.remarks if self.autoscaler else {}
        for index, outcome in enumerate(found.outcomes if remarks else []):
            if remark := remarks.get(outcome.pod.uid):
                found.outcomes[index] = dataclasses.replace(
                    outcome, message=f"{outcome.message} ({remark})"
                )
        return found

    def judge_as_it_is(self, result: Simulation) -> list[Finding]:
        """What placing the pending pods does to those that ran."""
        if "manager" not in vars(self):
            return []
        known = [each.workload.metadata.uid for each in result.workloads]
        return list(Judge(self.manager, result).findings((), set(known)))

    def change(self, changes: Changes, progress: Callable[[int], None]) -> Simulation:
        manager, store = self.manager, self.manager.store
        store.provision_earlier()
        for pod in [each for each in store.pods.values() if each.terminating]:
            store.delete(pod, "deleted")
        manager.settle()
        manager.mark()
        views = list(store.admitting.engine.view.workloads()) if store.admitting else []
        admitted, known = {e.uid for e in views if e.reserved_in}, {each.uid for each in views}

        if changes.new_nodes:
            join(manager, changes.new_nodes)
            manager.settle()
        if changes.release is not None:
            self.findings += apply_release(manager, changes.release)
        for key, size in changes.sizes:
            if key not in store.inputs.apps:  # A hook held up the release that has it.
                continue
            controller = manager.controller(key)  # It must first see the object as it was.
            if isinstance(controller, JobController) and controller.app.parts:
                controller.resize(spec_with_size(controller.job, size))
            else:
                resize(store.inputs, key, size)
            manager.apply(store.inputs.apps[key])
        manager.settle()
        outage, drain = Removal(manager, changes.failed), None
        outage.vanish()
        manager.settle()
        if changes.drained:
            if not (drain := Removal(manager, changes.drained)).drain(in_turn=True):
                drain.force()
            self.findings += (each.as_finding() for each in drain.budgets if each.blocks)
        if nodes := [each for each in changes.upgraded if each.name in store.engine.nodes]:
            self.upgrade = upgrade(manager, nodes, changes.surge, progress)
            self.findings += self.upgrade.findings()

        after = self.result()
        judge = Judge(manager, after)
        for each in judge.findings(admitted, known):
            is_accepted = each.kind == "data-lost" and changes.deletes_empty_dirs
            self.findings.append(each._replace(level="note") if is_accepted else each)
        self.outage = outage.outcome(judge) if changes.failed else None
        self.drain = drain.outcome(judge) if drain else None
        self.findings += self._returns()
        return after

    @property
    def loses_work(self) -> bool:
        """Whether the change itself removes a pod, or data, that nothing replaces."""
        losses = (each for each, _ in self.manager.losses)
        removed = {str(each.pod) for each in losses if each.cause in ("evicted", "vanished")}
        return any(
            each.level == "fails" and not removed.isdisjoint(each.pods)
            for each in self.findings
            if each.kind in ("pod-lost", "data-lost")
        )

    def fails_in_any_order(self) -> bool:
        """Whether it loses work, is refused, or has a new pod with no room even if it is first."""
        store, failures = self.manager.store, [e for e in self.findings if e.level == "fails"]
        if self.loses_work or any(each.kind == "apply-refused" for each in failures):
            return True
        named = {name for each in failures for name in each.pods}
        with store.engine.trial() as trial:
            trial.remove(*(uid for uid in store.made if uid in store.engine.placed))
            for uid in [each for each in store.made if each in store.waiting and each in named]:
                pod = store.pods[uid]
                # Where other pods go may be what lets it in, or keeps it out.
                if pod.shape.spread or pod.shape.pod_terms.affinity:
                    continue
                if not (store.engine.obstacle(pod) or isinstance(trial.place(pod), str)):
                    return True
                trial.remove(*([uid] if uid in store.engine.placed else []))
        return False

    def has_room_twice(self) -> bool:
        """Whether no new pod had to wait, and a second of each would fit, the smallest first."""
        manager, store = self.manager, self.manager.store
        if store.has_waited or manager.has_refused or store.order.mattered:
            return False
        made = list(store.made)
        # The pods of one DaemonSet each have a node of their own, so none competes with another.
        owners = {manager.key_of(store.pods[uid]) for uid in made}
        if len(owners) == 1 and (owner := owners.pop()) and owner[0] == "DaemonSet":
            return True
        if self.upgrade is not None:  # Only so many nodes' pods are ever on the move at once.
            made = made[-_PODS_A_NODE * max(1, self.upgrade.surge) :]
        with store.engine.trial() as trial:
            for pod in sorted(map(store.pods.__getitem__, made), key=bulk):
                twin = replace(unborn(pod), uid=f"{pod.uid}#twin")
                # A new node's daemons come first, whatever the order.
                if self.upgrade and pod.owner and pod.owner.kind == "DaemonSet":
                    continue
                # A twin would share the pod's own devices, and so prove nothing.
                if pod.shape.device_claims or store.engine.obstacle(pod):
                    return False
                if not isinstance(trial.place(twin), str):
                    return False
        return True

    def inputs_after(self) -> Inputs:
        """The cluster as it is left, but with no node for the pods that the run placed."""
        manager, store = self.manager, self.manager.store
        inputs = editable(self._inputs)
        delete_pods(inputs, store.gone.values())
        for key in manager.controllers:
            if key in inputs.apps:
                inputs.order[key] = None
        for uid, pod in store.made.items():
            controller = manager.controllers.get(manager.key_of(pod) or ("", "", ""))
            if not (isinstance(controller, JobController) and controller.is_queued):
                inputs.pods[uid] = inputs.unstored[uid] = pod
                inputs.order[uid] = None
        return inputs

    def _grow(self) -> bool:
        if self.autoscaler is None or not self.manager.store.waiting:
            return False
        join(self.manager, added := self.autoscaler.grow(self._prepared.engine))
        return bool(added)

    def _returns(self) -> Iterator[Finding]:
        for each in self.drain.pods if self.drain else []:
            if each.fate == "returns":
                message = f"it is back on {each.node} after the drain, since {each.message}"
                yield Finding("note", "pod-returns", f"Pod {each.pod}", message, (str(each.pod),))
