"""The fix that changes no manifest: moving running pods, as `berth consolidate --for` plans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from berth.api.core.pod import Pod
from berth.api.text import plural
from berth.cluster.consolidation.moves import Move
from berth.cluster.consolidation.waiting import Choices, best_room, with_their_gang
from berth.cluster.scheduler import Scheduler
from berth.offline.inputs.loading import Inputs
from berth.planning.moving import policy_for
from berth.planning.suggestions.change import Advice, SuggestedChange, Suggestion
from berth.pods.framework.interface import PluginError

_WORK = 300_000  # A tenth of the command's.
_MOST_NAMED = 2


@dataclass(frozen=True, kw_only=True)
class MovePods(SuggestedChange):
    """`command` gives such a plan in full."""

    type = "movePods"

    moves: tuple[Move, ...]
    command: str

    def __str__(self) -> str:
        if len(self.moves) > _MOST_NAMED:
            return f"make {plural(len(self.moves), 'move')} of running pods ({self.command})"
        named = " and ".join(f"{each.pod} to {each.destination}" for each in self.moves)
        return f"move {named} ({self.command})"

    def details(self) -> dict[str, Any]:
        return {
            "moves": [
                {"namespace": pod.namespace, "name": pod.name, "from": source, "to": destination}
                for pod, source, destination, _ in self.moves
            ]
        }


def with_moves_for_pods(
    advice: Advice, inputs: Inputs, scheduler: Scheduler, pods: Sequence[Pod], now: float
) -> Advice:
    engine = scheduler.pods
    if not pods or any(each.node_name or engine.obstacle(each) for each in pods):
        return advice
    owner = pods[0].owner if len({each.owner for each in pods}) == 1 < len(pods) else None
    target = f"{owner.kind.lower()}/{owner.name}" if owner else f"pod/{pods[0].name}"
    return with_moves(advice, inputs, scheduler, with_their_gang(engine, pods), target, now)


def with_moves(
    advice: Advice, inputs: Inputs, scheduler: Scheduler, choices: Choices, target: str, now: float
) -> Advice:
    """Puts the moves first, if some let the pods start."""
    likely = [pods for pods in choices.pods if pods and may_be_helped(scheduler, pods)]
    if not likely:
        return advice
    plan, pods = best_room(
        scheduler, policy_for(inputs, scheduler.pods, now), Choices(likely), work=_WORK
    )
    if not plan.moves:
        return advice
    scope = "" if pods[0].namespace == "default" else f" -n {pods[0].namespace}"
    fix = MovePods(moves=tuple(plan.moves), command=f"berth consolidate --for {target}{scope}")
    return replace(advice, suggestions=[Suggestion((fix,)), *advice.suggestions])


def may_be_helped(scheduler: Scheduler, pods: Sequence[Pod]) -> bool:
    """A search first looks at every running pod, and most pods that wait need none."""
    engine = scheduler.pods
    if any(each.uid in engine.placed or engine.profile_of(each) is None for each in pods):
        return False
    with engine.trial() as trial:
        try:
            unfit = next((each for each in pods if not isinstance(trial.place(each), str)), None)
        except PluginError:
            return False
        if unfit is None or engine.holds.refusal_of(unfit):
            return False
        large_enough = engine.placer.ceiling(unfit).when_empty > 0
        if unfit is not pods[0]:  # Those before it may be what keeps it off.
            return bool(large_enough.any())
        return bool((large_enough & ~engine.filters(unfit).hopeless()).any())
