"""Which volumes are in use on which nodes, whatever the order in which objects are seen."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from berth.api.codec.kind import Auxiliary
from berth.api.core.disks import OPTIONAL_PLUGINS, Handle, handle_from
from berth.api.core.pod import Pod
from berth.api.core.pod_volumes import Mount, PodVolumes
from berth.api.core.shape import Shape
from berth.api.storage.csi import Attachment
from berth.api.storage.volumes import Claim, ClaimKey, PersistentVolume, StorageClass
from berth.pods.cache.state import ClusterState, Tracker
from berth.pods.cache.views import Row, Values
from berth.pods.cluster_events import ClusterEvent
from berth.pods.plugins.volumes.storage import Storage, discard, put

K = TypeVar("K", bound=Hashable)


class _Uses(Generic[K]):
    """For each key, how many uses it has on each row."""

    def __init__(self) -> None:
        self._counts: dict[K, dict[int, int]] = {}

    def rows(self, key: K) -> dict[int, int]:
        return self._counts.get(key, {})

    def add(self, key: K, row: int, change: int) -> None:
        rows = self._counts.setdefault(key, {})
        if count := rows.get(row, 0) + change:
            rows[row] = count
        else:
            del rows[row]
            if not rows:
                del self._counts[key]


class VolumeUsage(Tracker):
    """Counts the volumes and disks that placed pods use."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.storage = state.tracker(Storage)
        self.mounts: _Uses[Mount] = _Uses()
        self.named_claims: _Uses[ClaimKey] = _Uses()  # Not those of ephemeral volumes.
        self.by_pods: _Uses[Handle] = _Uses()
        self.by_anything: _Uses[Handle] = _Uses()
        self._claims: _Uses[ClaimKey] = _Uses()
        # What each claim in use and each attachment was last counted as.
        self._claim_handles: dict[ClaimKey, Handle | None] = {}
        self._attached: dict[str, tuple[Handle, int]] = {}
        self._attachments: dict[str, Attachment] = {}
        self._attachments_on: dict[str, set[str]] = {}  # By node.
        self._attachments_of: dict[str, set[str]] = {}  # By volume.
        self._claims_of: dict[str, set[ClaimKey]] = {}  # By volume.
        self._volume_names: dict[ClaimKey, str] = {}

    def attached(self, driver: str) -> Values:
        """How many distinct volumes of the driver each node's pods and attachments hold."""
        columns = self.state.nodes.requested
        counts = columns[_column(driver, "")]
        if plugin := OPTIONAL_PLUGINS.get(driver):
            return counts + columns[_column(driver, plugin)] * self.storage.has_migrated(plugin)
        return counts

    def handle_of(self, claim: Claim) -> Handle | None:
        """A claim with no volume counts as one volume of its class's driver."""
        if volume := self.storage.volumes.get(claim.demand.volume_name):
            return volume.handle
        if storage_class := self.storage.class_of(claim):
            return handle_from(storage_class.provisioner, f"claim {'/'.join(claim.key)}")
        return None

    def handles_of(self, pod: Pod) -> Iterator[Handle]:
        if pod.shape.volumes is not None:
            yield from pod.shape.volumes.handles
            claims = (claim for _, _, claim in self.storage.claims_of(pod) if claim)
            yield from filter(None, map(self.handle_of, claims))

    def follows(self, shape: Shape) -> bool:
        return shape.volumes is not None

    def assume(self, pod: Pod, row: Row) -> None:
        if pod.shape.volumes is not None:
            self._count_pod(pod, pod.shape.volumes, row.index, 1)

    def forget(self, pod: Pod, row: Row) -> None:
        if pod.shape.volumes is not None:
            self._count_pod(pod, pod.shape.volumes, row.index, -1)

    def add_node(self, row: Row) -> None:
        if names := self._attachments_on.get(row.node.name):
            self._recount_attachments(names)

    def remove_node(self, row: Row) -> None:
        for name in self._attachments_on.get(row.node.name, ()):
            self._detach(name)

    def learn(self, obj: Auxiliary, exists: bool) -> ClusterEvent | None:
        """`Storage` has been told already, and reports the changes to its own kinds."""
        match obj:
            case Claim():
                self._index_claim(obj.key, obj.demand.volume_name if exists else "")
                self._recount_claims([obj.key])
            case PersistentVolume():
                self._recount_claims(self._claims_of.get(obj.name, ()))
                self._recount_attachments(self._attachments_of.get(obj.name, ()))
            case StorageClass():
                self._recount_claims(self._claim_handles)
            case Attachment():
                return self._learn_attachment(obj, exists)
        return None

    def _count_pod(self, pod: Pod, volumes: PodVolumes, row: int, sign: int) -> None:
        for mount in volumes.mounts:
            self.mounts.add(mount, row, sign)
        for handle in volumes.handles:
            self._count_for_pods(handle, row, sign)
        for use in volumes.claims:
            key = ClaimKey(pod.namespace, use.claim_name(pod.name))
            if not use.is_ephemeral:
                self.named_claims.add(key, row, sign)
            if key not in self._claim_handles:
                self._claim_handles[key] = self._current_handle(key)
            self._count_for_pods(self._claim_handles[key], row, sign)
            self._claims.add(key, row, sign)
            if not self._claims.rows(key):
                del self._claim_handles[key]

    def _count_for_pods(self, handle: Handle | None, row: int, change: int) -> None:
        if handle is not None:
            self.by_pods.add(handle, row, change)
            self._count(handle, row, change)

    def _count(self, handle: Handle, row: int, change: int) -> None:
        was_there = row in self.by_anything.rows(handle)
        self.by_anything.add(handle, row, change)
        if step := (row in self.by_anything.rows(handle)) - was_there:
            nodes = self.state.nodes
            nodes.charge(nodes.row(row), ((_column(handle.driver, handle.plugin), 1),), step)

    def _current_handle(self, key: ClaimKey) -> Handle | None:
        claim = self.storage.claims.get(key)
        return self.handle_of(claim) if claim else None

    def _index_claim(self, key: ClaimKey, volume: str) -> None:
        if old := put(self._volume_names, key, volume, exists=bool(volume)):
            discard(self._claims_of, old, key)
        if volume:
            self._claims_of.setdefault(volume, set()).add(key)

    def _recount_claims(self, keys: Iterable[ClaimKey]) -> None:
        handles = self._claim_handles
        for key in keys:
            if key in handles and (new := self._current_handle(key)) != handles[key]:
                for row, count in self._claims.rows(key).items():
                    self._count_for_pods(handles[key], row, -count)
                    self._count_for_pods(new, row, count)
                handles[key] = new

    def _learn_attachment(self, attachment: Attachment, exists: bool) -> ClusterEvent | None:
        name = attachment.name
        if old := put(self._attachments, name, attachment, exists):
            self._detach(name)
            discard(self._attachments_on, old.node, name)
            discard(self._attachments_of, old.volume, name)
        if exists:
            self._attachments_on.setdefault(attachment.node, set()).add(name)
            self._attachments_of.setdefault(attachment.volume, set()).add(name)
            self._recount_attachments([name])
        return ClusterEvent.STORAGE if old != attachment or not exists else None

    def _recount_attachments(self, names: Iterable[str]) -> None:
        for name in names:
            self._detach(name)
            attachment = self._attachments[name]
            volume = self.storage.volumes.get(attachment.volume)
            row = self.state.nodes.by_name.get(attachment.node)
            # Upstream does not translate an in-tree volume here, and so leaves it out.
            if row and volume and volume.handle and not volume.plugin:
                handle = Handle(attachment.driver, volume.handle.name)
                self._attached[name] = handle, row.index
                self._count(handle, row.index, 1)

    def _detach(self, name: str) -> None:
        if counted := self._attached.pop(name, None):
            self._count(*counted, -1)


def _column(driver: str, plugin: str) -> str:
    return f"volumes {driver} {plugin}"
