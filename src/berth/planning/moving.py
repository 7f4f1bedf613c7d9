"""What only the input can tell of the pods that must not be moved."""

from berth.api.core.disruption_budgets import BUDGET
from berth.cluster.consolidation.pins import Allowance, Policy
from berth.offline.inputs.loading import Inputs
from berth.planning.what_if.edits import ownership
from berth.pods.engine import PodEngine


def policy_for(
    inputs: Inputs, engine: PodEngine, now: float, allowed: frozenset[Allowance] = frozenset()
) -> Policy:
    pinned = {}
    if fixed := [app for app in inputs.apps.values() if app.template.node_name]:
        owners = ownership(inputs)
        own = [pod.uid for app in fixed for pod in owners.pods_of(app)]
        made = [
            uid for uid in engine.placed if uid not in inputs.pods and not engine.is_assumed(uid)
        ]
        pinned = dict.fromkeys(own + made, "its template sets nodeName")
    unknown = ""
    if BUDGET in inputs.unread:
        unknown = "the disruption budgets could not be read"
    elif inputs.lacks_pins and not {"local-data", "keep-off"} <= allowed:
        unknown = "the snapshot is too old to show local data and keep-off annotations"
    return Policy(now, allowed, dict.fromkeys(inputs.pods, unknown) if unknown else pinned)
