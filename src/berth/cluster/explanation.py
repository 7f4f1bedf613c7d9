"""Why a pod would go where it would, from the numbers that the engine decides by."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from berth.api.pod import Pod
from berth.pods.cycle import Assessment, Scored
from berth.pods.engine import PodEngine


@dataclass(frozen=True)
class RejectedGroup:
    plugin: str
    reason: str
    detail: str
    nodes: list[str]


@dataclass(frozen=True)
class Explanation:
    pod: Pod
    profile: str | None
    nodes: list[str]
    message: str
    scores: dict[str, Scored] = field(default_factory=dict)
    rejected: list[RejectedGroup] = field(default_factory=list)

    @property
    def best(self) -> list[str]:
        top = max((each.total for each in self.scores.values()), default=0)
        return sorted(name for name, each in self.scores.items() if each.total == top)


def explain_pod(engine: PodEngine, pod: Pod) -> Explanation:
    """A pod that is already on a node is judged as if it were to be scheduled afresh."""
    names = sorted(engine.state.nodes.by_name)
    profile = engine.profile_of(pod)
    if obstacle := engine.obstacle(pod):
        group = RejectedGroup("", obstacle, "", names)
        return Explanation(pod, profile, names, obstacle, rejected=[group] if names else [])
    with engine.trial() as trial:
        if pod.uid in engine.state.placed:
            trial.remove(pod.uid)
        assessment = engine.assess(replace(pod, node_name=""))
        groups = _groups(engine, assessment, names)
    return Explanation(pod, profile, names, assessment.message, assessment.scores, groups)


def _groups(engine: PodEngine, assessment: Assessment, names: list[str]) -> list[RejectedGroup]:
    if assessment.refusal is not None and names:
        return [RejectedGroup(assessment.refusal.plugin, assessment.refusal.text, "", names)]
    table = engine.state.nodes
    return [
        RejectedGroup(
            plugin=rule.plugin.name,
            reason=reason.text,
            detail=rule.plugin.describe(rule.need, reason, mask),
            nodes=sorted(table.row(index).node.name for index in mask.nonzero()[0].tolist()),
        )
        for rule, reason, mask, _ in assessment.rejections
    ]
