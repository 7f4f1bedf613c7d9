"""Hands new pods to the pod engine, after the claims that controllers would make for them."""

import math
from collections.abc import Iterable

from berth.api.core.pod import Pod
from berth.api.kinds import Object
from berth.offline.controllers import resource_claims, volume_claims
from berth.offline.inputs.loading import Inputs
from berth.offline.simulator import Simulator


class Arrivals:
    """Hands each new pod to the pod engine once.

    Admission may start more jobs at any point of a run.
    """

    def __init__(self, simulator: Simulator, inputs: Inputs) -> None:
        self._simulator, self._inputs = simulator, inputs
        self._told: dict[str, Pod] = {}
        self._provided: set[str] | None = None
        self._made: set[Object] = set()

    def provide_for(self, pods: list[Pod]) -> list[Pod]:
        """Gives the pods as they are once they have their claims."""
        claimants = {pod.uid for pod in pods if pod.shape.has_claims}
        lacks_claims = any(pod.shape.device_claims and not pod.generated_claims for pod in pods)
        if self._provided is not None and claimants <= self._provided and not lacks_claims:
            return pods
        objects = self._inputs.objects.values()
        if claimants:
            self._simulator.shared_claims |= volume_claims.shared_claims(pods)
        volumes, pods = volume_claims.settle(objects, self._inputs.apps.values(), pods)
        claims, pods = resource_claims.settle(objects, pods)
        view = self._simulator.scheduler.pods.view
        devices = [each for each in claims if view.resource_claim(each.key) is None]
        for obj in (*(each for each in volumes if each not in self._made), *devices):
            self._simulator.update(obj, "pods")
        self._made, self._provided = set(volumes), claimants
        return pods

    def bring(self, pods: Iterable[Pod]) -> None:
        told = self._told
        news = [pod for pod in pods if pod.uid not in told or told[pod.uid] != pod]
        # The queue sorts by priority, then by arrival. One with no creation time is yet to be made.
        news.sort(key=lambda pod: pod.created.timestamp() if pod.created else math.inf)
        for pod in news:
            told[pod.uid] = pod
            self._simulator.update(pod, "pods")

    def forget(self, uids: Iterable[str]) -> None:
        """They are gone, and their names may come again."""
        for uid in uids:
            self._told.pop(uid, None)
