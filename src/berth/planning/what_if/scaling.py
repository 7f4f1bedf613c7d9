"""`--scale`: a controller gets another size."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.api.errors import FieldError, InputError, Problem, did_you_mean
from berth.api.jobs.batch import Job
from berth.offline.inputs.apps import App
from berth.offline.inputs.loading import Inputs
from berth.planning.what_if.edits import ownership, patched
from berth.planning.what_if.job_sizes import size_of

_Key = tuple[str, str, str]


class Scaling(NamedTuple):
    """A new size for a controller."""

    kind: str
    namespace: str  # Empty: `default`, or else the only namespace that has it.
    name: str
    size: int

    def __str__(self) -> str:
        path = "/".join(filter(None, (self.kind.lower(), self.namespace, self.name)))
        return f"--scale {path}={self.size}"


def find_scaled(inputs: Inputs, scaling: Scaling) -> _Key:
    key = _find(inputs, scaling)
    if parent := ownership(inputs).parent(key[1], inputs.apps[key].identity):
        hint = f"scale deployment/{parent[2]} instead" if parent[0] == "Deployment" else ""
        raise InputError(Problem(str(scaling), f"its {parent[0]} would undo that", hint))
    return key


def size_before(app: App, scaling: Scaling) -> int:
    try:
        return size_of(app.job) if app.job and app.parts else app.size
    except FieldError as error:
        raise InputError(error.located(str(scaling))) from None


def resize(inputs: Inputs, key: _Key, size: int) -> None:
    app, sizes = inputs.apps[key], {"replicas": size}
    if isinstance(job := app.job, Job):
        # A Job whose pods all run at once is meant to stay that way.
        runs_at_once = size and job.spec.completions == job.spec.parallelism
        sizes = {"parallelism": size} | ({"completions": size} if runs_at_once else {})
        inputs.apps[key] = replace(app, job=replace(job, spec=replace(job.spec, **sizes)))
    else:
        inputs.apps[key] = replace(app, spec=replace(app.spec, **sizes))
    inputs.order[key] = None
    if data := inputs.queues.apps.get(key):
        inputs.queues.apps[key] = patched(data, {"spec": sizes})


def _find(inputs: Inputs, scaling: Scaling) -> _Key:
    kind, namespace, name, _ = scaling
    if (key := (kind, namespace or "default", name)) in inputs.apps:
        return key
    of_kind = [each for each in inputs.apps if each[0] == kind]
    scopes = sorted(each[1] for each in of_kind if each[2] == name)
    if len(scopes) == 1 and not namespace:
        return kind, scopes[0], name
    if not scopes:
        hint = did_you_mean(name, [each[2] for each in of_kind[:5000]])
        raise InputError(Problem(str(scaling), f"there is no {kind} of this name", hint))
    message = f"there is a {kind} of this name in {', '.join(scopes[:10])}"
    raise InputError(
        Problem(str(scaling), message, f"write {scaling._replace(namespace=scopes[0])}")
    )
