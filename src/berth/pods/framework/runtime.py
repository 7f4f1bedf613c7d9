"""A profile's plugins, and the plan that they make for all the pods that look alike."""

from collections.abc import Callable, Hashable, Mapping
from operator import attrgetter
from typing import TypeAlias

from msgspec import Struct

from berth.api.core.constraints import Value
from berth.api.core.pod import Pod
from berth.api.core.shape import Shape
from berth.api.core.taints import COMPARISONS
from berth.config.scheduler.profiles import Profile
from berth.config.scheduler.schema import Extender
from berth.pods.bounded_cache import BoundedCache
from berth.pods.budget import cost_of
from berth.pods.cache.state import ClusterState
from berth.pods.cache.views import Mask, Nodes
from berth.pods.framework.interface import (
    Depends,
    Plugin,
    Reason,
    Refusal,
    Rejections,
    Sees,
    lack_of,
)

_PLANS = 512
_PARTS = 256  # Older entries only fill the processor's cache.
_POD_RULE_PARTS = 4096  # There is one for each workload, and they are slow to make.
_KEYS: dict[Sees, Callable[[Pod], Hashable]] = {
    Sees.REQUESTS: attrgetter("shape.requests"),
    Sees.NODE_RULES: attrgetter(
        *("shape.node_choice", "shape.node_preferences", "shape.tolerations"),
        *("shape.host_ports", "shape.node_features"),
    ),
    Sees.POD_RULES: attrgetter(
        *("namespace", "labels", "owner", "shape.pod_terms", "shape.spread"),
        *("shape.node_choice", "shape.tolerations"),
    ),
}


# A plugin leads back to the caches that hold these, so the collector must see through them.
class Rule(Value, frozen=True, gc=True):
    """A plugin's filter or score for one need. It is the key of its own cached result."""

    plugin: Plugin
    need: Hashable
    weight: int = 0


class Tier(Value, frozen=True, gc=True):
    """Rules whose results go stale together."""

    filters: tuple[Rule, ...]
    scores: tuple[Rule, ...]


class Plan(Struct, eq=False):
    """The rules for one kind of pod: what upstream's PreFilter and PreScore leave to be run."""

    profile: "Framework"
    refusal: Refusal | None
    filters: tuple[Rule, ...]  # In the profile's order.
    scores: tuple[Rule, ...]
    by_nodes: Tier
    by_row: Tier
    each_time: Tier
    relative: tuple[Rule, ...]
    refused_by: Rule | None = None
    extenders: tuple[Extender, ...] = ()  # Those that take an interest in such a pod.
    work: float = 0.0  # Of each attempt, whatever is cached.
    # Other objects, which change, say where the pod may go. Such a plan serves one attempt.
    has_claims: bool = False


class _Narrowing(Plugin):
    """Stands for a plugin that named the only nodes worth trying."""

    depends = Depends.NODES
    retry_on = frozenset()

    def __init__(self, plugin: Plugin, state: ClusterState) -> None:
        super().__init__(None, state)
        self.name, self.sees = plugin.name, plugin.sees

    def filter(self, need: frozenset[str], nodes: Nodes) -> Rejections:
        reason = Reason(f"node(s) didn't satisfy plugin(s) [{self.name}]")
        return [(~self.state.nodes.named(need), reason)]

    def describe(self, need: frozenset[str], reason: Reason, rejected: Mask) -> str:
        return f"asks by name for {', '.join(sorted(need))}"


class _Step(Struct):
    """One of a plugin's `pre_` methods, and where the rule that it gives belongs."""

    ask: Callable[[Pod], Hashable]
    plugin: Plugin
    weight: int  # 0 for a filter.
    slot: int  # Into: the filters of each tier, the scores of each tier, the relative scores.


def _step(ask: Callable[[Pod], Hashable], plugin: Plugin, weight: int = 0) -> _Step:
    tier = {Depends.NODES: 0, Depends.ROW: 1, None: 2}.get(plugin.depends, 2)
    slot = tier if not weight else 6 if plugin.is_relative else 3 + tier
    return _Step(ask, plugin, weight, slot)


# Rules, each behind its step's place in the profile and its slot.
_Part: TypeAlias = list[tuple[int, int, Rule]]


class _Steps:
    """The steps of the plugins that see the same of a pod, and what they gave for recent pods."""

    def __init__(self, steps: list[_Step], sees: Sees) -> None:
        self._steps = [(at, step) for at, step in enumerate(steps) if step.plugin.sees is sees]
        most = _POD_RULE_PARTS if sees is Sees.POD_RULES else _PARTS
        self.known: BoundedCache[Hashable, _Part] = BoundedCache(most)

    def ask(self, pod: Pod) -> _Part:
        part = []
        for at, step in self._steps:
            if (need := step.ask(pod)) is not None:
                part.append((at, step.slot, Rule(step.plugin, need, step.weight)))
        return part

    def ask_once(self, key: Hashable, pod: Pod) -> _Part:
        part = self.known.get(key)
        return self.known.put(key, self.ask(pod)) if part is None else part


class Framework:
    """One profile's plugins, as upstream's type of this name."""

    def __init__(
        self,
        profile: Profile,
        extenders: tuple[Extender, ...],
        plugin_types: Mapping[str, type[Plugin]],
        state: ClusterState,
    ) -> None:
        self.name = profile.name
        self._state, self._extenders = state, extenders
        self._compares_taints = state.features.taint_toleration_comparison_operators
        used = dict.fromkeys(name for names in profile.plugins.values() for name in names)
        plugins = {name: plugin_types[name](profile.args[name], state) for name in used}
        for plugin in plugins.values():
            plugin.profile_filters = profile.plugins["filter"]
        self.at = {
            point: [plugins[name] for name in names] for point, names in profile.plugins.items()
        }
        # Most plugins leave most hooks as they are, and those need no call.
        self._gates = [each for each in self.at["preEnqueue"] if _overrides(each, "pre_enqueue")]
        narrowers = [each for each in self.at["preFilter"] if _overrides(each, "narrow")]
        self.reservers = {each for each in self.at["reserve"] if _overrides(each, "reserve")}
        self.fixes_ties = any(each.fixes_ties for each in plugins.values())
        self.tells_pods_apart = any(each.tells_pods_apart for each in plugins.values())
        self.kinds = tuple(kind for each in plugins.values() for kind in each.reads)
        steps = [
            *(_step(each.narrow, _Narrowing(each, state)) for each in narrowers),
            *(_step(each.pre_filter, each) for each in self.at["filter"]),
            *(_step(each.pre_score, each, profile.weights[each.name]) for each in self.at["score"]),
        ]
        self._steps = {sees: _Steps(steps, sees) for sees in Sees}
        self._keyed = [(key, self._steps[sees]) for sees, key in _KEYS.items()]
        self._of_claims, self._of_whole_pod = self._steps[Sees.CLAIMS], self._steps[Sees.WHOLE_POD]
        self._plans: BoundedCache[Hashable, Plan] = BoundedCache(_PLANS)
        self._groupings = state.groupings

    def gate(self, pod: Pod) -> str:
        """Why the pod stays out of the queue, if it does."""
        if pod.shape.unknown_field and not pod.shape.gates:
            return ""  # Its attempt names the field. A plugin would give a misleading reason.
        for plugin in self._gates:
            if (why := plugin.pre_enqueue(pod)) and not self._lacks(plugin):
                return why
        return ""

    def plan(self, pod: Pod) -> Plan:
        if self._groupings != self._state.groupings:
            self._groupings = self._state.groupings
            self._plans.clear()
            for steps in self._steps.values():
                steps.known.clear()
        if pod.shape.has_claims or self.tells_pods_apart:
            return self._build(pod)
        key = pod.shape, pod.namespace, pod.labels, pod.owner, pod.node_name, pod.fault
        if (plan := self._plans.get(key)) is None:
            plan = self._build(pod)
            if not self._has_claims(pod.shape):
                self._plans.put(key, plan)
        return plan

    def _has_claims(self, shape: Shape) -> bool:
        served = self._state.device_resources
        return shape.has_claims or (
            bool(served) and any(name in served for name, _ in shape.requests.plain)
        )

    def _build(self, pod: Pod) -> Plan:
        if pod.fault:
            return self._refused("", pod.fault)
        excess, work = cost_of(pod.shape, len(self._state.nodes.rows))
        if why := _unhonoured(pod.shape, self._compares_taints) or excess:
            return self._refused("", why)
        filters: list[Rule] = []
        scores: list[Rule] = []
        slots: list[tuple[Rule, ...]] = [()] * 7
        has_claims, unserved = self._has_claims(pod.shape), self._state.unserved
        for _, slot, rule in self._rules(pod, has_claims):
            # Only a filter shows a need: DynamicResources scores every pod, if only with 0.
            if unserved and not rule.weight and (lack := self._lacks(rule.plugin)):
                return self._refused(rule.plugin.name, lack)
            if type(rule.need) is Refusal:
                return self._refused(rule.plugin.name, rule.need.text, rule)
            (scores if rule.weight else filters).append(rule)
            slots[slot] += (rule,)
        by_nodes, by_row, each_time = map(Tier, slots[:3], slots[3:6])
        return Plan(
            self,
            None,
            tuple(filters),
            tuple(scores),
            by_nodes,
            by_row,
            each_time,
            slots[6],
            extenders=self.extenders_for(pod),
            work=work,
            has_claims=has_claims,
        )

    def _rules(self, pod: Pod, has_claims: bool) -> _Part:
        """In the profile's order."""
        rules = self._of_whole_pod.ask(pod)
        rules += self._of_claims.ask(pod) if has_claims else self._of_claims.ask_once(None, pod)
        for key, steps in self._keyed:
            rules += steps.ask_once(key(pod), pod)
        rules.sort()
        return rules

    def _refused(self, plugin: str, why: str, rule: Rule | None = None) -> Plan:
        empty = Tier((), ())
        names = rule.need.names if rule and isinstance(rule.need, Refusal) else ()
        return Plan(self, Refusal(why, plugin, names), (), (), empty, empty, empty, (), rule)

    def _lacks(self, plugin: Plugin) -> str:
        for kind in plugin.reads:
            if kind in self._state.unserved:
                return lack_of(kind)
        return ""

    def extenders_for(self, pod: Pod) -> tuple[Extender, ...]:
        if not self._extenders:
            return ()
        spec = pod.shape.spec()
        asked = {
            name
            for each in spec.containers + spec.init_containers
            for name in (*each.resources.requests, *each.resources.limits)
        }
        return tuple(
            extender
            for extender in self._extenders
            if not extender.managed_resources
            or any(each.name in asked for each in extender.managed_resources)
        )


def _unhonoured(shape: Shape, compares_taints: bool) -> str:
    if shape.unknown_field:
        return f"berth does not know spec.{shape.unknown_field}, which may bear on placement"
    for index, each in enumerate(shape.tolerations):
        if each.operator in COMPARISONS and not compares_taints:
            return (
                f'spec.tolerations[{index}].operator: "{each.operator}" needs the'
                " TaintTolerationComparisonOperators feature gate, which is off"
            )
    return ""


def _overrides(plugin: Plugin, method: str) -> bool:
    return getattr(type(plugin), method) is not getattr(Plugin, method)
