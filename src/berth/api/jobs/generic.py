"""What a kind of job says about itself: Kueue's `jobframework.GenericJob`, less its I/O."""

import math
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import msgspec
from msgspec import Raw, Struct, field

from berth.api import names
from berth.api.codec.kind import Kind
from berth.api.codec.merge_patch import Tree
from berth.api.codec.wire import Json, Wire, convert, decode, without_nulls
from berth.api.controllers import PodTemplateSpec
from berth.api.errors import FieldError
from berth.api.jobs.paths import Path, object_at, path_text, value_at
from berth.api.kueue.common import Conditioned, Count, FullMetadata, Resource

MOST_POD_SETS = 18

TemplateEdit: TypeAlias = Callable[[int, Tree], None]  # Is given a pod set's place and template.


class Ranks(Struct, frozen=True, gc=False):
    """The labels that put a pod set's pods in order, as in a `topologyRequest`."""

    index_label: str = ""
    subgroup_label: str = ""
    subgroups: int | None = None
    first_index: int = 0  # Unless `pod-index-offset` or a pod set group says otherwise.


NO_RANKS = Ranks()


class JobPodSet(Struct, frozen=True, gc=False):
    """The pods that a job makes from one template."""

    name: str
    count: int
    template: PodTemplateSpec
    path: Path  # Of the template, or of the fields that it is built from.
    ranks: Ranks = NO_RANKS
    source: bytes = b""  # The template's JSON, unless that is just what lies at the path.


class Runtime(Struct, frozen=True, gc=False):
    """An object from which jobs take their templates."""

    key: tuple[str, str, str]  # Its kind, namespace and name.
    data: bytes


def tree_from(data: Json) -> Tree:
    tree = decode(data, Tree)
    if b"null" in bytes(data):  # The walk costs far more than the search.
        tree = without_nulls(tree)
    return tree


class JobObject(Wire, gc=True, dict=True):
    """A job of any kind. It keeps its JSON, so that a change loses no field.

    A kind is a subclass that is listed in `JOB_TYPES`. It sets the first three class variables,
    defines the first three methods, and overrides the rest only where it differs.
    """

    api_version: ClassVar[str]
    kind: ClassVar[str]
    # The dotted paths that it reads, beside its metadata, flag, conditions and templates. A
    # snapshot keeps no others. A path runs through lists.
    kept: ClassVar[str]
    plural: ClassVar[str] = ""  # If it does not follow from the kind.
    annotations: ClassVar[tuple[str, ...]] = ()  # Those that it reads.
    suspend_path: ClassVar[Path] = ("spec", "suspend")
    managed_by_path: ClassVar[Path] = ("spec", "managedBy")
    deadline_path: ClassVar[Path] = ()  # Of the seconds after which its operator ends it.
    # Each condition that ends it, with the reason that its Workload is then given.
    endings: ClassVar[Mapping[str, str]] = {"Complete": "Succeeded", "Failed": "Failed"}
    # The jobs that it makes, which its quota covers. They must not lead back to this kind.
    child_kinds: ClassVar[Container[str]] = ()
    runtime_kinds: ClassVar[tuple[Kind, ...]] = ()
    runtime_kept: ClassVar[str] = ""  # As `kept`, of those kinds.
    name_label: ClassVar[str] = ""  # The label in which its pods name it.
    role_label: ClassVar[str] = ""  # The label in which they name their pod set.
    # Some pods are its own by `name_label` alone, since no chain of jobs leads from them to it.
    has_distant_pods: ClassVar[bool] = False
    has_uncounted_pods: ClassVar[bool] = False  # Some come from none of its pod sets.
    generated_labels: ClassVar[Collection[str]] = ()  # Kubernetes adds these to its templates.
    # Its templates may change only while it is suspended and has no pods.
    is_edited_at_rest: ClassVar[bool] = False
    # The jobs that it makes outlast a stop, and a start only adds to their templates.
    keeps_its_children: ClassVar[bool] = False
    may_be_elastic: ClassVar[bool] = False
    is_serving: ClassVar[bool] = False  # It has no flag: see `ServingSet`.
    is_described: ClassVar[bool] = False  # By a user's file, which also enables it.

    metadata: FullMetadata = field(default_factory=FullMetadata)
    status: Conditioned = field(default_factory=Conditioned)
    data: Raw = field(default=Raw(), name="-")
    runtime: bytes = field(default=b"", name="--")  # The JSON of the one that it names.
    unreadable: str = field(default="", name="---")

    def find_pod_sets(self) -> Iterable[JobPodSet]:
        """Raises FieldError. Its templates are as a start has left them."""
        raise NotImplementedError

    def is_active(self) -> bool:
        """Whether it has pods that run. An evicted job keeps its quota until it has none."""
        raise NotImplementedError

    def pods_ready(self) -> bool:
        raise NotImplementedError

    @classmethod
    def framework(cls) -> str:
        """Its name in `integrations.frameworks`."""
        return f"{cls.api_version.partition('/')[0]}/{cls.kind.lower()}"

    @classmethod
    def parse(cls, data: Json) -> Self:
        job = decode(data, cls)
        job.data, job.runtime, job.unreadable = Raw(bytes(data)), b"", ""
        return job

    @classmethod
    def salvage(cls, data: Json, error: FieldError) -> Self:
        """Its metadata alone tells whether its pods must wait."""
        return cls(decode(data, Resource).metadata, data=Raw(bytes(data)), unreadable=str(error))

    @classmethod
    def pod_labels(cls, name: str, uid: str) -> dict[str, str]:
        """Those by which its pods name it."""
        return {cls.name_label: name} if cls.name_label else {}

    @classmethod
    def role_labels(cls, pod_set: str) -> dict[str, str]:
        """Those by which its operator tells the pods of a pod set."""
        return {cls.role_label: pod_set} if cls.role_label else {}

    def is_suspended(self) -> bool:
        return self.at(*self.suspend_path) is True

    def is_exempt(self) -> bool:
        """Whether it is never queued, whatever its labels."""
        return False

    def starts_in_stages(self) -> bool:
        """Whether some of its pods are made only once others have run."""
        return False

    def finished(self) -> tuple[str, str] | None:
        """The reason and the message, once it has ended."""
        for type_, reason in self.endings.items():
            if condition := self.status.condition(type_):
                return reason, condition.message
        return None

    def check_queueable(self) -> None:
        """Raises FieldError for what Kueue's webhook would refuse, or berth does not implement."""

    def autoscaling_field(self) -> str:
        """The field by which it would resize itself, if that is set."""
        return ""

    def scaled_child(self) -> tuple[str, str] | None:
        """The kind and name of the job of its own that an autoscaler resizes in its place."""
        return None

    def is_run_elsewhere(self) -> bool:
        return str(self.at(*self.managed_by_path)).startswith(names.GROUP)

    def runtime_key(self) -> tuple[str, str, str] | None:
        """That of the `Runtime` that it needs."""
        return None

    def priority_class(self) -> str:
        """One that goes before those of its templates."""
        return ""

    def reclaimable_pods(self, asked: Mapping[str, int]) -> Mapping[str, int]:
        """By pod set, how many of the pods that its Workload asks for it will not need again."""
        return {}

    def succeeded_pods(self) -> Mapping[str, int]:
        """By pod set, how many pods its operator will not make again."""
        return self.reclaimable_pods({each.name: each.count for each in self.pod_sets()})

    def min_counts(self) -> Mapping[str, int]:
        """By pod set, the fewest pods that it accepts under partial admission."""
        return {}

    def resize(self, tree: Tree, counts: Sequence[int | None]) -> None:
        """Edits its JSON for partial admission, which gives a count to each pod set."""

    def inject(self, tree: Tree, edit: TemplateEdit) -> None:
        """Edits its JSON for a start. `edit` adds the admission to a template."""
        self._edit_templates(tree, edit)

    def restore(self, tree: Tree, edit: TemplateEdit) -> None:
        """Undoes `inject`. `edit` puts a template back as its Workload has it."""
        self._edit_templates(tree, edit)

    def status_to_clear(self) -> Tree:
        """A patch to its status that must be made before its templates can change."""
        return {}

    def idle_status(self) -> Tree | None:
        """The patch to its status that stands, offline, for its operator having stopped it."""
        return None

    def may_not_have_noticed_suspension(self) -> bool:
        """Whether its controller may still be acting on it as it was before it was suspended."""
        return self.metadata.generation >= 2 and not self.status.condition("Suspended")

    def pod_template_of(self, pod_set: JobPodSet) -> Tree:
        """What its operator makes pods from, which its Workload may show only in part."""
        return self.template_of(pod_set)

    def kept_paths(self) -> list[str]:
        return [*self.kept.split(), *filter(None, [".".join(map(str, self.deadline_path))])]

    def deadline(self) -> float:
        """In seconds from its start. Infinite if it has none."""
        path = self.deadline_path
        if not path or str(path[-1]).encode() not in bytes(self.data):
            return math.inf
        return seconds if type(seconds := self.at(*path)) is int and seconds > 0 else math.inf

    def pod_sets(self) -> Sequence[JobPodSet]:
        """None if it has a `fault`."""
        return self._found[0]

    @property
    def fault(self) -> FieldError | None:
        """Why its pod sets cannot be worked out."""
        return self._found[1]

    def template_of(self, pod_set: JobPodSet) -> Tree:
        """A copy of the template, as its Workload has it."""
        if pod_set.source:
            return decode(pod_set.source, Tree)
        return object_at(tree_from(self.data), pod_set.path)

    def at(self, *path: str | int) -> Any:
        """What it has at the path, or None. It must not be changed."""
        return value_at(self._tree, path)

    def read(self, path: Path, type_: Any, default: Any = None) -> Any:
        """The value at the path, checked. Without a default it must be there."""
        if (value := self.at(*path)) is None:
            if default is None:
                raise FieldError(path_text(path), "is missing")
            return default
        try:
            return convert(value, type_)
        except FieldError as error:
            raise error.under(path_text(path)) from None

    def count_at(self, *path: str | int, default: int = 1) -> int:
        return int(self.read(path, Count, default))

    def items_at(self, *path: str | int) -> list[Path]:
        """The path of each item of a list."""
        return [(*path, index) for index in range(len(self.read(path, list[Raw], [])))]

    def pod_set(
        self, name: str, count: int, path: Path, ranks: Ranks = NO_RANKS, built: Tree | None = None
    ) -> JobPodSet:
        """With the template at the path, unless one is `built` from what is there."""
        source = msgspec.json.encode(self.read(path, Tree) if built is None else built)
        try:
            template = decode(source, PodTemplateSpec)
        except FieldError as error:
            raise error.under(path_text(path)) from None
        return JobPodSet(name.lower(), count, template, path, ranks, source)

    @cached_property
    def _tree(self) -> Tree:
        return tree_from(self.data)

    @cached_property
    def _found(self) -> tuple[Sequence[JobPodSet], FieldError | None]:
        if self.unreadable:
            return (), FieldError("", self.unreadable)
        try:
            return tuple(self.find_pod_sets()), None
        except FieldError as error:
            return (), error.with_traceback(None)

    def _edit_templates(self, tree: Tree, edit: TemplateEdit) -> None:
        for index, each in enumerate(self.pod_sets()):
            if (template := value_at(tree, each.path)) is not None:
                edit(index, template)
