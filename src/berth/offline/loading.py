"""Files to parsed objects. Every problem in them is reported in one run."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from berth.api import policies
from berth.api.decoding import Json, decode
from berth.api.documents import Document, Progress, read_documents
from berth.api.errors import MAX_PROBLEMS, FieldError, InputError, Problem
from berth.api.files import display_name, find_files, read_file
from berth.api.groupings import PodSet
from berth.api.kinds import CONTROLLERS, POD, Object
from berth.api.pod import Pod, WirePod, build_pod
from berth.api.policies import Policy
from berth.cluster.wiring import configure
from berth.config.scheduler import SchedulerConfig, is_scheduler_config, read_config_file
from berth.offline import device_claims
from berth.offline.apps import APP_KINDS, App, parse_app
from berth.offline.known_fields import unknown_fields
from berth.pods.engine import KINDS

_KINDS = {(kind.api_version, kind.name): kind for kind in (*KINDS, *device_claims.KINDS)}
_POLICIES: dict[tuple[str, str], Callable[[Json], Policy]] = {
    ("scheduling.k8s.io/v1", "PriorityClass"): policies.parse_priority_class,
    ("node.k8s.io/v1", "RuntimeClass"): policies.parse_runtime_class,
    ("v1", "LimitRange"): policies.parse_limit_range,
}
_READ = {*_KINDS, *_POLICIES, *((version, kind) for kind, version in APP_KINDS.items())}
_VERSIONS = {kind: version for version, kind in _READ}
_CLUSTER_WIDE = {"PriorityClass", "RuntimeClass", *(k.name for k in KINDS if not k.namespaced)}

_Key = tuple[str, str, str]  # Kind, namespace and name.


@dataclass
class Inputs:
    """Where an object is given twice, the later one stands, as with kubectl apply."""

    config: SchedulerConfig | None = None
    objects: dict[_Key, Object] = field(default_factory=dict)  # All but pods.
    policies: dict[_Key, Policy] = field(default_factory=dict)
    apps: dict[_Key, App] = field(default_factory=dict)
    # Pods that have not finished, by namespace/name, which offline is also their uid.
    pods: dict[str, Pod] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)
    drafts: dict[str, Pod] = field(default_factory=dict)  # Those that no API server has admitted.
    # Apps and the pods that wait, in the input's order.
    order: dict[_Key | str, None] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    replaced: int = 0
    warnings: list[Problem] = field(default_factory=list)


def load_files(
    paths: Sequence[str],
    config_paths: Sequence[str] = (),
    track: Callable[[str, int], Progress] = lambda name, size: lambda _: None,
) -> Inputs:
    """`track` is told each file's name and size, and gives back what to tell of progress."""
    loader = Loader()
    for path in config_paths:
        try:
            loader.add_config(read_config_file(path))
        except InputError as error:
            loader.problems += error.problems
    for path in find_files(paths):
        name = display_name(path)
        try:
            content = read_file(path)
            if not content or content.isspace():  # As a failed kubectl leaves it.
                loader.inputs.warnings.append(Problem(name, "is empty"))
            loader.add_all(read_documents(name, content, track(name, len(content))))
        except InputError as error:
            loader.problems += error.problems
        if len(loader.problems) >= MAX_PROBLEMS:
            break
    return loader.finish()


class Loader:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.inputs = Inputs()
        self._config: Document | None = None
        self._generated = 0
        self._warned: set[tuple[str, str, str]] = set()

    def add_all(self, documents: Iterable[Document | Problem]) -> None:
        for document in documents:
            if isinstance(document, Problem):
                self.problems.append(document)
            else:
                try:
                    self._add(document)
                except FieldError as error:
                    self.problems.append(document.problem(error))
            if len(self.problems) >= MAX_PROBLEMS:
                return

    def add_config(self, document: Document) -> None:
        earlier = self._config
        if earlier is not None and bytes(earlier.data) != bytes(document.data):
            message = f"a second scheduler configuration, after the one in {earlier.file}"
            raise InputError(Problem(document.file, message, "give only one"))
        self._config, self.inputs.config = document, configure(document)

    def finish(self) -> Inputs:
        if self.problems:
            raise InputError(*self.problems)
        if self.inputs.config is not None:
            self.inputs.warnings += self.inputs.config.warnings
        return self.inputs

    def _add(self, document: Document) -> None:
        inputs, kind = self.inputs, document.kind
        type_ = document.api_version, kind
        if document.repeated_key in ("apiVersion", "kind"):
            raise FieldError(document.repeated_key, "is set twice", 'is a "---" missing before it?')
        if type_ not in _READ:
            self._add_other(document)
            return
        if document.repeated_key:
            message = f'the key "{document.repeated_key}" is set twice in one map; the later stands'
            self._warn(document, FieldError("", message))
        name = document.name or self._generate_name(document)
        if kind == POD.name:
            self._add_pod(document, name)
            return
        self._check_fields(document)
        key = kind, "" if kind in _CLUSTER_WIDE else document.namespace or "default", name
        inputs.replaced += key in inputs.objects or key in inputs.policies or key in inputs.apps
        if type_ in _POLICIES:
            inputs.policies[key] = _POLICIES[type_](document.data)
        elif kind in APP_KINDS:
            app = parse_app(document.file, kind, name, document.data)
            if key in inputs.apps and inputs.apps[key].template != app.template:
                message = "differs from its earlier copy, but pods that exist are not replaced"
                hint = "to see where the new pods would go, give it another name and other labels"
                self._warn(document, FieldError("spec.template", message, hint))
            inputs.apps[key], inputs.order[key] = app, None
            if any(kind == controller.name for controller in CONTROLLERS):
                inputs.objects[key] = PodSet(*key, app.selector)
        else:
            inputs.objects[key] = _KINDS[type_].parse(document.data)

    def _add_other(self, document: Document) -> None:
        if is_scheduler_config(document):
            self.add_config(document)
            return
        # In anyone else's group it is another kind of the same name, such as Volcano's Job.
        group = document.api_version.partition("/")[0]
        if "." not in group or group.endswith(".k8s.io"):
            if document.kind in _VERSIONS:
                message = f'"{document.api_version}" is not served by Kubernetes 1.34'
                hint = f"a {document.kind} is {_VERSIONS[document.kind]}"
                raise FieldError("apiVersion", message, hint)
            if document.kind not in self.inputs.skipped and (meant := _misspelt(document.kind)):
                self._warn(document, FieldError("kind", "is skipped", f'did you mean "{meant}"?'))
        self.inputs.skipped[document.kind] += 1

    def _generate_name(self, document: Document) -> str:
        if not document.generate_name or document.kind not in (POD.name, *APP_KINDS):
            raise FieldError("metadata.name", "is missing")
        self._generated += 1
        return f"{document.generate_name}{self._generated}"

    def _add_pod(self, document: Document, name: str) -> None:
        inputs, wire = self.inputs, decode(document.data, WirePod)
        meta = wire.metadata
        # Every pod that an API server has stored has a uid and a priority.
        is_draft = not meta.uid or wire.spec.priority is None
        meta.name, meta.uid = name, ""
        pod = build_pod(wire)
        if pod.uid in inputs.pods:
            inputs.replaced += 1
            del inputs.pods[pod.uid]
            inputs.drafts.pop(pod.uid, None)
            inputs.order.pop(pod.uid, None)
        if pod.finished:
            inputs.finished.add(pod.uid)
            return
        inputs.pods[pod.uid] = pod
        if not pod.node_name:
            inputs.order[pod.uid] = None
        if is_draft:
            inputs.drafts[pod.uid] = pod
        if is_draft or not pod.node_name:  # A dump's bound pods are many, and seldom edited.
            self._check_fields(document)

    def _check_fields(self, document: Document) -> None:
        for error in unknown_fields(document.kind, decode(document.data, dict[str, Any])):
            self._warn(document, error)

    def _warn(self, document: Document, error: FieldError) -> None:
        """Once for each kind and field, since a dump may repeat one thousands of times."""
        if (key := (document.kind, error.field, error.message)) not in self._warned:
            self._warned.add(key)
            self.inputs.warnings.append(document.problem(error))


def _misspelt(kind: str) -> str:
    known = {each.lower(): each for each in _VERSIONS}
    close = difflib.get_close_matches(kind.lower(), known, n=1, cutoff=0.85)
    return known[close[0]] if close else ""
