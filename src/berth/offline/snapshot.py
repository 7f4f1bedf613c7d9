"""The snapshot format: a List whose first item is a header. Every version stays readable."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct

from berth.api.codec.documents import Document, read_documents
from berth.api.codec.kind import Kind
from berth.api.codec.wire import Timestamp, Wire, decode, without_nulls
from berth.api.core.disruption_budgets import BUDGET
from berth.api.core.resource_quotas import RESOURCE_QUOTA
from berth.api.dra.taint_rules import TAINT_RULES
from berth.api.errors import FieldError, InputError, Problem
from berth.api.kinds import CONTROLLERS, POLICIES, SERVICE
from berth.api.names import VERSION as KUEUE
from berth.api.node_pools import AUTOSCALER_STATUS, STATUS_NAME
from berth.pods import engine

_GROUP = "snapshot.berth"
API_VERSION = f"{_GROUP}/v1"
_STATUS = f"ConfigMap {AUTOSCALER_STATUS.namespace}/{STATUS_NAME}"

# What follows when a kind could not be read.
_EFFECTS = {
    **{kind.name: "a pod that may need them stays pending" for kind in engine.KINDS},
    **{kind.name: "default topology spreading leaves them out" for kind in (SERVICE, *CONTROLLERS)},
    **{kind.name: "pods from manifests are defaulted without them" for kind in POLICIES},
    RESOURCE_QUOTA.name: "no count is held against them",
    BUDGET.name: "no pod is preempted",
    _STATUS: "no node group of cluster-autoscaler counts as able to grow",
}


class Unread(Struct, rename="camel"):
    api_version: str
    kind: str
    served: bool  # False: the cluster has no such API, and so no such objects.
    message: str

    @property
    def matters(self) -> bool:
        """Nothing is missed of an add-on that is not installed, or of an API that is optional."""
        return self.served or (self.kind in _EFFECTS and self.kind != TAINT_RULES[0].name)


def unread_name(kind: Kind) -> str:
    """Gardener's ConfigMaps are read apart from the autoscaler's."""
    return _STATUS if kind is AUTOSCALER_STATUS else kind.name


class Header(Wire, tag="Snapshot", tag_field="kind"):
    api_version: str
    time: Timestamp
    berth_version: str = ""
    unread: tuple[Unread, ...] = ()
    configurations: tuple[Raw, ...] = ()
    kubernetes_version: str = ""  # The API server's.
    shows_pins: bool = False  # It keeps local volumes and keep-off annotations.

    def documents(self, file: str) -> Iterator[Document | Problem]:
        return read_documents(f"{file}: configurations", msgspec.json.encode(self.configurations))


def is_header(document: Document) -> bool:
    return document.api_version.partition("/")[0] == _GROUP


def parse_header(document: Document) -> Header:
    """Raises an InputError, since without the header the rest of the file means nothing."""
    if document.api_version != API_VERSION:
        message = f"is a snapshot of version {document.api_version}; this berth reads {API_VERSION}"
        raise InputError(Problem(document.file, message, "upgrade berth"))
    try:
        return decode(document.data, Header)
    except FieldError as error:
        raise InputError(document.problem(error)) from None


def unread_warnings(source: str, unread: Iterable[Unread]) -> list[Problem]:
    """One for each effect, with the server's first answer."""
    groups: dict[str, list[Unread]] = {}
    for each in unread:
        effect = f", so {_EFFECTS[each.kind]}" if each.kind in _EFFECTS else ""
        if each.matters:
            groups.setdefault(effect, []).append(each)
    return [
        Problem(
            f"{source}: could not read {', '.join(each.kind for each in group)} objects{effect}",
            group[0].message,
        )
        for effect, group in groups.items()
    ]


def without_kueue(cluster: str) -> Problem:
    return Problem(
        cluster,
        f"does not serve {KUEUE}: Kueue's CRDs are not installed, or are too old",
        "berth manifests --crds --controllers=admission prints them, for a cluster with no Kueue",
    )


def as_list(items: Iterable[bytes]) -> Iterator[bytes]:
    """One JSON value, so that a file cut short is refused; one object a line, for grep and diff."""
    yield b'{"apiVersion":"v1","kind":"List","items":['
    for number, item in enumerate(items):
        yield (b",\n" if number else b"\n") + item
    yield b"\n]}\n"


def without_credentials(config: Document) -> Raw:
    """For a KubeSchedulerConfiguration that has been checked."""
    tree = without_nulls(decode(config.data, dict[str, Any]))
    tree.pop("clientConnection", None)
    tree.pop("multiKueue", None)  # Kueue's, which may hold credential plugins.
    for extender in tree.get("extenders", ()):
        extender.pop("tlsConfig", None)
        extender["urlPrefix"] = _origin(extender.get("urlPrefix", ""))
    return Raw(msgspec.json.encode(tree))


def _origin(url: str) -> str:
    """A token may sit in the user part, the path or the query."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if parts.netloc else ""
