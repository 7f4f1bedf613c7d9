"""What the scheduler may assume of the cluster around it."""

from typing import NamedTuple


class Mode(NamedTuple):
    """What the Scheduler may assume of its driver. The defaults are those of a real cluster."""

    # Otherwise all is decided at one instant: no backoff, pause, timeout or node reservation.
    time_passes: bool = True
    # An evicted job is gone at once, without a report that it has stopped.
    jobs_stop_at_once: bool = False
    # The driver writes Workloads. Otherwise it watches another's writes, and none is worked out.
    writes_workloads: bool = True
    # Why a Workload waits is written to its status. Otherwise it is read from the engine.
    writes_reasons: bool = True
    # Workloads are admitted even if berth cannot start their kind of job.
    admits_any_kind: bool = False
    # A job that was never applied does not exist. Files, by contrast, may leave one out.
    sees_every_job: bool = True
    # The driver answers questions to extenders. Otherwise none is asked.
    asks_extenders: bool = True
    # The API server may give pods tolerations for what they ask for, until a pod shows otherwise.
    assumes_resource_tolerations: bool = True
    # Steps stay short, though a reservation may then be planned too late to bind anyone.
    plans_in_portions: bool = False


LIVE = Mode()
SHADOW = Mode(writes_workloads=False, writes_reasons=False)
AT_ONE_INSTANT = Mode(
    time_passes=False,
    jobs_stop_at_once=True,
    writes_reasons=False,
    admits_any_kind=True,
    sees_every_job=False,
    asks_extenders=False,
    assumes_resource_tolerations=False,
)
