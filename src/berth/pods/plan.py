"""A profile's plugins, and the plan that they make for all the pods that look alike."""

from collections.abc import Hashable, Mapping

from msgspec import Struct

from berth.api.constraints import Value
from berth.api.pod import Pod
from berth.config.profiles import Profile
from berth.config.schema import Extender
from berth.pods.bounded import BoundedCache
from berth.pods.plugin import Depends, Plugin, Reason, Refusal, Rejections
from berth.pods.state import ClusterState
from berth.pods.views import Mask, Nodes

_PLANS = 4096


class Rule(Value, frozen=True):
    """A plugin's filter or score for one need. It is the key of its own cached result."""

    plugin: Plugin
    need: Hashable
    weight: int = 0


class Tier(Value, frozen=True):
    """Rules whose results go stale together."""

    filters: tuple[Rule, ...]
    scores: tuple[Rule, ...]


class Plan(Struct, eq=False):
    profile: "Planner"
    refusal: Refusal | None
    filters: tuple[Rule, ...]  # In the profile's order.
    scores: tuple[Rule, ...]
    by_nodes: Tier
    by_row: Tier
    each_time: Tier
    relative: tuple[Rule, ...]


class _Narrowing(Plugin):
    """Stands for a plugin that named the only nodes worth trying."""

    depends = Depends.NODES
    retry_on = frozenset()

    @property
    def name(self) -> str:
        return str(self.args)

    def filter(self, need: frozenset[str], nodes: Nodes) -> Rejections:
        reason = Reason(f"node(s) didn't satisfy plugin(s) [{self.name}]")
        return [(~self.state.nodes.named(need), reason)]

    def describe(self, need: frozenset[str], reason: Reason, rejected: Mask) -> str:
        return f"asks by name for {', '.join(sorted(need))}"


class Planner:
    def __init__(
        self,
        profile: Profile,
        extenders: tuple[Extender, ...],
        plugin_types: Mapping[str, type[Plugin]],
        state: ClusterState,
    ) -> None:
        self.name = profile.name
        self._state, self._extenders = state, extenders
        used = dict.fromkeys(name for names in profile.plugins.values() for name in names)
        plugins = {name: plugin_types[name](profile.args[name], state) for name in used}
        self.at = {
            point: [plugins[name] for name in names] for point, names in profile.plugins.items()
        }
        self._weighted = [(plugin, profile.weights[plugin.name]) for plugin in self.at["score"]]
        # Most plugins leave most hooks as they are, and a call costs more than this check.
        self._gates = [p for p in self.at["preEnqueue"] if _overrides(p, "pre_enqueue")]
        self._narrowers = [
            (plugin, _Narrowing(plugin.name, state))
            for plugin in self.at["preFilter"]
            if _overrides(plugin, "narrow")
        ]
        self._plans: BoundedCache[Hashable, Plan] = BoundedCache(_PLANS)
        self._groupings = state.groupings

    def gate(self, pod: Pod) -> str:
        """Why the pod stays out of the queue, if it does."""
        for plugin in self._gates:
            if why := plugin.pre_enqueue(pod):
                return why
        return ""

    def plan(self, pod: Pod) -> Plan:
        if self._groupings != self._state.groupings:
            self._groupings = self._state.groupings
            self._plans.clear()
        key = pod.shape, pod.namespace, pod.labels, pod.owner, pod.node_name, pod.fault
        return self._plans.get(key) or self._plans.put(key, self._build(pod))

    def _build(self, pod: Pod) -> Plan:
        if fault := pod.fault or self._needs_extender(pod):
            return self._refused("", fault)
        filters, scores = [], []
        for plugin, narrowing in self._narrowers:
            names = plugin.narrow(pod)
            if isinstance(names, Refusal):
                return self._refused(plugin.name, names.text)
            if names is not None:
                filters.append(Rule(narrowing, names))
        for plugin in self.at["filter"]:
            if (need := plugin.pre_filter(pod)) is not None:
                filters.append(Rule(plugin, need))
        for plugin, weight in self._weighted:
            if (need := plugin.pre_score(pod)) is not None:
                scores.append(Rule(plugin, need, weight))
        for rule in filters + scores:
            if type(rule.need) is Refusal:
                return self._refused(rule.plugin.name, rule.need.text)

        tiers: tuple[tuple[list[Rule], list[Rule]], ...] = ([], []), ([], []), ([], [])
        relative = []
        for side, rules in enumerate((filters, scores)):
            for rule in rules:
                depends = rule.plugin.depends
                if side and rule.plugin.is_relative:
                    relative.append(rule)
                else:
                    tier = 0 if depends is Depends.NODES else 1 if depends is Depends.ROW else 2
                    tiers[tier][side].append(rule)
        by_nodes, by_row, each_time = [Tier(tuple(one), tuple(other)) for one, other in tiers]
        return Plan(
            self, None, tuple(filters), tuple(scores), by_nodes, by_row, each_time, tuple(relative)
        )

    def _refused(self, plugin: str, why: str) -> Plan:
        empty = Tier((), ())
        return Plan(self, Refusal(why, plugin), (), (), empty, empty, empty, ())

    def _needs_extender(self, pod: Pod) -> str:
        for extender in self._extenders:
            spec = pod.shape.spec()
            managed = {resource.name for resource in extender.managed_resources}
            if not managed or any(
                managed & (each.resources.requests.keys() | each.resources.limits.keys())
                for each in spec.containers + spec.init_containers
            ):
                return "berth does not yet call scheduler extenders, and this pod needs one"
        return ""


def _overrides(plugin: Plugin, method: str) -> bool:
    return getattr(type(plugin), method) is not getattr(Plugin, method)
