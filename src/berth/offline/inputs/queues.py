"""What the input holds for admission: Kueue's objects, and the JSON of what may be queued."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import msgspec

from berth.api import names
from berth.api.codec.documents import Document
from berth.api.codec.merge_patch import Tree
from berth.api.codec.wire import Owner, decode
from berth.api.errors import FieldError, did_you_mean, require_one_of
from berth.api.jobs.generic import Runtime
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.kueue.common import Resource
from berth.api.kueue.kinds import KINDS, TYPES
from berth.api.kueue.provisioning import CONFIG
from berth.api.kueue.versions import OLD_KINDS, OLD_VERSIONS, queue_named_by, upgrade
from berth.api.kueue.workload import Workload, check_templates
from berth.config.kueue import AdmissionConfig
from berth.offline.inputs.known_fields import unknown_fields

_ENVELOPE = ("apiVersion", "kind")


@dataclass
class QueueInputs:
    """Kueue's configuration and objects, and the JSON of the apps and pods that may be queued."""

    config: AdmissionConfig | None = None
    objects: dict[tuple[str, str], Resource] = field(default_factory=dict)
    apps: dict[tuple[str, str, str], bytes] = field(default_factory=dict)
    pods: dict[str, bytes] = field(default_factory=dict)
    runtimes: dict[tuple[str, str, str], Runtime] = field(default_factory=dict)
    autoscaling: dict[tuple[str, str, str], object] = field(default_factory=dict)
    # With their namespaces, the objects of unknown kinds that name a queue.
    other_owners: list[tuple[str, Owner]] = field(default_factory=list)
    is_in_play: bool = False
    _count: int = 0
    _uids: dict[str, tuple[str, str]] = field(default_factory=dict)  # With the key of each.

    def add(self, document: Document, is_stored: bool) -> Iterator[FieldError]:
        """Takes an object of Kueue's group, and yields warnings."""
        kind = OLD_KINDS.get(document.kind, document.kind)
        if kind == CONFIG.name:
            self.autoscaling[kind, "", document.name] = CONFIG.parse(document.data)
            return
        if kind not in TYPES:
            hint = did_you_mean(kind, TYPES)
            yield FieldError("kind", "is not implemented by berth, and is skipped", hint)
            return
        try:
            obj = read_resource(document)
        except FieldError as error:
            salvage = KINDS[kind].salvage
            if not is_stored or salvage is None:
                raise
            obj = salvage(document.data, error)
            yield error
        self._count += 1
        meta = obj.metadata
        if not meta.name and not meta.generate_name:
            raise FieldError("metadata.name", "is missing")
        meta.name = meta.name or f"{meta.generate_name}{self._count}"
        meta.uid = meta.uid or self.next_uid()
        key = kind, str(obj)
        if self._uids.setdefault(meta.uid, key) != key:  # One was copied from the other.
            meta.uid = self.next_uid()
        self.objects[key], self.is_in_play = obj, True
        if isinstance(obj, Workload):
            yield from _unknown_in_templates(obj)

    def add_app(self, key: tuple[str, str, str], document: Document) -> None:
        data = bytes(document.data)
        is_marked = names.QUEUE.encode() in data
        self.is_in_play |= is_marked
        self.apps.pop(key, None)
        if is_marked or key[0] in JOB_KINDS:  # A job may be queued by default.
            self.apps[key] = data

    def add_other(self, document: Document) -> FieldError | None:
        """Takes an object of a kind that is skipped, and gives a warning if it names a queue."""
        if f'"{names.QUEUE}"'.encode() not in bytes(document.data):
            return None
        if document.kind == "CronJob":
            message = "makes no Job offline, where no timer fires"
            return FieldError("", message, "give the Job itself")
        with suppress(FieldError):
            if queue_named_by(meta := decode(document.data, Resource).metadata):
                owner = Owner(document.api_version, document.kind, meta.name, True, meta.uid)
                self.other_owners.append((meta.scope, owner))
        hint = "give its pods if they name the queue too, or else describe it in a JobKinds file"
        return FieldError("kind", "names a queue, but is no kind of job that berth knows", hint)

    def add_pod(self, uid: str, labels: dict[str, str], document: Document) -> None:
        if names.QUEUE in labels or names.POD_SET in labels:
            self.pods[uid], self.is_in_play = bytes(document.data), True
        elif self.pods:
            self.pods.pop(uid, None)

    def successor(self) -> "QueueInputs":
        """An empty one for a release, which knows these runtimes and repeats none of these uids."""
        empty = QueueInputs(runtimes=dict(self.runtimes))
        return replace(empty, _count=self._count + 10**9, _uids=dict(self._uids))

    def next_uid(self) -> str:
        """Ties are broken by uid, so these follow the order of the input."""
        self._count += 1
        return f"00000000-0000-0000-0000-{self._count:012d}"


def _unknown_in_templates(workload: Workload) -> Iterator[FieldError]:
    for index, pod_set in enumerate(workload.spec.pod_sets):
        for error in _unknown_in(bytes(pod_set.template)):
            yield error.under(f"spec.podSets[{index}].template")


@lru_cache(maxsize=1 << 10)
def _unknown_in(template: bytes) -> tuple[FieldError, ...]:
    return tuple(unknown_fields("Pod", template))


def is_kueues(document: Document) -> bool:
    return document.api_version.partition("/")[0] == names.GROUP


def current_tree(document: Document) -> Tree:
    require_one_of(document.api_version, (names.VERSION, *OLD_VERSIONS), "apiVersion")
    tree = decode(document.data, Tree)
    is_current = document.api_version == names.VERSION
    return tree if is_current else upgrade(document.api_version, document.kind, tree)


def read_resource(document: Document) -> Resource:
    """Any version, of a kind that berth implements."""
    type_ = TYPES[OLD_KINDS.get(document.kind, document.kind)]
    is_current = document.api_version == names.VERSION
    data = document.data if is_current else msgspec.json.encode(current_tree(document))
    known = (*_ENVELOPE, *(each for each in type_.__struct_encode_fields__ if each != "-"))
    for key in decode(data, dict[str, msgspec.Raw]):
        if key not in known and key != "status":
            raise FieldError(key, f"is not a field of a {type_.__name__}", did_you_mean(key, known))
    obj = decode(data, type_)
    if isinstance(obj, Workload):
        check_templates(obj)
    return obj
