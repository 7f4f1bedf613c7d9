"""Changes to a queued job as a whole, and to the objects that admit it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.api import names
from berth.api.codec.merge_patch import Tree, as_tree, merged
from berth.api.codec.wire import Json, convert, decode
from berth.api.core.pod_spec import PodSpec
from berth.api.kueue.common import FullMetadata, canonical
from berth.api.kueue.queues import ClusterQueue, LocalQueue, ResourceFlavor, WorkloadPriorityClass
from berth.api.kueue.workload import Workload, WorkloadSpec
from berth.offline.inputs.loading import Inputs
from berth.planning.suggestions.change import Changes, SuggestedChange, edited
from berth.planning.suggestions.pod_changes import RaisePriority

_TRIAL_CLASS = "berth-trial"


class JobChange(SuggestedChange):
    def labels(self) -> dict[str, str]:
        """Those that it sets on a Job, or on queued pods."""
        return {}

    def edit_workload(self, spec: WorkloadSpec) -> WorkloadSpec:
        return spec


def edited_workload(workload: Workload, changes: Changes) -> Workload:
    """Raises a FieldError for a template that cannot be read."""
    pod_sets = []
    for each in workload.spec.pod_sets:
        template = edited_template(each.template, changes)
        is_same = template == merged({}, decode(each.template, Tree))
        written = msgspec.Raw(msgspec.json.encode(template))
        pod_sets.append(each if is_same else replace(each, template=written))
    spec = replace(workload.spec, pod_sets=tuple(pod_sets))
    for change in changes:
        if isinstance(change, JobChange):
            spec = change.edit_workload(spec)
    return replace(workload, spec=spec)


def edited_template(written: Json, changes: Changes) -> Tree:
    template = merged({}, decode(written, Tree))
    spec = convert(template.get("spec", {}), PodSpec)
    before, after = as_tree(spec), as_tree(edited(spec, changes))
    return template if after == before else template | {"spec": after}


@dataclass(frozen=True)
class MoreQuota(SuggestedChange):
    """Raise a ClusterQueue's nominal quota."""

    type = "quota"
    queue: str
    flavor: str
    resource: str
    nominal: int = field(compare=False)
    step: int = field(compare=False)  # Every demand is a multiple of it.

    def edit_cluster(self, inputs: Inputs) -> None:
        key = ClusterQueue.__name__, self.queue
        tree = as_tree(inputs.queues.objects[key])
        for group in tree["spec"]["resourceGroups"]:
            for flavor in group["flavors"]:
                for quota in flavor["resources"]:
                    if (flavor["name"], quota["name"]) == (self.flavor, self.resource):
                        quota["nominalQuota"] = self._quantity(self.nominal)
        inputs.queues.objects[key] = convert(tree, ClusterQueue)

    def _quantity(self, base: int = 0) -> str:
        return canonical(self.resource, base + self.amount * self.step)

    def details(self) -> dict[str, Any]:
        where = {"clusterQueue": self.queue, "flavor": self.flavor, "resource": self.resource}
        return where | {"more": self._quantity(), "nominalQuota": self._quantity(self.nominal)}

    def __str__(self) -> str:
        more = f"{self._quantity()} more {self.resource}"
        return f"give ClusterQueue {self.queue} {more} of quota in flavor {self.flavor}"


@dataclass(frozen=True)
class Resume(SuggestedChange):
    """Clear a queue's `stopPolicy`."""

    type = "resume"
    kind: str
    name: str

    def edit_cluster(self, inputs: Inputs) -> None:
        queue = inputs.queues.objects[self.kind, self.name]
        assert isinstance(queue, ClusterQueue | LocalQueue)
        spec = replace(queue.spec, stop_policy="None")
        inputs.queues.objects[self.kind, self.name] = replace(queue, spec=spec)

    def details(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": self.name}

    def __str__(self) -> str:
        return f"set stopPolicy to None on {self.kind} {self.name}"


@dataclass(frozen=True)
class SkipNodeCheck(SuggestedChange):
    """Admit on a flavor by quota alone, so that an autoscaler can add nodes."""

    type = "nodeCheckOff"
    is_conditional = True
    flavor: str

    def edit_cluster(self, inputs: Inputs) -> None:
        flavor = inputs.queues.objects[key := (ResourceFlavor.__name__, self.flavor)]
        annotations = flavor.metadata.annotations | {names.NODE_CHECK: "off"}
        metadata = replace(flavor.metadata, annotations=annotations)
        inputs.queues.objects[key] = replace(flavor, metadata=metadata)

    def details(self) -> dict[str, Any]:
        return {"flavor": self.flavor}

    def __str__(self) -> str:
        mark = f"{names.NODE_CHECK}=off"
        return f"annotate flavor {self.flavor} with {mark} if an autoscaler grows this pool"


@dataclass(frozen=True)
class FewerPods(JobChange):
    type = "pods"
    was: int

    @property
    def size(self) -> int:
        return self.was - self.amount

    def edit_workload(self, spec: WorkloadSpec) -> WorkloadSpec:
        (only,) = spec.pod_sets
        least = only.min_count and min(only.min_count, self.size)
        return replace(spec, pod_sets=(replace(only, count=self.size, min_count=least),))

    def details(self) -> dict[str, Any]:
        return {"count": self.size}

    def __str__(self) -> str:
        return "run 1 pod at a time" if self.size == 1 else f"run {self.size:,} pods or fewer"


@dataclass(frozen=True)
class OtherQueue(JobChange):
    """Move the job to another LocalQueue."""

    type = "localQueue"
    name: str

    def labels(self) -> dict[str, str]:
        return {names.QUEUE: self.name}

    def edit_workload(self, spec: WorkloadSpec) -> WorkloadSpec:
        return replace(spec, queue_name=self.name)

    def details(self) -> dict[str, Any]:
        return {"name": self.name}

    def __str__(self) -> str:
        return f"submit it to LocalQueue {self.name}"


@dataclass(frozen=True)
class Activate(JobChange):
    """Set the Workload's `spec.active`."""

    type = "activate"

    def edit_workload(self, spec: WorkloadSpec) -> WorkloadSpec:
        return replace(spec, active=True)

    def __str__(self) -> str:
        return "set spec.active to true on its Workload"


@dataclass(frozen=True)
class RaiseJobPriority(RaisePriority, JobChange):
    """By a WorkloadPriorityClass, which leaves its pods' own priority as it is."""

    def edit_spec(self, spec: PodSpec) -> None:
        pass

    def edit_cluster(self, inputs: Inputs) -> None:
        made = WorkloadPriorityClass(FullMetadata(name=_TRIAL_CLASS), value=self.value)
        inputs.queues.objects[WorkloadPriorityClass.__name__, _TRIAL_CLASS] = made

    def labels(self) -> dict[str, str]:
        return {names.PRIORITY_CLASS: _TRIAL_CLASS}

    def edit_workload(self, spec: WorkloadSpec) -> WorkloadSpec:
        return replace(spec, priority=self.value)
