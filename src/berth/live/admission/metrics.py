"""Kueue's counters and histograms, under its names."""

from collections.abc import Callable, Container, Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram

from berth.api.kueue.workload import Workload

ROLE = "leader"
LOCAL = "name", "namespace"

_CLASS, _CAUSE = ("priority_class",), ("reason", "underlying_cause")
# Each has a twin for LocalQueues. A name that ends in `total` is a counter's.
_TWINNED = {
    "quota_reserved_workloads_total": ("Reservations.", _CLASS),
    "admitted_workloads_total": ("Admissions.", _CLASS),
    "finished_workloads_total": ("Workloads that finished.", _CLASS),
    "evicted_workloads_total": ("Evictions.", (*_CAUSE, *_CLASS)),
    "quota_reserved_wait_time_seconds": ("From queued to reserved.", _CLASS),
    "admission_wait_time_seconds": ("From queued to admitted.", _CLASS),
    "admission_checks_wait_time_seconds": ("From reserved to admitted.", _CLASS),
    "ready_wait_time_seconds": ("From queued to ready.", _CLASS),
    "admitted_until_ready_wait_time_seconds": ("From admitted to ready.", _CLASS),
}
_SINGLE = {
    "evicted_workloads_once_total": ("First evictions for a reason.", (*_CAUSE, *_CLASS)),
    "pods_ready_to_evicted_time_seconds": ("From ready to evicted.", _CAUSE),
    "workload_eviction_latency_seconds": ("From evicted to pending.", ("reason",)),
    "replaced_workload_slices_total": ("Slices of elastic jobs that were replaced.", ()),
}
_IN_COHORT = "cohort_subtree_admitted_workloads_total"
_CREATION, _UNGATING = "workload_creation_latency_seconds", "pod_scheduling_gate_removal_seconds"
_SHORT = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10
_BUCKETS = {
    "admission_wait_time_seconds": (1, *(2.5 * 2**power for power in range(15))),
    _CREATION: tuple(0.01 * 2**power for power in range(11)),
    _UNGATING: _SHORT,
}
_WAITS = 1, *(2.5 * 2**power for power in range(13))
_GATES = {
    _CREATION: "MetricForWorkloadCreationLatency",
    "local_queue_": "LocalQueueMetrics",
    "cohort_info": "MetricsForCohorts",
    "cluster_queue_info": "MetricsForCohorts",
}


def is_served(name: str, gates_off: Container[str]) -> bool:
    return not any(name.startswith(start) and gate in gates_off for start, gate in _GATES.items())


class Metrics:
    """What the writers add to."""

    def __init__(
        self,
        registry: CollectorRegistry,
        cohorts_above: Callable[[str], Iterable[str]],
        gates_off: Container[str] = (),
    ) -> None:
        self._cohorts_above = cohorts_above
        self._families: dict[str, Counter | Histogram] = {}
        self._owners: dict[str, tuple[str, ...]] = {}  # The labels that say whose a series is.

        def declare(name: str, about: str, owner: tuple[str, ...], rest: tuple[str, ...]) -> None:
            if not is_served(name, gates_off):
                return
            described = f"kueue_{name}", about, (*owner, *rest, "replica_role")
            self._owners[name] = owner
            self._families[name] = (
                Counter(*described, registry=registry)
                if name.endswith("total")
                else Histogram(*described, buckets=_BUCKETS.get(name, _WAITS), registry=registry)
            )

        for name, (about, labels) in (_TWINNED | _SINGLE).items():
            declare(name, about, ("cluster_queue",), labels)
        for name, (about, labels) in _TWINNED.items():
            declare(f"local_queue_{name}", about, LOCAL, labels)
        declare(_IN_COHORT, "Admissions.", ("cohort",), _CLASS)
        declare(
            "preempted_workloads_total", "Preemptions.", ("preempting_cluster_queue",), ("reason",)
        )
        declare(_CREATION, "From a job's creation to its Workload's.", (), ("job_kind",))
        about = "From admitted to a pod's gate being taken off."
        declare(_UNGATING, about, ("cluster_queue",), ("name", "is_group"))
        by_result = "result", "replica_role"
        self._attempts = Counter(
            "kueue_admission_attempts_total", "Cycles.", by_result, registry=registry
        )
        self._attempt_seconds = Histogram(
            "kueue_admission_attempt_duration_seconds",
            "A cycle's length.",
            by_result,
            buckets=_SHORT,
            registry=registry,
        )

    def attempted(self, has_admitted: bool, seconds: float) -> None:
        result = "success" if has_admitted else "inadmissible"
        self._attempts.labels(result, ROLE).inc()
        self._attempt_seconds.labels(result, ROLE).observe(seconds)

    def add(self, name: str, labels: tuple[str, ...], value: float = 1) -> None:
        family = self._families.get(name)
        if isinstance(family, Counter):
            family.labels(*labels, ROLE).inc(value)
        elif family is not None:
            family.labels(*labels, ROLE).observe(max(0, value))

    def add_for(
        self, name: str, workload: Workload, queue: str, value: float = 1, why: tuple[str, ...] = ()
    ) -> None:
        """By priority class, to the ClusterQueue and to whatever else has such a family."""
        used = workload.spec.priority_class_ref
        rest = *why, used.name if used else ""
        self.add(name, (queue, *rest), value)
        local = workload.spec.queue_name, workload.metadata.scope
        self.add(f"local_queue_{name}", (*local, *rest), value)
        if (in_cohort := f"cohort_subtree_{name}") in self._families:
            for cohort in self._cohorts_above(queue):
                self.add(in_cohort, (cohort, *rest), value)

    def forget(self, kind: str, path: str) -> None:
        """Drops the series of a ClusterQueue, LocalQueue or Cohort that is gone."""
        namespace, _, name = path.rpartition("/")
        owners: list[dict[str, str]] = {
            "ClusterQueue": [{"cluster_queue": name}, {"preempting_cluster_queue": name}],
            "LocalQueue": [{"name": name, "namespace": namespace}],
            "Cohort": [{"cohort": name}],
        }[kind]
        for each, family in self._families.items():
            for owner in owners:
                if tuple(owner) == self._owners[each]:
                    family.remove_by_labels(owner)
