"""One pod's filters, for a planner that asks about it many times and counts room by itself."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.api.core.requests import Amounts
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Mask
from berth.pods.cycle import SchedulingCycle, reserve
from berth.pods.framework.interface import Depends, PluginError, Reservation
from berth.pods.framework.runtime import Plan, Rule
from berth.pods.plugins.devices.plugin import DynamicResources
from berth.pods.plugins.inter_pod_affinity import InterPodAffinity
from berth.pods.plugins.node_resources_fit import Needs, NodeResourcesFit
from berth.pods.plugins.pod_topology_spread import PodTopologySpread


class Standing(NamedTuple):
    """What no other pod's move changes about a pod."""

    refusal: str  # Why no node is worth trying, if that is so.
    eligible: Mask  # The nodes that it could ever go to.
    needs: Amounts  # Of what nodes list as allocatable.


class PodFilters:
    """The filters of a pod that has no node, apart from that on a node's allocatable resources."""

    def __init__(self, pod: Pod, cycle: SchedulingCycle, state: ClusterState) -> None:
        self._pod, self._cycle, self._state = pod, cycle, state
        self._kept: tuple[int, Plan] | None = None

    def standing(self) -> Standing:
        nodes = self._state.nodes
        try:
            plan = self._cycle.plan(self._pod)
            fixed = plan.by_nodes.filters
            eligible = nodes.memo((Standing, fixed), lambda: self._passing(fixed))
        except PluginError as error:
            return Standing(str(error), np.zeros_like(nodes.alive), ())
        if plan.refusal is not None:
            return Standing(plan.refusal.text, np.zeros_like(nodes.alive), ())
        needs: Needs = ()
        for rule in plan.filters:
            if isinstance(rule.plugin, NodeResourcesFit):
                needs = rule.need  # type: ignore[assignment]
        # Where devices may serve a resource, only their plugin can count it.
        return Standing("", eligible, tuple((n, size) for n, size, _, dra in needs if not dra))

    def passing(self) -> Mask:
        """The nodes that no filter rejects for the pods that are there now."""
        try:
            if (plan := self._plan()).refusal is None:
                return self._passing(plan.filters)
        except PluginError:
            pass
        return np.zeros_like(self._state.nodes.alive)

    def hopeless(self) -> Mask:
        """The nodes that reject it whichever pods leave."""
        found = ~self._state.nodes.alive
        with suppress(PluginError):
            for rule in self._plan().filters:
                if not isinstance(rule.plugin, DynamicResources):  # Devices go with a moved pod.
                    for mask, reason in self._cycle.score_cache.rejections(rule):
                        found = found if reason.eviction_helps else found | mask
        return found

    def reserve(self, pod: Pod, node: str) -> tuple[Reservation, ...] | None:
        """For `Trial.add`, on an eligible node. None if a filter rejects it."""
        row = self._state.nodes.by_name.get(node)
        try:
            plan = self._plan()
            if row and plan.refusal is None and self._cycle.score_cache.passes(plan, row):
                return reserve(pod, plan, row)
        except PluginError:
            pass
        return None

    def excess_skews(self) -> list[int]:
        """By how much each hard spread constraint is broken."""
        for rule in self._plan().filters:
            if isinstance(rule.plugin, PodTopologySpread):
                return rule.plugin.excess_skews(rule.need)  # type: ignore[arg-type]
        return []

    def is_near(self, node: str) -> bool:
        """Whether its required pod affinity is met there."""
        row = self._state.nodes.by_name.get(node)
        for rule in self._plan().filters:
            if row is not None and isinstance(rule.plugin, InterPodAffinity):
                return rule.plugin.is_near(rule.need, row)  # type: ignore[arg-type]
        return True

    def _plan(self) -> Plan:
        if self._kept is not None and self._kept[0] == self._state.groupings:
            return self._kept[1]
        whole = self._cycle.plan(self._pod)
        changing = tuple(
            each
            for each in whole.filters
            if each.plugin.depends is not Depends.NODES
            and not isinstance(each.plugin, NodeResourcesFit)
        )
        plan = replace(whole, filters=changing)
        if not plan.has_claims:
            self._kept = self._state.groupings, plan
        return plan

    def _passing(self, rules: tuple[Rule, ...]) -> Mask:
        passing = self._state.nodes.alive.copy()
        for rule in rules:
            for mask, _ in self._cycle.score_cache.rejections(rule):
                passing &= np.logical_not(mask)
        return passing
