"""How many more of a job fit whole, with the pods of all its pod sets."""

from bisect import bisect_left
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.core.defaulting import Defaulter
from berth.api.core.pod import Pod
from berth.api.core.shape import shape_of
from berth.api.jobs.serving import ServingSet
from berth.offline.inputs.apps import App
from berth.offline.inputs.loading import Inputs
from berth.planning.capacity.copies import Settled
from berth.planning.capacity.quota_room import has_quota
from berth.pods.engine import PodEngine
from berth.pods.gang.batches import bulk


class WholeJobs(NamedTuple):
    """How many more jobs fit, on the nodes alone and within quota too."""

    on_nodes: int
    size: int
    limit: str = ""  # The quota that allows fewer than the nodes do.


def count_whole_jobs(cluster: Settled, app: App, queue: str, most_pods: int) -> WholeJobs:
    """After every pod that is pending. The cluster is left as it is."""
    pod_sets = _pod_sets(cluster.inputs, app)
    size = on_nodes = _on_nodes(cluster.run.engine, app, pod_sets, most_pods)
    limit = ""
    if (
        size
        and (least := cluster.accounts().allowances_for(app, pod_sets)[:1])
        and least[0].size < size
    ):
        size, limit = least[0].size, least[0].reason
    if size and queue:
        scheduler = cluster.run.simulator.scheduler

        def lacks_quota(jobs: int) -> bool:
            return not has_quota(scheduler, queue, [(pod, n * jobs) for pod, n in pod_sets])

        if (within := bisect_left(range(1, size + 1), True, key=lacks_quota)) < size:
            size, limit = within, f"the unused quota of LocalQueue {queue}"
    return WholeJobs(on_nodes, size, limit)


def _pod_sets(inputs: Inputs, app: App) -> list[tuple[Pod, int]]:
    """The largest pods first."""
    assert app.job is not None
    admit = Defaulter(inputs.policies.values()).admit
    pod_sets, replicas = [], len(app.job.groups()) if isinstance(app.job, ServingSet) else 1
    for pod_set, template in zip(app.job.pod_sets(), app.parts, strict=True):
        spec = template.shape.spec()
        spec.scheduling_gates = ()
        if size := pod_set.count * replicas:
            model = replace(template, shape=shape_of(spec, template.namespace))
            pod_sets.append((admit(model), size))
    return sorted(pod_sets, key=lambda each: bulk(each[0]), reverse=True)


def _on_nodes(engine: PodEngine, app: App, pod_sets: list[tuple[Pod, int]], most_pods: int) -> int:
    if not pod_sets or any(engine.obstacle(model) for model, _ in pod_sets):
        return 0
    most = max(1, most_pods // sum(size for _, size in pod_sets))
    names = (f"{app.identity.name} (more) {number}" for number in count())
    with engine.trial() as trial:
        for whole in range(most):
            for model, size in pod_sets:
                for _ in range(size):
                    pod = replace(model, name=(name := next(names)), uid=name)
                    if not isinstance(trial.place(engine.placer.add_claims(pod, trial)), str):
                        return whole
    return most
