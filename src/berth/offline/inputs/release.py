"""Reads the files of a release, as `kubectl apply -n NAMESPACE` would send them."""

import dataclasses
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from berth.api.codec.documents import Document
from berth.api.codec.files import display_name
from berth.api.codec.merge_patch import Tree, merged
from berth.api.codec.wire import decode
from berth.api.errors import FieldError, InputError, Problem
from berth.api.registry import KINDS
from berth.offline.inputs.loading import Inputs, Loader
from berth.offline.inputs.version import Asked

_UNSCOPED = {kind.name for kind in KINDS.values() if not kind.namespaced}


class _ReleaseLoader(Loader):
    def __init__(self, cluster: Inputs, namespace: str) -> None:
        super().__init__(Asked(cluster.features.version))
        self._namespace = namespace
        self.inputs.queues, self.inputs.job_types = cluster.queues.successor(), cluster.job_types

    def add_all(self, documents: Iterable[Document | Problem]) -> None:
        super().add_all(e if isinstance(e, Problem) else self._scoped(e) for e in documents)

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
    return dataclasses.replace(release, earlier={})
