"""Files to parsed objects. Every problem in them is reported in one run."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from berth.api.codec.documents import Document, Skipped, Track, read_objects, untracked
from berth.api.codec.files import display_name, find_files
from berth.api.codec.kind import Kind
from berth.api.codec.wire import Owner
from berth.api.core.groupings import PodSelection
from berth.api.core.pod import Pod, build_pod, decode_pod
from berth.api.core.pod_fields import unknown_placement_field
from berth.api.core.policies import ExtendedResourceToleration, Policy
from berth.api.core.salvage import salvage_pod
from berth.api.errors import MAX_PROBLEMS, FieldError, InputError, Problem
from berth.api.features import Features, features_of
from berth.api.jobs.batch import Job
from berth.api.jobs.generic import JobObject
from berth.api.jobs.kinds import BUILT_IN, JOB_TYPES, RUNTIME_KINDS
from berth.api.jobs.paths import path_text
from berth.api.kinds import CONTROLLERS, NODE, POD, POLICIES, Object
from berth.api.kueue.kinds import WORKLOAD
from berth.api.names import VERSION as KUEUE
from berth.api.node_pools import AUTOSCALER_STATUS, POOL_KINDS, STATUS_NAME
from berth.api.pod_groups import GROUP_KINDS
from berth.api.registry import APP_KINDS, KINDS
from berth.config.scheduler.configuration import SchedulerConfig, read_config_file
from berth.offline.inputs.admission_plugins import PLUGINS, shows_resource_tolerations
from berth.offline.inputs.apps import App, app_of_job, applied, parse_app
from berth.offline.inputs.configurations import Configurations, is_configuration
from berth.offline.inputs.garden import GardenInputs, gardener_kind
from berth.offline.inputs.hooks import Hook, hook_of
from berth.offline.inputs.known_fields import unknown_fields
from berth.offline.inputs.queues import QueueInputs, is_kueues
from berth.offline.inputs.quota_use import UnseenUse
from berth.offline.inputs.unmodelled import (
    Unmodelled,
    is_built_in,
    may_make_pods,
    suspect,
)
from berth.offline.inputs.version import BY_DEFAULT, Asked, VersionChoice
from berth.offline.snapshot import Unread, is_header, parse_header, unread_warnings

_VERSIONS = {
    kind.name: kind.api_version
    for kind in KINDS.values()
    if kind.api_version != KUEUE and kind not in (*GROUP_KINDS, *POOL_KINDS)
}
_OPERATED = {(each.api_version, each.kind): each for each in BUILT_IN if each is not Job}
_MIRROR = b'"kubernetes.io/config.mirror"'

_CONSTRAINTS = ("spec.affinity", "spec.tolerations", "spec.topologySpreadConstraints")

_Key = tuple[str, str, str]  # Kind, namespace and name.


@dataclass
class Inputs:
    """Where an object is given twice, the later one stands, as with kubectl apply."""

    features: Features = field(default_factory=features_of)
    config: SchedulerConfig | None = None
    objects: dict[_Key, Object] = field(default_factory=dict)  # All but pods.
    policies: dict[_Key, Policy] = field(default_factory=dict)
    apps: dict[_Key, App] = field(default_factory=dict)
    job_types: Sequence[type[JobObject]] = ()  # Those that a configuration describes.
    earlier: dict[_Key, App] = field(default_factory=dict)  # The first copy of one given twice.
    # Pods that have not finished, by namespace/name, which offline is also their uid.
    pods: dict[str, Pod] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)
    # The phase of each bound pod whose status says that it is not ready.
    unready: dict[str, str] = field(default_factory=dict)
    empty_dirs: dict[str, list[str]] = field(default_factory=dict)  # Those of each bound pod.
    unstored: dict[str, Pod] = field(default_factory=dict)  # No API server has defaulted these.
    # Apps and the pods that wait, in the input's order.
    order: dict[_Key | str, None] = field(default_factory=dict)
    queues: QueueInputs = field(default_factory=QueueInputs)
    garden: GardenInputs = field(default_factory=GardenInputs)
    skipped: Counter[str] = field(default_factory=Counter)
    skipped_keys: set[_Key] = field(default_factory=set)
    unseen_use: UnseenUse = field(default_factory=UnseenUse)
    hooks: dict[_Key, Hook] = field(default_factory=dict)  # Jobs and pods.
    # Of a release: what each object that makes no pod adds to a ResourceQuota's counts.
    counted: dict[_Key, dict[str, int]] = field(default_factory=dict)
    # Of a release: the sizes to which HorizontalPodAutoscalers would raise controllers.
    least_sizes: dict[_Key, int] = field(default_factory=dict)
    suspects: dict[_Key, Unmodelled] = field(default_factory=dict)  # Skipped, yet not harmless.
    skipped_files: list[str] = field(default_factory=list)  # A folder's, which hold no object.
    replaced: int = 0
    warnings: list[Problem] = field(default_factory=list)
    time: float | None = None  # A snapshot's own.
    unread: dict[Kind, Unread] = field(default_factory=dict)  # The kinds that it lacks.
    lacks_pins: bool = False  # Its snapshot left out what says that a pod must not be moved.
    lacks_kueue: bool = False  # Its cluster did not serve Kueue's kinds.

    @property
    def unmodelled(self) -> list[Unmodelled]:
        """What may make pods that no simulation counts."""
        return list(may_make_pods(self.suspects, self.apps, self.pods.values()))


def load_files(
    paths: Sequence[str],
    config_paths: Sequence[str] = (),
    track: Track = untracked,
    asked: Asked = BY_DEFAULT,
) -> Inputs:
    loader = Loader(asked)
    loader.add_config_files(config_paths)
    loader.add_files(paths, track)
    if paths and loader.is_empty and not loader.problems:
        raise InputError(Problem(", ".join(map(display_name, paths)), "holds no object"))
    return loader.finish()


class Loader:
    """Collects documents into `Inputs`, and the problems that they have."""

    def __init__(self, asked: Asked = BY_DEFAULT) -> None:
        self.version = VersionChoice(asked)
        self._admission_plugins = asked.admission_plugins
        self.problems: list[Problem] = []
        self.inputs = Inputs()
        self.is_empty = True
        self.configurations = Configurations()
        self._embedded: list[Document | Problem] = []  # A snapshot's configurations.
        self._daemon_sets: list[_Key] = []  # A snapshot's, which wait for a new node.
        # Each with whether it is a snapshot's. A job's runtime, or its kind, may come after it.
        self._custom: list[tuple[Document, bool]] = []
        self._unknown_kinds: set[str] = set()
        self._generated = 0
        self._unknown_fields: dict[tuple[str, Owner], str] = {}  # Of bound pods, by controller.
        self._warned: set[tuple[str, str, str]] = set()

    def add_files(self, paths: Sequence[str], track: Track = untracked) -> None:
        for given in paths:
            skipped: dict[str, Problem | None] = {}
            for path in find_files([given]):
                if len(self.problems) >= MAX_PROBLEMS:
                    return
                try:
                    self.add_all(read_objects(path, track, may_skip=path != given))
                except Skipped as file:
                    skipped[path] = file.emptiness
                except InputError as error:
                    self.problems += error.problems
            self.inputs.skipped_files += skipped
            # Among manifests an empty file is a failed export. A tool's bundle often has some.
            empty = list(filter(None, skipped.values()))
            if len(empty) == len(skipped):
                self.problems += empty
            elif empty:
                more = f", as do {len(empty) - 1:,} more files" if empty[1:] else ""
                self.inputs.warnings.append(Problem(empty[0].where, f"holds no object{more}"))

    def add_all(self, documents: Iterable[Document | Problem]) -> None:
        """Takes one file's documents. A snapshot runs from its header to the end of its List."""
        snapshot = None
        for document in documents:
            self.is_empty = False
            if isinstance(document, Problem):
                self.problems.append(document)
            elif is_header(document):
                self._add_header(document)
                snapshot = document.position.rpartition("items[")[0]
            elif snapshot is not None and document.position.startswith(snapshot):
                self._add_stored(document)
            else:
                try:
                    self._add_written(document)
                except FieldError as error:
                    self.problems.append(document.problem(error))
            if len(self.problems) >= MAX_PROBLEMS:
                return

    def add_config_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            try:
                self.configurations.add(read_config_file(path))
            except InputError as error:
                self.problems += error.problems

    def check(self) -> None:
        if self.problems:
            raise InputError(*self.problems)

    def finish(self) -> Inputs:
        self.check()
        inputs, configurations = self.inputs, self.configurations
        inputs.features, warnings = self.version.choose()
        inputs.warnings += warnings + configurations.finish(self._embedded, inputs.features)
        self._add_custom_objects()
        stored = (pod for uid, pod in inputs.pods.items() if uid not in inputs.unstored)
        if self._admission_plugins or shows_resource_tolerations(
            inputs.objects.values(), stored, inputs.apps
        ):
            inputs.policies[PLUGINS[0], "", ""] = ExtendedResourceToleration()
        inputs.unseen_use = UnseenUse(inputs.objects.values(), inputs.pods, inputs.unstored)
        inputs.config = configurations.scheduler
        if configurations.gardener is not None:
            inputs.garden.config = configurations.gardener
        if configurations.admission is not None:
            inputs.queues.config, inputs.queues.is_in_play = configurations.admission, True
        return inputs

    def _add_header(self, document: Document) -> None:
        inputs, header = self.inputs, parse_header(document)
        inputs.time = header.time.timestamp()
        inputs.lacks_pins |= not header.shows_pins
        self.version.add_server(header.kubernetes_version)
        inputs.unread = {
            KINDS[type_]: each
            for each in header.unread
            if each.matters and (type_ := (each.api_version, each.kind)) in KINDS
        }
        inputs.lacks_kueue = any(
            (each.api_version, each.kind, each.served)
            == (WORKLOAD.api_version, WORKLOAD.name, False)
            for each in header.unread
        )
        inputs.warnings += unread_warnings(document.file, header.unread)
        self._embedded = list(header.documents(document.file))

    def _add_stored(self, document: Document) -> None:
        """As on the cluster that it comes from, an object that is bad affects only itself."""
        kind = _kind_of(document)
        try:
            if is_kueues(document):
                self._add_to_queues(document, is_stored=True)
            elif kind is None or (kind.api_version, kind.name) in _OPERATED:
                if not self._add_to_garden(document):
                    self._custom.append((document, True))
            elif kind is POD:
                self._add_pod(document, document.name)
            elif (key := self._add_object(document, kind, document.name, True))[0] == "DaemonSet":
                self._daemon_sets.append(key)
        except FieldError as error:
            salvaged = kind is POD and self._salvage(document, error)
            effect = "only its requests count" if salvaged else "it is left out"
            self._warn(document, FieldError(error.field, f"{error.message}; {effect}"))

    def _salvage(self, document: Document, error: FieldError) -> bool:
        try:
            pod = salvage_pod(document.data, error)
        except FieldError:
            return False
        self._keep_pod(replace(pod, uid=str(pod)), is_unstored=False)
        return True

    def _add_written(self, document: Document) -> None:
        inputs, kind = self.inputs, _kind_of(document)
        if document.repeated_key in ("apiVersion", "kind"):
            raise FieldError(document.repeated_key, "is set twice", 'is a "---" missing before it?')
        if (hook := hook_of(document)) and hook.is_idle:
            inputs.skipped[f"{document.kind} (a Helm hook that no install or upgrade runs)"] += 1
            return
        if is_kueues(document):
            self._check_keys(document)
            self._add_to_queues(document, is_stored=False)
            return
        if kind is None:
            self._add_other(document)
            return
        self._check_keys(document)
        if (kind.api_version, kind.name) in _OPERATED:
            self._custom.append((document, False))
            if document.name:  # It keeps its place among the others.
                inputs.order[kind.name, document.namespace or "default", document.name] = None
            return
        name = document.name or self._generate_name(document)
        if hook and kind.name in (POD.name, Job.kind):
            inputs.hooks[kind.name, document.namespace or "default", name] = hook
        if kind is POD:
            try:
                pod = self._add_pod(document, name)
            except FieldError as error:
                if not (error.field.startswith(_CONSTRAINTS) and _is_beyond_editing(document)):
                    raise
                self._add_stored(document)
                return
            # A dump's bound pods are many, and seldom edited.
            if pod.uid in inputs.unstored or pod.uid in inputs.order:
                self._check_fields(document)
            return
        self._check_fields(document)
        if kind is NODE and (kind.name, "", name) not in inputs.objects:
            inputs.order |= dict.fromkeys(self._daemon_sets)
            self._daemon_sets.clear()
        key = self._add_object(document, kind, name)
        if kind is NODE:
            self.version.add_node(document)
        if key in inputs.apps:  # A snapshot's own controllers have made what pods they could.
            inputs.order[key] = None

    def _add_object(
        self, document: Document, kind: Kind, name: str, is_stored: bool = False
    ) -> _Key:
        inputs = self.inputs
        # Several projects have a kind of this name.
        title = f"{kind.name}.{kind.group}" if kind in GROUP_KINDS else kind.name
        key = title, (document.namespace or "default") if kind.namespaced else "", name
        inputs.replaced += key in inputs.objects or key in inputs.policies or key in inputs.apps
        if kind in POLICIES:
            inputs.policies[key] = kind.parse(document.data)
        elif kind in POOL_KINDS:
            try:
                inputs.queues.autoscaling[key] = kind.parse(document.data)
            except FieldError as error:  # Another program wrote it, and no placement needs it.
                self._warn(document, FieldError(error.field, f"{error.message}; it is left out"))
        elif kind in RUNTIME_KINDS:
            inputs.queues.runtimes[key] = kind.parse(document.data)
        elif kind.name in APP_KINDS:
            app = parse_app(document.file, kind.name, name, document.data)
            self._add_app(key, app, document)
            if kind in CONTROLLERS:
                inputs.objects[key] = PodSelection(*key, app.selector)
        else:
            inputs.objects[key] = self._parse(document, kind, is_stored)
        return key

    def _parse(self, document: Document, kind: Kind, is_stored: bool) -> Any:
        """An object that may be newer than berth fails no input, if its kind can do without it."""
        try:
            return kind.parse(document.data)
        except FieldError as error:
            if kind.salvage is None or not (is_stored or error.message.startswith("unknown field")):
                raise
            salvaged = kind.salvage(document.data, error)
            self._warn(
                document, FieldError(error.field, f"{error.message}; pods that need it wait")
            )
            return salvaged

    def _add_app(self, key: _Key, app: App, document: Document) -> None:
        if (old := self.inputs.apps.get(key)) is not None:
            self.inputs.earlier.setdefault(key, old)
            app = app if app.job else applied(old, app)
        self.inputs.apps[key] = app
        self.inputs.queues.add_app(key, document)

    def _add_custom_objects(self) -> None:
        inputs = self.inputs
        inputs.job_types = described = (*inputs.job_types, *self.configurations.job_types)
        types = _OPERATED | {(each.api_version, each.kind): each for each in described}
        for document, is_stored in self._custom:
            if (type_ := types.get((document.api_version, document.kind))) is None:
                self._skip(document)
                if error := inputs.queues.add_other(document):
                    self._warn(document, error)
                continue
            try:
                self._add_job(document, type_, is_stored)
            except FieldError as error:
                if is_stored:
                    self._warn(
                        document, FieldError(error.field, f"{error.message}; it is left out")
                    )
                elif len(self.problems) < MAX_PROBLEMS:
                    self.problems.append(document.problem(error))
        self._custom.clear()
        self.check()

    def _add_job(self, document: Document, type_: type[JobObject], is_stored: bool) -> None:
        inputs, job = self.inputs, type_.parse(document.data)
        name = job.metadata.name = document.name or self._generate_name(document)
        key = job.kind, job.metadata.scope, name
        if job.is_exempt():
            self._skip(document, "it makes a pod that submits it")
            inputs.order.pop(key, None)
            return
        if (needed := job.runtime_key()) in inputs.queues.runtimes:
            job.runtime = inputs.queues.runtimes[needed].data
        inputs.replaced += key in inputs.apps
        self._add_app(key, app_of_job(document.file, job), document)
        if not is_stored:
            inputs.order[key] = None
            for each in job.pod_sets():
                for error in unknown_fields(POD.name, each.source):
                    self._warn(document, error.under(path_text(each.path)))

    def _skip(self, document: Document, reason: str = "") -> None:
        self.inputs.skipped[document.kind] += 1
        self.inputs.skipped_keys.add(
            (document.kind, document.namespace or "default", document.name)
        )
        if found := suspect(document, reason):
            self.inputs.suspects[found.key] = found

    def _add_other(self, document: Document) -> None:
        if is_configuration(document):
            self.configurations.add(document)
            return
        if self._add_to_garden(document):
            self._check_keys(document)
            self._check_fields(document)
            return
        # In anyone else's group it is another kind of the same name, such as Volcano's Job.
        if is_built_in(document.api_version):
            if document.kind in _VERSIONS:
                message = f'"{document.api_version}" is not served by Kubernetes'
                hint = f"a {document.kind} is {_VERSIONS[document.kind]}"
                raise FieldError("apiVersion", message, hint)
            is_new = document.kind not in self._unknown_kinds
            self._unknown_kinds.add(document.kind)
            if is_new and (meant := _misspelt(_letters(document.kind), cutoff=1)):
                message = f'"{document.kind}" is not a kind'
                raise FieldError("kind", message, f'did you mean "{meant}"?')
            if is_new and (meant := _misspelt(document.kind)):
                self._warn(document, FieldError("kind", "is skipped", f'did you mean "{meant}"?'))
        self._custom.append((document, False))

    def _add_to_queues(self, document: Document, is_stored: bool) -> None:
        for error in self.inputs.queues.add(document, is_stored):
            self._warn(document, error)

    def _add_to_garden(self, document: Document) -> bool:
        if (kind := gardener_kind(document)) is not None:
            before = len(self.inputs.garden.objects)
            for error in self.inputs.garden.add(kind, document):
                self._warn(document, error)
            self.inputs.replaced += len(self.inputs.garden.objects) == before
        return kind is not None

    def _generate_name(self, document: Document) -> str:
        if not document.generate_name or document.kind not in (POD.name, *APP_KINDS, *JOB_TYPES):
            raise FieldError("metadata.name", "is missing")
        self._generated += 1
        return f"{document.generate_name}{self._generated}"

    def _add_pod(self, document: Document, name: str) -> Pod:
        wire = decode_pod(document.data)
        meta = wire.metadata
        if wire.spec.node_name and (owner := meta.controller) and not wire.spec.unknown_field:
            # A what-if may make it again. Bound pods are many, so one speaks for its siblings.
            if (key := (meta.namespace, owner)) not in self._unknown_fields:
                self._unknown_fields[key] = unknown_placement_field(document.data)
            wire.spec.unknown_field = self._unknown_fields[key]
        # Every pod that an API server has stored has a uid and a priority.
        is_unstored = not meta.uid or wire.spec.priority is None
        meta.name, meta.uid = name, ""
        if wire.spec.node_name and not meta.owner_references and _MIRROR in bytes(document.data):
            # A kubelet makes its node the owner, which a pod written by hand may leave out.
            meta.owner_references = (Owner("v1", NODE.name, wire.spec.node_name, controller=True),)
        self._keep_pod(pod := build_pod(wire), is_unstored)
        if pod.node_name and wire.status.is_unready:
            self.inputs.unready[pod.uid] = wire.status.phase
        if names := [each.name for each in wire.spec.volumes if each.empty_dir is not None]:
            self.inputs.empty_dirs[pod.uid] = names if pod.node_name else []
        self.inputs.queues.add_pod(pod.uid, meta.labels, document)
        return pod

    def _keep_pod(self, pod: Pod, is_unstored: bool) -> None:
        inputs = self.inputs
        if pod.uid in inputs.pods:
            inputs.replaced += 1
            del inputs.pods[pod.uid]
            inputs.unstored.pop(pod.uid, None)
            inputs.unready.pop(pod.uid, None)
            inputs.empty_dirs.pop(pod.uid, None)
            inputs.order.pop(pod.uid, None)
        if pod.finished:
            inputs.finished.add(pod.uid)
            return
        inputs.pods[pod.uid] = pod
        if not pod.node_name:
            inputs.order[pod.uid] = None
        if is_unstored:
            inputs.unstored[pod.uid] = pod

    def _check_keys(self, document: Document) -> None:
        if document.repeated_key:
            message = f'the key "{document.repeated_key}" is set twice in one map; the later stands'
            self._warn(document, FieldError("", message))

    def _check_fields(self, document: Document) -> None:
        for error in unknown_fields(document.kind, document.data):
            self._warn(document, error)

    def _warn(self, document: Document, error: FieldError) -> None:
        """Once for each kind and field, since a dump may repeat one thousands of times."""
        if (key := (document.kind, error.field, error.message)) not in self._warned:
            self._warned.add(key)
            self.inputs.warnings.append(document.problem(error))


def _is_beyond_editing(pod: Document) -> bool:
    """Whether it is bound, or a server has stored it, and so its constraints may be too new."""
    try:
        found = salvage_pod(pod.data, FieldError("", ""))
    except FieldError:
        return False
    return bool(found.node_name or found.resource_version)


def _letters(kind: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", kind)))


def _kind_of(document: Document) -> Kind | None:
    """Of ConfigMaps, only cluster-autoscaler's status is read."""
    kind = KINDS.get((document.api_version, document.kind))
    return None if kind is AUTOSCALER_STATUS and document.name != STATUS_NAME else kind


def _misspelt(kind: str, cutoff: float = 0.85) -> str:
    known = {each.lower(): each for each in _VERSIONS}
    close = difflib.get_close_matches(kind.lower(), known, n=1, cutoff=cutoff)
    return known[close[0]] if close else ""
