"""Dynamic resource allocation."""

from typing import Any

from berth.api.pod import Pod
from berth.pods.plugin import Plugin, Refusal, Remedy
from berth.pods.views import Mask


class DynamicResources(Plugin):
    points = ("preEnqueue", "preFilter", "filter", "postFilter", "reserve", "preBind")
    reads_whole_pod = False
    retry_on = frozenset()

    def pre_filter(self, pod: Pod) -> Refusal | None:
        if pod.shape.device_claims:
            return Refusal(
                "berth does not yet support resourceClaims (dynamic resource allocation)"
            )
        return None

    def post_filter(self, pod: Pod, need: Any, reached: Mask) -> Remedy:
        return Remedy("no new claims to deallocate")
