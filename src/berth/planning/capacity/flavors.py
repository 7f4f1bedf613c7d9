"""Confines the copies of a queued pod to the nodes of its queue's flavors."""

from collections.abc import Iterable

from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.api.core.pod_spec import Affinity, NodeAffinity, PodSpec
from berth.api.core.selectors import Expression, NodeSelector, NodeSelectorTerm
from berth.api.core.shape import shape_of
from berth.api.kueue.queues import ResourceFlavor
from berth.cluster.scheduler import Scheduler
from berth.offline.inputs.apps import App
from berth.planning.capacity.quota_room import suitable_flavors


def in_flavors(app: App, scheduler: Scheduler, queue: str) -> App:
    """Its pods may go to the nodes of any flavor that suits them, with its tolerations."""
    flavors = scheduler.admission.view.objects(ResourceFlavor)

    def confined(pod: Pod) -> Pod:
        spec = pod.shape.spec()
        for names in suitable_flavors(scheduler, pod, queue):
            group = [flavors[name].spec for name in names]
            added = (toleration for each in group for toleration in each.tolerations)
            spec.tolerations = tuple(dict.fromkeys((*spec.tolerations, *added)))
            if all(each.node_labels for each in group):
                _require_any(spec, (each.node_labels for each in group))
        return replace(pod, shape=shape_of(spec, pod.namespace))

    return replace(app, template=confined(app.template), parts=tuple(map(confined, app.parts)))


def _require_any(spec: PodSpec, label_sets: Iterable[dict[str, str]]) -> None:
    affinity = spec.affinity = spec.affinity or Affinity()
    nodes = affinity.node_affinity = affinity.node_affinity or NodeAffinity()
    terms = nodes.required.node_selector_terms if nodes.required else (NodeSelectorTerm(),)
    options = [
        tuple(Expression(key, "In", (value,)) for key, value in labels.items())
        for labels in label_sets
    ]
    nodes.required = NodeSelector(
        tuple(
            replace(term, match_expressions=term.match_expressions + more)
            for term in terms
            for more in options
        )
    )
