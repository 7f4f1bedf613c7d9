"""Changes to a copy of the input, with what the control plane would do in their wake."""

import dataclasses
from collections.abc import Collection, Iterator

import msgspec
from msgspec.structs import replace

from berth.api.codec.merge_patch import Tree, merged
from berth.api.codec.wire import decode
from berth.api.core.claim_spec import StorageRequest
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.api.dra.claims import RESOURCE_CLAIM, ResourceClaim
from berth.api.kinds import NODE
from berth.api.kueue.workload import Workload
from berth.api.storage.volumes import CLAIM, VOLUME, Claim
from berth.offline.controllers.workloads import Expansion
from berth.offline.inputs.apps import App
from berth.offline.inputs.loading import Inputs
from berth.pods.queries import NodeLister


def editable(inputs: Inputs) -> Inputs:
    """A copy that shares its objects with the original: replace them, and never change one."""
    queues = inputs.queues
    return dataclasses.replace(
        inputs,
        objects=dict(inputs.objects),
        policies=dict(inputs.policies),
        apps=dict(inputs.apps),
        earlier=dict(inputs.earlier),
        pods=dict(inputs.pods),
        unstored=dict(inputs.unstored),
        order=dict(inputs.order),
        queues=dataclasses.replace(
            queues, objects=dict(queues.objects), apps=dict(queues.apps), pods=dict(queues.pods)
        ),
    )


def nodes_of(inputs: Inputs) -> dict[str, Node]:
    return {each.name: each for each in inputs.objects.values() if isinstance(each, Node)}


def set_node(inputs: Inputs, node: Node) -> None:
    inputs.objects[NODE.name, "", node.name] = node


def ownership(inputs: Inputs) -> Expansion:
    """Says which controller each pod belongs to, or would be adopted by."""
    return Expansion(list(inputs.apps.values()), inputs.pods, NodeLister.of(), inputs)


def patched(data: bytes, patch: Tree) -> bytes:
    return msgspec.json.encode(merged(decode(data, Tree), patch))


def delete_pods(inputs: Inputs, pods: Collection[Pod]) -> None:
    _release_claims(inputs, pods)
    gone = {pod.uid for pod in pods}
    for uid in gone:
        for holder in inputs.pods, inputs.unstored, inputs.queues.pods:
            holder.pop(uid, None)
        inputs.order.pop(uid, None)
    for key, each in list(inputs.queues.objects.items()):
        if isinstance(each, Workload) and (owners := each.metadata.owner_references):
            scope = each.metadata.scope
            if all(owner.kind == "Pod" and f"{scope}/{owner.name}" in gone for owner in owners):
                del inputs.queues.objects[key]


def volume_claims_of(inputs: Inputs, pod: Pod) -> Iterator[tuple[Claim, bool]]:
    """Each with whether it is ephemeral."""
    if not pod.shape.volumes:
        return
    for use in pod.shape.volumes.claims:
        claim = inputs.objects.get((CLAIM.name, pod.namespace, use.claim_name(pod.name)))
        if isinstance(claim, Claim):
            yield claim, use.is_ephemeral


def own_claims(app: App, pod: Pod) -> list[StorageRequest]:
    """Those that are made anew for each of the app's pods."""
    uses = pod.shape.volumes.claims if pod.shape.volumes else ()
    return [*app.claim_templates.values(), *(each.template for each in uses if each.template)]


def _release_claims(inputs: Inputs, pods: Collection[Pod]) -> None:
    """Ephemeral volumes go with their pod, and devices are free once their last user has gone."""
    objects = inputs.objects
    extended = {
        (each.namespace, each.owner.name): key
        for key, each in objects.items()
        if isinstance(each, ResourceClaim) and each.is_extended and each.owner
    }
    for pod in pods:
        if (own := extended.pop((pod.namespace, pod.name), None)) is not None:
            del objects[own]
        for claim, is_ephemeral in volume_claims_of(inputs, pod):
            if is_ephemeral:
                del objects[CLAIM.name, *claim.key]
                objects.pop((VOLUME.name, "", claim.demand.volume_name), None)
        for entry in (*pod.shape.device_claims, *pod.generated_claims):
            key = RESOURCE_CLAIM.name, pod.namespace, entry.resource_claim_name or ""
            if isinstance(held := objects.get(key), ResourceClaim):
                others = tuple(each for each in held.consumers if not each.is_to(pod))
                allocation = held.allocation if others else None
                objects[key] = replace(held, allocation=allocation, consumers=others)
