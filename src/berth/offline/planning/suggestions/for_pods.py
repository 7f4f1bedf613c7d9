"""Suggestions for pods, by trials in an engine that is left as it was found."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
from msgspec.structs import replace

from berth.api.defaulting import Defaulter
from berth.api.errors import FieldError
from berth.api.kueue import names
from berth.api.pod import Pod
from berth.api.shape import Shape, shape_of
from berth.offline.loading import Inputs
from berth.offline.planning.suggestions.change import Changes, Suggestion, edited
from berth.offline.planning.suggestions.node_changes import AddNodes, Uncordon
from berth.offline.planning.suggestions.pod_changes import RemoveGate
from berth.offline.planning.suggestions.pod_leads import PodLeads
from berth.offline.planning.suggestions.search import Lead, OutOfTrials, Start, search, utmost
from berth.pods.engine import PodEngine
from berth.pods.plugin import PluginError
from berth.pods.trial import Trial
from berth.pods.views import Indexes

# In pods placed. A trial that fails costs as much as several that succeed.
_EFFORT = 20_000
_COST_OF_A_TRIAL = 20


def suggest_for_pods(inputs: Inputs, engine: PodEngine, pods: Sequence[Pod]) -> list[Suggestion]:
    """Changes that would let all of these pending pods start, beside what the engine has placed.

    `engine` was made from `inputs`, as a finished Simulation's is. The pods should be alike.
    """
    if any(pod.uid in engine.state.placed for pod in pods):
        return []
    subject = WaitingPods(inputs, engine, pods)
    return [each for each in search(subject) if subject.is_admissible(each.changes)]


class WaitingPods:
    def __init__(self, inputs: Inputs, engine: PodEngine, pods: Sequence[Pod]) -> None:
        self._inputs, self._engine, self._pods = inputs, engine, pods
        self._leads = PodLeads(inputs, engine.state)
        self._starts: dict[Changes, Start | None] = {}
        self._effort = _EFFORT

    def attempt(self, changes: Changes) -> Start | None:
        if changes not in self._starts:
            self._spend()
            self._starts[changes] = self._start(changes, self._edited(changes))
        return self._starts[changes]

    def leads(self, changes: Changes, focus: Indexes | None) -> list[Lead]:
        self._spend()
        changes = utmost(changes)
        engine, pods = self._engine, self._edited(changes)
        with suppress(PluginError), self._cluster(changes) as (trial, added):
            placed = len(self._place(trial, pods)[0])
            pod = pods[placed]
            if engine.obstacle(pod):
                gates = (each for each in pod.shape.gates if not each.startswith(names.GROUP))
                return [Lead(tuple(map(RemoveGate, gates)))]
            # One pod needs one node, so its search keeps to those that it has set out to open.
            if len(added) or focus is None or len(pods) > 1:
                focus = added if len(added) else engine.state.nodes.alive.nonzero()[0]
            found = self._leads.of(pod, engine.assess(pod).rejections, focus, len(pods) - placed)
            return [each for each in found if not (len(added) and _adds_nodes(each))]
        return []

    def is_admissible(self, changes: Changes) -> bool:
        """A LimitRange may refuse the changed pod, and a RuntimeClass may undo the change."""
        admit = Defaulter(self._inputs.policies.values()).admit
        if not self._inputs.policies or admit(self._pods[0]).fault:
            return True
        return self._start(changes, list(map(admit, self._edited(changes)))) is not None

    def _spend(self) -> None:
        if self._effort <= 0:
            raise OutOfTrials
        self._effort -= _COST_OF_A_TRIAL

    def _edited(self, changes: Changes) -> list[Pod]:
        @cache
        def reshaped(shape: Shape, namespace: str) -> Shape:
            with suppress(FieldError):
                return shape_of(edited(shape.spec(), changes), namespace)
            return shape

        shapes = ((pod, reshaped(pod.shape, pod.namespace)) for pod in self._pods)
        return [replace(pod, shape=shape, usage=shape.requests.usage) for pod, shape in shapes]

    def _start(self, changes: Changes, pods: list[Pod]) -> Start | None:
        with suppress(PluginError), self._cluster(changes) as (trial, _):
            nodes, victims = self._place(trial, pods)
            if len(nodes) == len(pods):
                return Start(frozenset(nodes), tuple(victims))
        return None

    @contextmanager
    def _cluster(self, changes: Changes) -> Iterator[tuple[Trial, Indexes]]:
        """Also gives the rows of the nodes that were added."""
        engine, state = self._engine, self._engine.state
        added = [new for each in changes if isinstance(each, AddNodes) for new in each.new_nodes()]
        opened = [node for each in changes if isinstance(each, Uncordon) for node in each.opened()]
        fittings = [each for new in added for each in new.fittings.values()]
        self._effort -= len(added) + len(opened)
        try:
            for each in fittings:
                state.learn(each, exists=True)
            with engine.trial() as trial:
                for node in (*opened, *(new.node for new in added)):
                    trial.add_node(node)
                for daemon in (pod for new in added for pod in new.pods):
                    self._effort -= 1
                    if not engine.obstacle(daemon):
                        trial.place(daemon)
                rows = [state.nodes.by_name[new.node.name].index for new in added]
                yield trial, np.array(rows, dtype=np.intp)
        finally:
            for each in fittings:
                state.learn(each, exists=False)

    def _place(self, trial: Trial, pods: list[Pod]) -> tuple[list[str], list[str]]:
        """Stops at the first pod that cannot start. Gives the nodes so far, and the victims."""
        nodes: list[str] = []
        victims: list[str] = []
        for pod in pods:
            self._effort -= 1
            if self._engine.obstacle(pod):
                break
            outcome = trial.place(pod)
            if not isinstance(outcome, str) and outcome.candidates:
                self._effort -= _COST_OF_A_TRIAL
                for victim in outcome.candidates[int(outcome.candidates.leaders()[0])].victims:
                    trial.remove(victim.uid)
                    victims.append(str(victim))
                outcome = trial.place(pod)
            if not isinstance(outcome, str):
                break
            nodes.append(outcome)
        return nodes, victims


def _adds_nodes(lead: Lead) -> bool:
    return any(isinstance(each, AddNodes) for each in lead.changes)
