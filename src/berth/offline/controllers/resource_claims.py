"""What the control plane would do with ResourceClaims: make them from templates, and free them."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from berth.api.core.pod import Pod
from berth.api.core.pod_spec import PodResourceClaim
from berth.api.dra.claims import ConsumerReference, ResourceClaim, ResourceClaimTemplate
from berth.api.kinds import Object
from berth.cluster.changes import Change, Deleted, PreBindEnded, Updated
from berth.pods.framework.interface import PostFilterWrite
from berth.pods.plugins.devices.plugin import Deletion, Withdrawal
from berth.pods.queries import ClusterView


def settle(objects: Collection[Object], pods: list[Pod]) -> tuple[list[ResourceClaim], list[Pod]]:
    """Gives the claims that are made, and the pods as they then are."""
    templates = {(t.namespace, t.name): t for t in objects if isinstance(t, ResourceClaimTemplate)}
    if not templates:
        return [], pods
    existing = {(c.namespace, c.name) for c in objects if isinstance(c, ResourceClaim)}
    made: list[ResourceClaim] = []

    def with_claims(pod: Pod) -> Pod:
        statuses = {each.name: each for each in pod.generated_claims}
        for entry in pod.shape.device_claims:
            template = templates.get((pod.namespace, entry.resource_claim_template_name))
            old = statuses.get(entry.name)
            if template is None or (old and _is_settled(old, pod, existing)):
                continue
            name = f"{pod.name}-{entry.name}"
            while (pod.namespace, name) in existing:
                name += "-x"
            existing.add((pod.namespace, name))
            made.append(
                ResourceClaim(pod.namespace, name, template.spec, ConsumerReference(pod.name))
            )
            statuses[entry.name] = PodResourceClaim(entry.name, name)
        return replace(pod, generated_claims=tuple(statuses.values()))

    return made, [with_claims(pod) if pod.shape.device_claims else pod for pod in pods]


def _is_settled(status: PodResourceClaim, pod: Pod, existing: set[tuple[str, str]]) -> bool:
    name = status.resource_claim_name
    return name is None or (pod.namespace, name) in existing


def post_filter_change(view: ClusterView, post_filter_write: PostFilterWrite) -> Change:
    if isinstance(post_filter_write, Deletion):
        return Deleted(post_filter_write.claim)
    assert isinstance(post_filter_write, Withdrawal)
    return _withdraw(view, post_filter_write.claim, post_filter_write.pod)


def vacate(view: ClusterView, pod: Pod) -> Iterator[Change]:
    """The pod is gone, and so each claim that it alone used is deallocated."""
    for entry in (*pod.shape.device_claims, *pod.generated_claims):
        if claim := view.resource_claim(f"{pod.namespace}/{entry.resource_claim_name}"):
            yield PreBindEnded((view.device_reservation(claim, pod),))
            yield _withdraw(view, claim, pod)


def delete_extended(view: ClusterView, pod: Pod) -> Iterator[Change]:
    """The pod is gone, and the claim for its extended resources goes with it."""
    if view.device_resources:
        yield PreBindEnded((view.extended_reservation(pod),))
        yield from map(Deleted, view.extended_claims(pod))


def _withdraw(view: ClusterView, claim: ResourceClaim, pod: Pod) -> Change:
    is_used = view.has_other_consumers(claim, pod)
    consumers = tuple(each for each in claim.consumers if not each.is_to(pod))
    allocation = claim.allocation if is_used else None
    return Updated(replace(claim, allocation=allocation, consumers=consumers))
