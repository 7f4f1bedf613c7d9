"""Counts how many more of a pod fit, and makes the result."""

from berth.offline.inputs.loading import Inputs
from berth.planning.capacity.copies import measure, settle, with_companions
from berth.planning.capacity.flavors import in_flavors
from berth.planning.capacity.pod_template import PodTemplate
from berth.planning.capacity.quota_room import queue_of, quota_room
from berth.planning.capacity.whole_jobs import count_whole_jobs
from berth.sdk.results import Capacity, Limit, QueueRoom, Room

DEFAULT_MAX, HIGHEST_MAX = 100_000, 999_999


def count_copies(given: Inputs, template: PodTemplate, now: float, most: int) -> Capacity:
    inputs = with_companions(given, template)
    local_queue = queue_of(inputs, template)
    inputs.queues.is_in_play |= bool(local_queue)
    cluster, queue, whole = settle(inputs, now), None, None
    if local_queue:
        scheduler = cluster.run.simulator.scheduler
        quota = quota_room(scheduler, template.app.template, local_queue)
        flavors = tuple(Room(*each) for each in quota.flavors)
        queue = QueueRoom(quota.local_queue, quota.cluster_queue, quota.message, flavors)
        template = template._replace(
            app=in_flavors(template.app, scheduler, local_queue),
            whole=template.whole and in_flavors(template.whole, scheduler, local_queue),
        )
    if template.whole is not None:
        whole = count_whole_jobs(cluster, template.whole, local_queue, most)
    found = measure(cluster, template, most)
    message = found.message
    limits = [
        Limit(e.group.plugin, e.group.reason, e.group.detail, len(e.group.nodes), e.filled)
        for e in found.limits
    ]
    if refusal := found.refusal:
        message = f"{refusal.reason} ({refusal.detail})"
        limits.insert(0, Limit("ResourceQuota", refusal.reason, refusal.detail, 0, 0))
    fullest_first = sorted(found.by_node.items(), key=lambda each: (-each[1], each[0]))
    return Capacity(
        pod=str(template),
        count=found.size,
        count_on_nodes=len(found.places),
        exact=found.is_exact,
        exact_on_nodes=found.is_full,
        message=message,
        kubernetes_version=inputs.features.version,
        limits=tuple(limits),
        resource_quotas=tuple(Room(e.quota, e.size, e.resource) for e in found.allowances),
        nodes=tuple(Room(*each) for each in fullest_first),
        quota=queue,
        notes=tuple(found.notes),
        whole_jobs=whole.size if whole else None,
        whole_jobs_on_nodes=whole.on_nodes if whole else None,
        whole_jobs_limit=whole.limit if whole else "",
    )
