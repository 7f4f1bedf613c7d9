"""Reads the files of a release, as `kubectl apply -n NAMESPACE` would send them."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from berth.api.codec.documents import Document
from berth.api.codec.files import display_name
from berth.api.codec.merge_patch import Tree, merged
from berth.api.codec.wire import Wire, decode
from berth.api.core.owners import OwnerKey
from berth.api.core.resource_quotas import count_name
from berth.api.errors import FieldError, InputError, Problem
from berth.api.registry import APP_KINDS, KINDS
from berth.offline.inputs.apps import applied
from berth.offline.inputs.hooks import hook_of
from berth.offline.inputs.loading import Inputs, Loader
from berth.offline.inputs.version import Asked

_UNSCOPED = {kind.name for kind in KINDS.values() if not kind.namespaced}
_CHARGED_ELSEWHERE = {"Pod", "PersistentVolumeClaim", *APP_KINDS}


class _Port(Wire):
    node_port: int = 0


class _ServiceSpec(Wire):
    type: str = ""
    ports: tuple[_Port, ...] = ()
    allocate_load_balancer_node_ports: bool = True


class _Service(Wire):
    spec: _ServiceSpec = msgspec.field(default_factory=_ServiceSpec)


def _counts(document: Document) -> dict[str, int]:
    """What it adds to a ResourceQuota. The plural is guessed as Kubernetes' clients do."""
    kind, group = document.kind.lower(), document.api_version.rpartition("/")[0]
    plural = re.sub("(?<![aeiou])y$", "ie", re.sub("ss$", "sse", kind)).removesuffix("s") + "s"
    counts = {count_name(plural, group): 1} | ({} if group else {plural: 1})
    if (document.api_version, document.kind) == ("v1", "Service"):
        spec = decode(document.data, _Service).spec
        if spec.type == "LoadBalancer":
            counts["services.loadbalancers"] = 1
        if spec.type in ("LoadBalancer", "NodePort"):
            has_all = spec.type == "NodePort" or spec.allocate_load_balancer_node_ports
            counts["services.nodeports"] = sum(has_all or e.node_port > 0 for e in spec.ports)
    return counts


class _ReleaseLoader(Loader):
    def __init__(self, cluster: Inputs, namespace: str) -> None:
        super().__init__(Asked(cluster.features.version))
        self._namespace = namespace
        self.inputs.queues, self.inputs.job_types = cluster.queues.successor(), cluster.job_types

    def add_all(self, documents: Iterable[Document | Problem]) -> None:
        super().add_all(e if isinstance(e, Problem) else self._scoped(e) for e in documents)

    def _add_written(self, document: Document) -> None:
        super()._add_written(document)
        hook = hook_of(document)
        if document.kind not in _CHARGED_ELSEWHERE and not (hook and hook.is_idle):
            key = document.kind, document.namespace, document.name
            self.inputs.counted[key] = _counts(document)

    def _scoped(self, document: Document) -> Document | Problem:
        if document.namespace or not document.name + document.generate_name:
            return document
        if document.kind in _UNSCOPED:
            return document
        try:
            tree = merged(decode(document.data, Tree), {"metadata": {"namespace": self._namespace}})
        except FieldError as error:
            return document.problem(error)
        return replace(document, namespace=self._namespace, data=msgspec.json.encode(tree))


def read_release(paths: Sequence[str], namespace: str, cluster: Inputs) -> Inputs:
    """`namespace` is that of the objects that name none."""
    loader = _ReleaseLoader(cluster, namespace)
    loader.add_files(paths)
    where = ", ".join(map(display_name, paths))
    if loader.is_empty and not loader.problems:
        raise InputError(Problem(where, "holds no object"))
    release = loader.finish()
    if release.time is not None:
        raise InputError(Problem(where, "is a snapshot", "the cluster's files go after -f"))
    others = {key: each for key, each in release.suspects.items() if not each.scales}
    sizes = dict(_least_sizes(cluster, release))
    return dataclasses.replace(release, earlier={}, suspects=others, least_sizes=sizes)


def _least_sizes(cluster: Inputs, release: Inputs) -> Iterator[tuple[OwnerKey, int]]:
    """An autoscaler that exists already only takes back what the release would remove."""
    for key, each in (cluster.suspects | release.suspects).items():
        if each.scales is None:
            continue
        old, new = cluster.apps.get(each.scales), release.apps.get(each.scales)
        app = applied(old, new) if old and new else old or new
        least = each.least if key in release.suspects or old is None else min(each.least, old.size)
        if app is not None and app.job is None and 0 < app.size < least:
            yield each.scales, least
