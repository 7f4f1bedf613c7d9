"""Submits a trace's jobs to the Simulator as Workloads, and plays the part of their controller."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec.structs import replace

from berth.admission.decisions import UpdateWorkload
from berth.admission.mode import AT_ONE_INSTANT
from berth.admission.pod_set_info import pod_set_infos_of
from berth.admission.workload.status_update import StatusUpdate, moment
from berth.api import names
from berth.api.codec.merge_patch import Tree
from berth.api.codec.wire import decode
from berth.api.core.groupings import Namespace
from berth.api.core.node import Node
from berth.api.core.pod import Pod, parse_pod
from berth.api.kueue.common import FullMetadata
from berth.api.kueue.queues import ResourceFlavor, Topology
from berth.api.kueue.workload import PodSet, Workload, WorkloadSpec
from berth.cluster.changes import Engine, FirstObjects, FirstPods, Listed
from berth.cluster.scheduler import Decision, Scheduler
from berth.cluster.wiring import configure
from berth.config.kueue import load_admission_config
from berth.offline.simulator import Simulator
from berth.planning.job_replay.policies import under
from berth.planning.job_replay.setups import Route, Setup
from berth.planning.job_replay.trace import TraceJob
from berth.pods.decisions import Bind

_MODE = AT_ONE_INSTANT._replace(time_passes=True)
_ORIGIN = 1_000_000_000  # The engines' time at the trace's second 0.
_LONGEST_LIMIT = 2**31 - 1
_LONGEST_PAUSE = 86_400  # With nothing running, a job that has not started by then never will.


@dataclass(slots=True, eq=False)
class JobRun:
    """What becomes of one job. Times are on the trace's clock."""

    job: TraceJob
    route: Route
    pod_sets: tuple[PodSet, ...]
    submit: int
    start: int | None = None  # Of the run that was not evicted.
    end: int | None = None
    evicted_runs: tuple[tuple[int, int], ...] = ()  # The start and end of each.
    why_unfinished: str = ""


@dataclass(slots=True, eq=False)
class _Admitted:
    run: JobRun
    workload: Workload
    pods: list[Pod] = field(default_factory=list)
    unbound: int = 0
    only: Engine | None = "pods"  # Who is told of its pods.


def jittered(jobs: Sequence[TraceJob], most: int, seed: int) -> list[int]:
    """Each job's submit time, delayed by a uniform 0 to `most` seconds."""
    draw = random.Random(seed)
    return [job.submit + draw.randint(0, most) for job in jobs]


class TracePlayer(Simulator):
    """A job runs for its duration once all its pods have nodes. An evicted one starts afresh."""

    def __init__(self, setup: Setup, policy: str, seed: int) -> None:
        inputs = setup.inputs
        profiles = inputs.config or configure(None, None, inputs.features)
        config = inputs.queues.config or load_admission_config()
        scheduler = Scheduler(
            profiles if setup.nodes else None,
            config,
            mode=_MODE,
            seed=seed,
            any_scheduler_name=True,
        )
        super().__init__(scheduler, _ORIGIN)
        self._has_nodes, self._reports_ready = bool(setup.nodes), config.pods_ready is not None
        self._runs: dict[str, JobRun] = {}  # Those that have come and not ended, by uid.
        self._admitted: dict[str, _Admitted] = {}
        self._by_pod: dict[str, _Admitted] = {}  # For the pods that have no node yet.
        if setup.nodes:
            scheduler.apply(FirstObjects(inputs.objects.values()))
            scheduler.apply(FirstPods(setup.background, self.now))
        for obj in inputs.objects.values():
            if isinstance(obj, Namespace | Node):
                self.update(obj, "admission")
        queues = (under(policy, each) for each in inputs.queues.objects.values())
        for known in (*inputs.policies.values(), *setup.background, *queues):
            self.update(known, "admission")
        scheduler.apply(Listed(self.now))

    def refusal(self, run: JobRun) -> str:
        """Why the job would not be admitted even if it were alone. Ask before any other comes."""
        self.update(workload := self._workload(run, "trial"), "admission")
        self.run(("evictions", "admission"))
        view = self.scheduler.admission.view.workload("trial")
        assert view is not None
        why = "" if view.reserved_in else self.scheduler.admission.explainer.reason("trial").message
        self.delete(workload, "admission")
        return why

    def play(self, runs: Sequence[JobRun]) -> None:
        """Notes on each run what came of it."""
        arrivals = sorted(runs, key=lambda run: run.submit)
        self._expect(enumerate(arrivals))
        self.wait(arrivals[-1].submit + _ORIGIN - self.now)
        longest, left = max(run.job.duration for run in runs), len(runs) + 1
        while 0 < len(self._runs) < left:
            left = len(self._runs)
            self.wait(longest + _LONGEST_PAUSE)
        explainer = self.scheduler.admission.explainer
        reasons = explainer.reasons()
        for uid, run in self._runs.items():
            why = (reasons.get(uid) or explainer.reason(uid)).message
            run.start, run.why_unfinished = None, why or "some of its pods found no node"

    def carry_out(self, decision: Decision) -> None:
        super().carry_out(decision)
        if type(decision) is UpdateWorkload:
            self._follow(decision.new)
        elif type(decision) is Bind and (admitted := self._by_pod.pop(decision.pod.uid, None)):
            self.update(replace(decision.pod, node_name=decision.node), admitted.only)
            admitted.unbound -= 1
            if not admitted.unbound:
                self._start(admitted)

    @property
    def _second(self) -> int:
        """On the trace's clock."""
        return int(self.now) - _ORIGIN

    def _expect(self, arrivals: Iterator[tuple[int, JobRun]]) -> None:
        if (coming := next(arrivals, None)) is not None:
            delay = coming[1].submit + _ORIGIN - self.now
            self.later(delay, partial(self._arrive, *coming, arrivals))

    def _arrive(self, rank: int, run: JobRun, rest: Iterator[tuple[int, JobRun]]) -> None:
        uid = f"job-{rank:09d}"  # Workloads of one second are in the order of their uids.
        self._runs[uid] = run
        self.update(self._workload(run, uid), "admission")
        self._expect(rest)

    def _workload(self, run: JobRun, uid: str) -> Workload:
        job, route = run.job, run.route
        meta = FullMetadata(
            name=uid,
            namespace=route.namespace,
            uid=uid,
            labels={names.USER: job.user} if job.user else {},
            creation_timestamp=moment(self.now),
        )
        limit = job.limit and min(job.limit, _LONGEST_LIMIT)
        spec = WorkloadSpec(
            route.local_queue, run.pod_sets, job.priority, maximum_execution_time_seconds=limit
        )
        return Workload(meta, spec=spec)

    def _follow(self, workload: Workload) -> None:
        uid = workload.metadata.uid
        admitted = self._admitted.get(uid)
        if not workload.may_run:
            if admitted is not None:
                run = self._stop(admitted)
                began = self._second if run.start is None else run.start
                run.evicted_runs += ((began, self._second),)
                run.start = None
        elif admitted is not None:
            admitted.workload = workload
        else:
            admitted = self._admitted[uid] = _Admitted(self._runs[uid], workload)
            if self._has_nodes:
                self._make_pods(admitted)
            if not admitted.unbound:
                self._start(admitted)

    def _make_pods(self, admitted: _Admitted) -> None:
        """A pod that would only take its hold's place is put there at once."""
        workload, engine = admitted.workload, self.scheduler.admission
        holds = engine.explainer.holds_of(workload.metadata.uid)
        assert workload.status.admission is not None
        assigned = workload.status.admission.pod_set_assignments
        if engine.view.objects(Topology) and not any(e.topology_assignment for e in assigned):
            admitted.only = None  # They take room that a topology would count as free.
        stem = f"{workload.name}-{len(admitted.run.evicted_runs)}"
        is_held = len(holds) == sum(each.count for each in workload.spec.pod_sets)
        if is_held and not any(hold.held_devices for hold in holds):
            models = holds
        else:
            models = list(_unbound_pods(workload, engine.view.objects(ResourceFlavor)))
        for index, model in enumerate(models):
            name = f"{stem}-{index}"
            pod = replace(
                model,
                uid=name,
                name=name,
                workload=workload.name,
                started=moment(self.now),
                is_hold=False,
                holder=None,
            )
            admitted.pods.append(pod)
            if not pod.node_name:
                self._by_pod[name] = admitted
                admitted.unbound += 1
            self.update(pod, admitted.only)

    def _start(self, admitted: _Admitted) -> None:
        admitted.run.start = self._second
        delay = admitted.run.start + admitted.run.job.duration + _ORIGIN - self.now
        self.later(delay, partial(self._finish, admitted))
        if self._reports_ready:
            self._report(admitted, "PodsReady", "Started")

    def _finish(self, admitted: _Admitted) -> None:
        uid = admitted.workload.metadata.uid
        if self._admitted.get(uid) is admitted:
            self._report(admitted, "Finished", "Succeeded")
            self._stop(admitted).end = self._second
            self.delete(admitted.workload, "admission")
            del self._runs[uid]

    def _report(self, admitted: _Admitted, condition: str, reason: str) -> None:
        update = StatusUpdate(admitted.workload, self.now)
        update.set(condition, True, reason, "")
        admitted.workload = replace(admitted.workload, status=update.status)
        self.update(admitted.workload, "admission")

    def _stop(self, admitted: _Admitted) -> JobRun:
        del self._admitted[admitted.workload.metadata.uid]
        for pod in admitted.pods:
            self._by_pod.pop(pod.uid, None)
            self.delete(pod, admitted.only)
        return admitted.run


def _unbound_pods(workload: Workload, flavors: Mapping[str, ResourceFlavor]) -> Iterator[Pod]:
    """As the job's controller would make them, each in its domain if there is a topology."""
    infos = pod_set_infos_of(workload, flavors) or {}
    for pod_set in workload.spec.pod_sets:
        info = infos[pod_set.name]
        levels = info.domains.levels if info.domains else ()
        for values, count in info.domains.domains() if info.domains else [((), pod_set.count)]:
            tree = decode(pod_set.template, Tree)
            info.apply(tree)
            tree["metadata"] |= {"name": pod_set.name, "namespace": workload.metadata.scope}
            tree["spec"].setdefault("nodeSelector", {}).update(zip(levels, values, strict=True))
            yield from [parse_pod(msgspec.json.encode(tree))] * count
