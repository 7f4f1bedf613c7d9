"""Owners of kinds that berth does not watch. Each is read once a pod waits for it."""

from collections.abc import Generator
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

from msgspec import Struct

from berth.api.codec.merge_patch import Tree
from berth.api.codec.wire import Owner, convert
from berth.api.kueue.common import Resource
from berth.api.kueue.versions import queue_named_by

# Kubernetes' own controllers. Where one of these is queued, so are its pods or its Jobs.
_BUILT_IN = frozenset(("apps/v1", "batch/v1"))
_LONGEST_CHAIN = 10

OwnerId: TypeAlias = tuple[str, str, str, str]  # An apiVersion, a kind, a namespace and a name.


class ReadOwner(NamedTuple):
    """The decision to read an owner, and those above it. An `OtherOwner` answers it."""

    namespace: str
    owner: Owner

    @property
    def id(self) -> OwnerId:
        return self.owner.api_version, self.owner.kind, self.namespace, self.owner.name


class OtherOwner(Struct, frozen=True, gc=False):
    """What was learnt of an owner and of those above it."""

    asked: ReadOwner
    queued: Owner | None = None  # The one of them that names a queue.
    forbidden: Owner | None = None  # The one of them that berth may not read.


class KindServed(Struct, frozen=True):
    """berth has become able, or unable, to list a kind of job."""

    kind: str
    is_served: bool


def is_built_in(owner: Owner) -> bool:
    return owner.api_version in _BUILT_IN or "/" not in owner.api_version


class Forbidden(Exception):
    """Thrown into `read_chain` for a path that may not be read."""


def read_chain(asked: ReadOwner) -> Generator[str, Tree | None, OtherOwner]:
    """Yields each path to read, and is sent its object, or None if there is none."""
    owner: Owner | None = asked.owner
    for _ in range(_LONGEST_CHAIN):
        if owner is None or is_built_in(owner):
            break
        group, _, version = owner.api_version.partition("/")
        root = f"/apis/{quote(group, '')}/{quote(version, '')}"
        try:
            served = ((yield root) or {}).get("resources") or ()
            own = [e for e in served if e.get("kind") == owner.kind and "/" not in e["name"]]
            if not own or not own[0].get("namespaced"):  # Queues are of a namespace.
                break
            scope = f"{root}/namespaces/{quote(asked.namespace, '')}"
            found = yield f"{scope}/{quote(own[0]['name'], '')}/{quote(owner.name, '')}"
        except Forbidden:
            return OtherOwner(asked, forbidden=owner)
        meta = convert({"metadata": (found or {}).get("metadata", {})}, Resource).metadata
        if meta.uid != owner.uid:
            break
        if queue_named_by(meta):
            return OtherOwner(asked, queued=owner)
        owner = meta.controller
    return OtherOwner(asked)


def forbidden_message(owner: Owner, pods_wait: bool) -> str:
    effect = "wait" if pods_wait else "are bound, unless they show a sign of being queued"
    return (
        f"berth may not read this {owner.kind}, so it cannot tell whether it names a queue."
        f" Its pods {effect}"
    )
