"""Suggestions for pods, by trials in an engine that is left as it was found."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
from msgspec.structs import replace

from berth.api import names
from berth.api.core.defaulting import Defaulter
from berth.api.core.pod import Pod
from berth.api.core.shape import Shape, shape_of
from berth.api.errors import FieldError
from berth.cluster.explain.group import explain_group
from berth.cluster.explain.pod import victim_name
from berth.offline.inputs.loading import Inputs
from berth.planning.suggestions.asked import NOTHING, Asked
from berth.planning.suggestions.change import Advice, Changes, SuggestedChange, edited
from berth.planning.suggestions.node_changes import AddNodes, NodeChanges
from berth.planning.suggestions.pod_changes import RemoveGate
from berth.planning.suggestions.pod_fixes import PodFixes
from berth.planning.suggestions.search import CandidateFix, OutOfTrials, Start, search, utmost
from berth.pods.engine import PodEngine
from berth.pods.framework.interface import PluginError
from berth.pods.gang.batches import Batch, NoRoom, Placement
from berth.pods.queries import Indexes
from berth.pods.trial import Trial

# In pods placed. A trial that fails costs as much as several that succeed.
_EFFORT = 20_000
_COST_OF_A_TRIAL = 20


def suggest_for_pods(
    inputs: Inputs, engine: PodEngine, pods: Sequence[Pod], asked: Asked = NOTHING
) -> Advice:
    """Changes that would let all of these pending pods start, beside what the engine has placed.

    `engine` was made from `inputs`, as a finished Simulation's is. The pods should be alike.
    """
    if any(pod.uid in engine.placed or engine.hold_for(pod) for pod in pods):
        return Advice()
    if (group := explain_group(engine, pods[0])) is not None:
        # A change is of use only if enough of the gang start after it.
        if isinstance(group, str) or group.starts:
            return Advice()
        more = [pod for pod in pods if pod not in group.fewest] if len(pods) > 1 else []
        pods = [*group.fewest, *more]
    found = search(subject := WaitingPods(inputs, engine, pods, asked=asked))
    sound = [
        each
        for each in found.suggestions
        if subject.is_admissible(each.changes) and asked.new_pods.isdisjoint(each.preempted)
    ]
    return Advice(sound, found.is_cut_short)


class WaitingPods:
    """Pods that wait, as the subject of a search."""

    def __init__(
        self,
        inputs: Inputs,
        engine: PodEngine,
        pods: Sequence[Pod],
        allows: Callable[[SuggestedChange], bool] = lambda _: True,
        is_job: bool = False,
        asked: Asked = NOTHING,
    ) -> None:
        """With `is_job`, they are as admission would start them, and nothing gates them."""
        self._inputs, self._engine, self._pods = inputs, engine, pods
        self._allows, self._is_job, self._asked = allows, is_job, asked
        self._fixes = PodFixes(inputs, engine)
        self._starts: dict[Changes, Start | None] = {}
        self._effort = _EFFORT

    def attempt(self, changes: Changes) -> Start | None:
        if changes not in self._starts:
            self._spend()
            self._starts[changes] = self._start(changes, self._edited(changes))
        return self._starts[changes]

    def candidate_fixes(self, changes: Changes, focus: Indexes | None) -> list[CandidateFix]:
        self._spend()
        changes = utmost(changes)
        pods = self._edited(changes)
        if gated := self._gated(pods):
            gates = (each for each in gated.shape.gates if not each.startswith(names.GROUP))
            found = [CandidateFix(tuple(map(RemoveGate, gates)))]
        else:
            try:
                found = self._past_the_filters(changes, pods, focus)
            except PluginError:
                return []
        return [
            each for each in self._asked.narrowed(found) if all(map(self._allows, each.changes))
        ]

    def _past_the_filters(
        self, changes: Changes, pods: list[Pod], focus: Indexes | None
    ) -> list[CandidateFix]:
        engine = self._engine
        with self._cluster(changes) as (trial, added):
            if self._is_job:
                pods = [engine.placer.add_claims(pod, trial) for pod in pods]
            nodes, _ = self._place(trial, pods)
            if len(nodes) == len(pods):  # They fit one by one, but not as a job is tried.
                rows = np.unique(engine.nodes.indexes(nodes))
                found = self._fixes.more_nodes(pods[0], rows, len(pods))
            else:
                # One pod needs one node, so its search keeps to those that it has set out to open.
                if len(added) or focus is None or len(pods) > 1:
                    focus = added if len(added) else engine.nodes.all().nonzero()[0]
                pod, left = pods[len(nodes)], len(pods) - len(nodes)
                found = self._fixes.of(pod, engine.assess(pod).rejections, focus, left)
            return [each for each in found if not (len(added) and _adds_nodes(each))]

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

    def _gated(self, pods: list[Pod]) -> Pod | None:
        return None if self._is_job else next(filter(self._engine.obstacle, pods), None)

    def _start(self, changes: Changes, pods: list[Pod]) -> Start | None:
        if self._gated(pods):
            return None
        with suppress(PluginError), self._cluster(changes) as (trial, _):
            is_alone = len(pods) == 1 and not self._is_job
            nodes, victims = self._place(trial, pods) if is_alone else self._place_together(pods)
            if (group := pods[0].group) is not None:
                trial.remove(*(each.uid for each in victims))
                if self._engine.groups.lacking(group.key):
                    return None
            # The same change would reach its siblings, and one of them waiting instead is no fix.
            if len(nodes) == len(pods) and not any(_are_siblings(pods[0], e) for e in victims):
                return Start(frozenset(nodes), tuple(dict.fromkeys(map(victim_name, victims))))
        return None

    def _place_together(self, pods: list[Pod]) -> tuple[list[str], list[Pod]]:
        """As admission tries a job."""
        placer, batches = self._engine.placer, [Batch(pod, 1, None) for pod in pods]
        found = placer.too_many(batches) or self._charged(placer.place(batches, {}))
        if (
            isinstance(found, NoRoom)
            and pods[0].shape.priority > self._engine.view.lowest_priority()
        ):
            found = self._charged(placer.place(batches, {}, preempts=True))
        if isinstance(found, NoRoom):
            return [], []
        victims = [victim for _, each in found.victims for victim in each]
        return [hold.node_name for _, hold in found.holds], victims

    def _charged(self, found: Placement | NoRoom) -> Placement | NoRoom:
        if isinstance(found, NoRoom):
            self._effort -= found.fitted
        else:
            self._effort -= len(found.holds) + _COST_OF_A_TRIAL * len(found.victims)
        return found

    @contextmanager
    def _cluster(self, changes: Changes) -> Iterator[tuple[Trial, Indexes]]:
        """Also gives the rows of the nodes that were added."""
        engine, nodes = self._engine, NodeChanges.of(changes)
        self._effort -= nodes.size
        with engine.trial() as trial:
            nodes.make(engine, trial)
            yield trial, engine.nodes.indexes(new.node.name for new in nodes.added)

    def _place(self, trial: Trial, pods: list[Pod]) -> tuple[list[str], list[Pod]]:
        """Stops at the first pod that cannot start. Gives the nodes so far, and the victims."""
        nodes: list[str] = []
        victims: list[Pod] = []
        for pod in pods:
            self._effort -= 1
            outcome = trial.place(pod)
            if not isinstance(outcome, str) and outcome.candidates:
                self._effort -= _COST_OF_A_TRIAL
                best = outcome.candidates[int(outcome.candidates.tied_best()[0])]
                trial.remove(*(victim.uid for victim in best.victims))
                victims += best.victims
                outcome = trial.place(pod)
            if not isinstance(outcome, str):
                break
            nodes.append(outcome)
        return nodes, victims


def _are_siblings(pod: Pod, other: Pod) -> bool:
    return pod.owner is not None and (pod.namespace, pod.owner) == (other.namespace, other.owner)


def _adds_nodes(fix: CandidateFix) -> bool:
    return any(isinstance(each, AddNodes) for each in fix.changes)
