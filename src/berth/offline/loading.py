"""Files to parsed objects. Every problem in them is reported in one run."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Raw

from berth.api.decoding import Json, decode
from berth.api.documents import Document, Progress, read_documents
from berth.api.errors import MAX_PROBLEMS, FieldError, InputError, Problem, did_you_mean
from berth.api.files import display_name, find_files, read_file
from berth.api.groupings import PodSet
from berth.api.kinds import CONTROLLERS, POD, Object
from berth.api.pod import Pod, WirePod, build_pod
from berth.api.pod_spec import POD_SPEC_FIELDS
from berth.api.wire import Wire
from berth.cluster.wiring import configure
from berth.config.scheduler import SchedulerConfig, is_scheduler_config, read_config_file
from berth.offline import policies
from berth.offline.apps import APP_KINDS, App, parse_app
from berth.offline.policies import Policy
from berth.pods.engine import KINDS

_KINDS = {(kind.api_version, kind.name): kind for kind in KINDS}
_POLICIES: dict[tuple[str, str], Callable[[Json], Policy]] = {
    ("scheduling.k8s.io/v1", "PriorityClass"): policies.parse_priority_class,
    ("node.k8s.io/v1", "RuntimeClass"): policies.parse_runtime_class,
    ("v1", "LimitRange"): policies.parse_limit_range,
}
_READ = {*_KINDS, *_POLICIES, *((version, kind) for kind, version in APP_KINDS.items())}
_VERSIONS = {kind: version for version, kind in _READ}
_CLUSTER_WIDE = ("Node", "Namespace", "PriorityClass", "RuntimeClass")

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
    drafts: set[str] = field(default_factory=set)  # Pods that no API server has admitted.
    # Apps and the pods that wait, in the input's order.
    order: dict[_Key | str, None] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    replaced: int = 0
    warnings: list[Problem] = field(default_factory=list)


class _Keys(Wire):
    spec: dict[str, Raw] = {}


class _TemplateKeys(Wire):
    template: _Keys | None = None


class _AppKeys(Wire):
    spec: _TemplateKeys | None = None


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
            loader.add_all(read_documents(name, content, track(name, len(content))))
        except InputError as error:
            loader.problems += error.problems
        if len(loader.problems) >= MAX_PROBLEMS:
            break
    return loader.finish()


class Loader:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._inputs = Inputs()
        self._config: Document | None = None
        self._generated = 0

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
        self._config, self._inputs.config = document, configure(document)

    def finish(self) -> Inputs:
        if self.problems:
            raise InputError(*self.problems)
        if self._inputs.config is not None:
            self._inputs.warnings += self._inputs.config.warnings
        return self._inputs

    def _add(self, document: Document) -> None:
        inputs, kind = self._inputs, document.kind
        type_ = document.api_version, kind
        if type_ not in _READ:
            self._add_other(document)
            return
        name = document.name or self._generate_name(document)
        if kind == POD.name:
            self._add_pod(document, name)
            return
        key = kind, "" if kind in _CLUSTER_WIDE else document.namespace or "default", name
        inputs.replaced += key in inputs.objects or key in inputs.policies or key in inputs.apps
        if type_ in _POLICIES:
            inputs.policies[key] = _POLICIES[type_](document.data)
        elif kind in APP_KINDS:
            app = inputs.apps[key] = parse_app(document.file, kind, name, document.data)
            inputs.order[key] = None
            if not app.metadata.resource_version:
                spec = decode(document.data, _AppKeys).spec
                self._check_fields(document, spec.template if spec else None, "spec.template.spec")
            if any(kind == controller.name for controller in CONTROLLERS):
                inputs.objects[key] = PodSet(*key, app.selector)
        else:
            inputs.objects[key] = _KINDS[type_].parse(document.data)

    def _add_other(self, document: Document) -> None:
        if is_scheduler_config(document):
            self.add_config(document)
            return
        # A group with a dot is somebody else's kind of the same name, such as Volcano's Job.
        if document.kind in _VERSIONS and "." not in document.api_version:
            wanted = _VERSIONS[document.kind]
            message = f'"{document.api_version}" is not served by Kubernetes 1.34'
            raise FieldError("apiVersion", message, f"a {document.kind} is {wanted}")
        self._inputs.skipped[document.kind] += 1

    def _generate_name(self, document: Document) -> str:
        if not document.generate_name or document.kind not in (POD.name, *APP_KINDS):
            raise FieldError("metadata.name", "is missing")
        self._generated += 1
        return f"{document.generate_name}{self._generated}"

    def _add_pod(self, document: Document, name: str) -> None:
        inputs, wire = self._inputs, decode(document.data, WirePod)
        meta = wire.metadata
        # Every pod that an API server has stored has a uid and a priority.
        is_draft = not meta.uid or wire.spec.priority is None
        meta.name, meta.uid = name, ""
        pod = build_pod(wire)
        if pod.uid in inputs.pods:
            inputs.replaced += 1
            del inputs.pods[pod.uid]
            inputs.drafts.discard(pod.uid)
            inputs.order.pop(pod.uid, None)
        if pod.finished:
            inputs.finished.add(pod.uid)
            return
        inputs.pods[pod.uid] = pod
        if not pod.node_name:
            inputs.order[pod.uid] = None
        if is_draft:
            inputs.drafts.add(pod.uid)
            self._check_fields(document, decode(document.data, _Keys), "spec")

    def _check_fields(self, document: Document, written: _Keys | None, at: str) -> None:
        """A misspelt field would silently drop a constraint."""
        for name in sorted(written.spec.keys() - POD_SPEC_FIELDS) if written else ():
            hint = did_you_mean(name, POD_SPEC_FIELDS)
            error = FieldError(f"{at}.{name}", "is not a field of a pod in Kubernetes 1.34", hint)
            self._inputs.warnings.append(document.problem(error))
