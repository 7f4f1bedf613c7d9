"""Loads files or a live cluster, and takes questions about it."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from numbers import Integral
from typing import TypeAlias, TypedDict, Unpack

from berth.api.errors import InputError, Problem
from berth.api.text import one_line, plural, printable
from berth.kube.cluster_reader import ClusterReadError
from berth.offline.capture import read_cluster
from berth.offline.inputs.admission_plugins import PLUGINS
from berth.offline.inputs.loading import load_files
from berth.offline.inputs.release import read_release
from berth.offline.inputs.version import Asked
from berth.planning.capacity.pod_template import read_pod_template
from berth.planning.owners import owner_named
from berth.planning.queue_reports import survey_queues
from berth.planning.what_if.edits import nodes_of
from berth.planning.what_if.scenario import Addition, Scenario, changed_inputs, run_scenario
from berth.sdk.capacity import DEFAULT_MAX, HIGHEST_MAX, count_copies
from berth.sdk.explaining import (
    explain_pod,
    explain_shoot,
)
from berth.sdk.explaining_jobs import explain_queued, job_result
from berth.sdk.loaded import Loaded, loaded, notes_on
from berth.sdk.plans import Consolidation
from berth.sdk.queues import Queues, queues_result
from berth.sdk.replay_results import JobReplay
from berth.sdk.results import Capacity, JobExplanation, PodExplanation, ShootExplanation, Simulation
from berth.sdk.simulating import MOST_ADDED_NODES, parse_scaling, simulation_result

Path: TypeAlias = str | os.PathLike[str]

_MOST_REPLICAS = 999_999_999
_LARGEST_SEED = 2**64
_NODES = "nodes' names or label selectors"


class Changes(TypedDict, total=False):
    """What a question may suppose. The changes happen in this order."""

    add_nodes: Mapping[str, int]
    scale: Mapping[str, int]
    fail: str | Iterable[str]
    drain: str | Iterable[str]
    upgrade: str | Iterable[str]
    surge: int
    delete_emptydir_data: bool
    allow_unmodelled: str | Iterable[str]


class Cluster:
    """A cluster as `load` or `connect` found it. No question changes it.

    Every question but that about a Shoot takes what-if changes:

        add_nodes={"pool=gpu": 3}           nodes like one, by its name or a label selector
        scale={"deployment/shop/web": 10}   KIND/NAME or KIND/NAMESPACE/NAME
        fail="topology.kubernetes.io/zone=a" names or label selectors of nodes that vanish
        drain=["node-1", "pool=old"]        or are drained
        upgrade="pool=old", surge=2         or are replaced, a few at a time
    """

    def __init__(self, source: Loaded) -> None:
        self._source = source

    def __repr__(self) -> str:
        inputs = self._source.inputs
        sizes = f"{plural(len(nodes_of(inputs)), 'node')} and {plural(len(inputs.pods), 'pod')}"
        return f"<berth.Cluster of {sizes}, at {self.now:%Y-%m-%dT%H:%M:%SZ}>"

    @property
    def now(self) -> datetime:
        """The time that every question is decided at."""
        return datetime.fromtimestamp(self._source.now, UTC)

    @property
    def kubernetes_version(self) -> str:
        """The version that every question is decided as."""
        return self._source.inputs.features.version

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was wrong with the input, or left out of it."""
        source = self._source
        return *map(one_line, source.warnings()), *notes_on(source.inputs)

    def simulate(self, *, seed: int = 0, **changes: Unpack[Changes]) -> Simulation:
        """Schedules all that is pending, as `berth simulate` does. `seed` breaks ties."""
        seed = _whole("seed", seed, -_LARGEST_SEED, _LARGEST_SEED)
        inputs, now, _, _ = self._source
        return simulation_result(run_scenario(inputs, _scenario(changes), now, seed))

    def diff(
        self, *paths: Path, namespace: str = "", seed: int = 0, **changes: Unpack[Changes]
    ) -> Simulation:
        """Plays out applying these files, as `berth diff` does. The result has a `verdict`."""
        if not paths:
            raise InputError(Problem("paths", "no file or folder was given"))
        seed = _whole("seed", seed, -_LARGEST_SEED, _LARGEST_SEED)
        inputs, now, default, _ = self._source
        files = [_path("paths", each) for each in paths]
        release = read_release(files, _names(namespace, "")[0] or default, inputs)
        _warn(release.warnings)
        scenario = dataclasses.replace(_scenario(changes), release=release)
        return simulation_result(run_scenario(inputs, scenario, now, seed))

    def explain(self, name: str, namespace: str = "", **changes: Unpack[Changes]) -> PodExplanation:
        """Says why a pod is pending or where it would go, as `berth explain` does.

        With KIND/NAME, it judges together the pods of a controller, a job or any other owner.
        """
        return explain_pod(self._changed(changes), *_names(namespace, name))

    def explain_job(
        self, name: str, namespace: str = "", **changes: Unpack[Changes]
    ) -> JobExplanation:
        """Judges a job against its queue. `name` is KIND/NAME, or a Job's name alone."""
        namespace, name = _names(namespace, name)
        source = self._changed(changes)
        job = owner_named(source.inputs, namespace or source.namespace, name)
        return job_result(explain_queued(source, *job))

    def explain_workload(
        self, name: str, namespace: str = "", **changes: Unpack[Changes]
    ) -> JobExplanation:
        """Judges a Workload against its queue, as `berth explain workload/NAME` does."""
        return job_result(
            explain_queued(self._changed(changes), "Workload", *_names(namespace, name))
        )

    def explain_shoot(self, name: str, namespace: str = "") -> ShootExplanation:
        """Judges a Shoot against the seeds, as `berth explain shoot/NAME` does."""
        return explain_shoot(self._source, *_names(namespace, name))

    def queues(self, **changes: Unpack[Changes]) -> Queues:
        """Gives quota, use and waiting jobs with their starts, as `berth queues` does."""
        source = self._changed(changes)
        _warn(
            [
                each
                for each in source.warnings(needs_kueue=True)
                if each not in self._source.warnings()
            ]
        )
        return queues_result(survey_queues(source.inputs, source.now), self.kubernetes_version)

    def capacity(
        self, path: Path, *, max: int = DEFAULT_MAX, **changes: Unpack[Changes]
    ) -> Capacity:
        """Counts how many more fit of the pod or template in a file, as `berth capacity` does."""
        most = _whole("max", max, 1, HIGHEST_MAX)
        template = read_pod_template(_path("path", path))
        _warn(template.companions.warnings)
        inputs, now, _, _ = self._changed(changes)
        return count_copies(inputs, template, now, most)

    def consolidate(
        self,
        target: str = "",
        namespace: str = "",
        *,
        max_moves: int | None = None,
        allow: str | Iterable[str] = (),
        prices: Mapping[str, float] | None = None,
        seed: int = 0,
    ) -> Consolidation:
        """Plans moves that empty nodes, as `berth consolidate` does.

        With a `target`, as KIND/NAME, they make room for that pod or job instead. `prices` are by
        nodes' names or a label selector, and the first that matches a node holds.
        """
        # Only a plan pays for importing the planner.
        from berth.sdk.consolidating import MOST_MOVES, consolidation_result, plan, request_of

        namespace, target = _names(namespace, target)
        most = None if max_moves is None else _whole("max_moves", max_moves, 0, MOST_MOVES)
        seed = _whole("seed", seed, -_LARGEST_SEED, _LARGEST_SEED)
        request = request_of(target, namespace, most, allow, prices or {}, seed)
        return consolidation_result(plan(self._changed({}), request))

    def replay(
        self,
        jobs: Path,
        *,
        pools: Path | None = None,
        policy: str | Iterable[str] = (),
        jitter: int = 0,
        seed: int = 0,
        estimate_starts: int = 0,
        **changes: Unpack[Changes],
    ) -> JobReplay:
        """Runs a trace of jobs through time on this cluster, as `berth replay --jobs -f` does."""
        # Only a replay pays for importing admission.
        from berth.sdk.replaying import MOST_JITTER, replay_files

        is_many = isinstance(policy, Iterable) and not isinstance(policy, str)
        return replay_files(
            _path("jobs", jobs),
            None if pools is None else _path("pools", pools),
            self._changed(changes),
            list(map(str, policy)) if is_many else [str(policy)],
            _whole("jitter", jitter, 0, MOST_JITTER),
            _whole("seed", seed, -_LARGEST_SEED, _LARGEST_SEED),
            _whole("estimate_starts", estimate_starts, 0, 100),
        )

    def _changed(self, changes: Changes) -> Loaded:
        """A copy, which the question is free to edit."""
        given, now, _, _ = self._source
        return self._source._replace(inputs=changed_inputs(given, _scenario(changes), now))


def load(
    *paths: Path,
    config: Path | Iterable[Path] = (),
    now: datetime | None = None,
    kubernetes_version: str = "",
    feature_gates: Mapping[str, bool] | None = None,
    enable_admission_plugins: str | Iterable[str] = (),
) -> Cluster:
    """Reads snapshots, dumps and manifests: files or folders of YAML or JSON, gzipped or not.

    `config` is as `--config`. `now` is the time to decide at: by default a snapshot's, or now.
    The others are as the options of those names.
    """
    if not paths:
        hint = "berth.connect() reads a live cluster"
        raise InputError(Problem("paths", "no file or folder was given", hint))
    moment = _seconds(now)
    files, asked = (
        [_path("paths", each) for each in paths],
        _asked(kubernetes_version, feature_gates, enable_admission_plugins),
    )
    inputs = load_files(files, _config_paths(config), asked=asked)
    source = loaded(inputs, moment)
    _warn(source.warnings())
    return Cluster(source)


def connect(
    kubeconfig: Path = "",
    context: str = "",
    *,
    config: Path | Iterable[Path] = (),
    now: datetime | None = None,
    kubernetes_version: str = "",
    feature_gates: Mapping[str, bool] | None = None,
    enable_admission_plugins: str | Iterable[str] = (),
) -> Cluster:
    """Reads a live cluster once, and writes nothing to it. The defaults are kubectl's."""
    moment, path, configs = _seconds(now), _path("kubeconfig", kubeconfig), _config_paths(config)
    asked = _asked(kubernetes_version, feature_gates, enable_admission_plugins)
    # The reader runs an event loop, and in a notebook this thread is running one already.
    thread = ThreadPoolExecutor(1)
    try:
        inputs, namespace = thread.submit(
            read_cluster, path, context, configs, asked=asked
        ).result()
    except ClusterReadError as error:
        raise InputError(Problem("the cluster cannot be read", str(error))) from None
    finally:
        thread.shutdown(wait=False)  # An interrupt does not wait for a long list.
    source = loaded(inputs, moment, namespace, is_live=True)
    _warn(source.warnings())
    return Cluster(source)


def replay(
    jobs: Path,
    *,
    pools: Path | None = None,
    policy: str | Iterable[str] = (),
    jitter: int = 0,
    seed: int = 0,
    estimate_starts: int = 0,
    kubernetes_version: str = "",
) -> JobReplay:
    """Runs a trace of jobs through time on its own machine or pools, as `berth replay --jobs`."""
    empty = Cluster(loaded(load_files((), asked=_asked(kubernetes_version, None, ())), None))
    return empty.replay(
        jobs, pools=pools, policy=policy, jitter=jitter, seed=seed, estimate_starts=estimate_starts
    )


def _asked(version: object, gates: object, plugins: object) -> Asked:
    enabled = _texts("enable_admission_plugins", plugins, "names of admission plugins")
    if unknown := set(enabled).difference(PLUGINS):
        hint = f"choose from {', '.join(PLUGINS)}"
        raise InputError(Problem("enable_admission_plugins", f"{min(unknown)!r} is not one", hint))
    if not isinstance(version, str):
        raise InputError(Problem("kubernetes_version", f'{version!r} is not text such as "1.36"'))
    if gates is None:
        return Asked(version, (), enabled)
    if not isinstance(gates, Mapping) or not all(isinstance(each, bool) for each in gates.values()):
        raise InputError(Problem("feature_gates", f"{gates!r} is not a dict of True or False"))
    return Asked(version, [f"{name}={is_on}" for name, is_on in gates.items()], enabled)


def _warn(problems: Iterable[Problem]) -> None:
    for each in problems:
        warnings.warn(printable(one_line(each)), stacklevel=3)


def _scenario(changes: Changes) -> Scenario:
    if unknown := changes.keys() - Changes.__annotations__:
        hint = f"choose from {', '.join(Changes.__annotations__)}"
        raise InputError(Problem(min(unknown), "is not a what-if change", hint))
    additions = _counts("add_nodes", changes.get("add_nodes", {}), MOST_ADDED_NODES, "pool=gpu")
    scalings = _counts("scale", changes.get("scale", {}), _MOST_REPLICAS, "deployment/web")
    return Scenario(
        _texts("drain", changes.get("drain", ()), _NODES),
        tuple(Addition(size, like) for like, size in additions.items()),
        tuple(parse_scaling(target, size) for target, size in scalings.items()),
        _texts("fail", changes.get("fail", ()), _NODES),
        _texts("upgrade", changes.get("upgrade", ()), _NODES),
        _whole("surge", changes.get("surge", 1), 0, MOST_ADDED_NODES),
        allowed=_texts("allow_unmodelled", changes.get("allow_unmodelled", ()), "kinds"),
        deletes_empty_dirs=changes.get("delete_emptydir_data") is True,
    )


def _texts(argument: str, given: object, what: str) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(each, str) for each in texts):
        raise InputError(Problem(argument, f"{given!r} is not {what}"))
    return tuple(map(str, texts))


def _counts(argument: str, given: object, most: int, example: str) -> dict[str, int]:
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise InputError(Problem(argument, f'{given!r} is not a dict such as {{"{example}": 3}}'))
    return {key: _whole(f"{argument}[{key!r}]", size, 0, most) for key, size in given.items()}


def _whole(argument: str, number: object, least: int, most: int) -> int:
    if not isinstance(number, Integral) or not least <= int(number) <= most:
        message = f"{number!r} is not a whole number from {least:,} to {most:,}"
        raise InputError(Problem(argument, message))
    return int(number)


def _names(namespace: str, name: str) -> tuple[str, str]:
    for argument, given in ("namespace", namespace), ("name", name):
        if not isinstance(given, str):
            raise InputError(Problem(argument, f"{given!r} is not a name"))
    return namespace, name


def _path(argument: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(Problem(argument, f"a {type(path).__name__} is not a path"))
    return os.fsdecode(path)


def _config_paths(config: Path | Iterable[Path]) -> list[str]:
    if isinstance(config, str | Mapping) or not isinstance(config, Iterable):
        return [_path("config", config)]
    return [_path("config", each) for each in config]


def _seconds(now: datetime | None) -> float | None:
    if now is not None and (not isinstance(now, datetime) or now.tzinfo is None):
        raise InputError(Problem("now", f"{now!r} is not a datetime with a time zone"))
    return None if now is None else now.timestamp()
