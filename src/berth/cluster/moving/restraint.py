"""Why a pod that a plan could move must stay for now. What a restart needs is on the pods."""

from collections.abc import Iterator, Mapping
from typing import Any

from berth.api.codec.wire import Owner, decode
from berth.api.core.pod import Pod
from berth.api.kinds import CONTROLLERS
from berth.api.names import MOVED_FROM
from berth.config.consolidation import ConsolidationConfig
from berth.pods.engine import PodEngine

_MARK = f'"{MOVED_FROM}"'.encode()
_SYSTEM_CRITICAL = 2_000_000_000
_WATCHED = {each.name: each.api_version for each in CONTROLLERS}


def moved_from(pod: Pod) -> str:
    """The node of the pod that this one replaced, if berth moved that."""
    if _MARK not in pod.annotations or pod.is_hold:
        return ""
    return str(decode(pod.annotations, dict[str, Any]).get(MOVED_FROM, ""))


def age_of(pod: Pod, now: float) -> float:
    return max(0.0, now - pod.created.timestamp()) if pod.created else 0.0


class Restraint(Mapping[str, str]):
    """`Policy.pinned` at one moment. It judges a pod only when asked."""

    def __init__(
        self,
        engine: PodEngine,
        config: ConsolidationConfig,
        now: float,
        obstacles: Mapping[str, str],
        spared: Mapping[str, float],
    ) -> None:
        """`obstacles` are by the controller's uid, and `spared` by that or by the pod's."""
        self._placed, self._config, self._now = engine.placed, config, now
        self._obstacles, self._spared = obstacles, spared
        unready = (e for e in engine.placed.values() if e.unready and not e.is_hold)
        self._unsettled: set[Owner | None] = {e.owner for e in (*unready, *engine.pending())}

    def __getitem__(self, uid: str) -> str:
        if why := self._why(self._placed[uid]):
            return why
        raise KeyError(uid)

    def __iter__(self) -> Iterator[str]:
        return (uid for uid, pod in self._placed.items() if self._why(pod))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _why(self, pod: Pod) -> str:
        config, owner, age = self._config, pod.owner, age_of(pod, self._now)
        if owner is None:
            return ""  # Every plan leaves it alone.
        if pod.shape.priority >= _SYSTEM_CRITICAL:
            return "it is critical to the system"
        if age < config.min_pod_age:
            return "it is younger than minPodAge"
        if age < config.move_again_after and moved_from(pod):
            return "it was moved within moveAgainAfter"
        if pod.uid in self._spared or owner.uid in self._spared:
            return "an earlier move of it, or of a pod like it, was given up"
        if owner in self._unsettled:
            return f"its {owner.kind} has a pod that is not ready"
        if _WATCHED.get(owner.kind) == owner.api_version:
            obstacle = self._obstacles.get(owner.uid, "is not known")
            return obstacle and f"its {owner.kind} {obstacle}"
        return ""
