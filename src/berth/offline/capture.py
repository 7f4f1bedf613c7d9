"""Reads a live cluster as the items of a snapshot."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Raw

from berth._version import __version__
from berth.api.codec.documents import read_documents
from berth.api.codec.kind import Kind
from berth.api.gardener import kinds as gardener
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.kinds import NODE, POD
from berth.api.kueue import kinds as kueue
from berth.api.registry import KINDS
from berth.api.text import one_line
from berth.kube.cluster_reader import ClusterReader, ClusterReadError, open_cluster
from berth.offline.inputs.loading import Inputs, Loader
from berth.offline.inputs.version import BY_DEFAULT, Asked
from berth.offline.pruning import prune
from berth.offline.snapshot import API_VERSION, Header, Unread, unread_name, without_kueue

# Passes on the objects of one kind, and may show how far the list has come.
ListProgress: TypeAlias = Callable[[Kind, Iterator[Raw]], Iterator[Raw]]


class Scope(NamedTuple):
    """The kinds that are read from a cluster."""

    kinds: tuple[Kind, ...]
    required: tuple[Kind, ...]  # Without these there is nothing to judge.
    fallback: "Scope | None" = None  # For a cluster on which one of those cannot be read.

    def with_kinds_of(self, loader: Loader) -> "Scope":
        """With the kinds of job that its configuration describes."""
        described = [JOB_KINDS[each.kind] for each in loader.configurations.job_types]
        return self._replace(kinds=(*described, *self.kinds)) if POD in self.kinds else self


PODS = Scope(tuple(KINDS.values()), (NODE, POD))
QUEUES = Scope(PODS.kinds, (kueue.KINDS["ClusterQueue"], kueue.WORKLOAD))
JOBS = QUEUES._replace(fallback=PODS)
SHOOTS = Scope(gardener.KINDS, gardener.REQUIRED)


def everything(cluster: ClusterReader) -> Scope:
    """Gardener's kinds only where it runs. Its operators may have no rights to pods and nodes."""
    lacks_pods, refused = any(map(cluster.refusal, PODS.required)), cluster.refusal(gardener.SHOOT)
    if refused is not None and refused.status == 404:
        return PODS
    return Scope(PODS.kinds + SHOOTS.kinds, () if lacks_pods and not refused else PODS.required)


def read_cluster(
    kubeconfig: str,
    context: str,
    config_paths: Sequence[str],
    scope: Scope | None = None,
    progress: ListProgress = lambda _kind, objects: objects,
    asked: Asked = BY_DEFAULT,
) -> tuple[Inputs, str]:
    """What a snapshot taken now would load as, and the context's namespace.

    With no scope, it is `everything`. Raises InputError or ClusterReadError.
    """
    loader = Loader(asked)
    loader.add_config_files(config_paths)
    loader.check()
    with open_cluster(kubeconfig, context) as cluster:
        scope = scope or everything(cluster)
        if scope.fallback and any(map(cluster.refusal, scope.required)):
            scope = scope.fallback
        scope = scope.with_kinds_of(loader)
        items = items_of(cluster, scope, header_of(cluster, scope), progress, for_plugins=True)
        loader.add_all(each for item in items for each in read_documents(cluster.server, item))
    return loader.finish(), cluster.namespace


def header_of(cluster: ClusterReader, scope: Scope, configurations: Sequence[Raw] = ()) -> Header:
    for kind in scope.required:
        if (refused := cluster.refusal(kind)) is not None:
            if refused.status == 404 and kind in QUEUES.required:
                raise ClusterReadError(one_line(without_kueue(cluster.server)))
            raise cluster.failure(kind, refused)
    unread = tuple(
        Unread(kind.api_version, unread_name(kind), refused.status != 404, str(refused))
        for kind in scope.kinds
        if kind not in scope.required and (refused := cluster.refusal(kind)) is not None
    )
    time = datetime.now(UTC).replace(microsecond=0)
    return Header(
        API_VERSION,
        time,
        __version__,
        unread,
        tuple(configurations),
        cluster.version(),
        shows_pins=True,
    )


def items_of(
    cluster: ClusterReader,
    scope: Scope,
    header: Header,
    progress: ListProgress,
    for_plugins: bool = False,
) -> Iterator[bytes]:
    yield msgspec.json.encode(header)
    unread = {(each.api_version, each.kind) for each in header.unread}
    for kind in scope.kinds:
        if (kind.api_version, unread_name(kind)) not in unread:
            yield from (
                prune(kind, data, for_plugins) for data in progress(kind, cluster.objects(kind))
            )
