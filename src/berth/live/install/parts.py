"""What each controller needs in a cluster, beyond its Lease and the secure port."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from berth.live.install.rbac import EVENTS, Grant, Manifest, allow, reading


class Part(NamedTuple):
    grants: set[Grant]
    objects: Sequence[Manifest] = ()  # These are installed along with it.


def _pods() -> Part:
    from berth.pods.engine import KINDS

    return Part(
        reading(KINDS)
        | EVENTS
        | allow("get delete", "", "pods")
        | allow("create", "", "pods/binding")
        | allow("patch", "", "pods/status")
        | allow("get patch", "", "persistentvolumes", "persistentvolumeclaims")
        | allow("get patch update", "resource.k8s.io", "resourceclaims")
        | allow("patch update", "resource.k8s.io", "resourceclaims/status")
    )


def _shoots() -> Part:
    from berth.api.gardener.kinds import GROUP, KINDS

    return Part(
        reading(KINDS)
        | EVENTS
        | allow("get patch", GROUP, "shoots")  # A plain CRD has no `binding` to update.
        | allow("update", GROUP, "shoots/binding")
        | allow("patch", GROUP, "shoots/status")
    )


PARTS: dict[str, Callable[[], Part]] = {
    "pods": _pods,
    "shoots": _shoots,
}
