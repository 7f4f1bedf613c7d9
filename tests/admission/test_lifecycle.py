"""Checks, timers and stops, on the engine as it runs live."""

import pytest

from berth.admission.workload.info import JobReport
from testbed.queues import admission_check, local_queue, queue, workload
from tests.admission.harness import Clocked

STOPPED = JobReport(has_stopped=True, is_ready=False)


def hear(live, report):
    live.engine.update_job_report("w", report)
    live.wait(0)


def check(state, **more):
    return [{"name": "budget", "state": state, **more}]


def checked(**rule):
    strategy = {"admissionChecks": [{"name": "budget", **rule}]}
    return (
        admission_check("budget"),
        queue("a", 1, admissionChecksStrategy=strategy),
        workload("w", "a"),
    )


def test_the_backoff_doubles_up_to_its_most_and_then_deactivates():
    strategy = {"backoffBaseSeconds": 10, "backoffMaxSeconds": 25, "backoffLimitCount": 3}
    live = Clocked(
        queue("a", 1),
        workload("w", "a"),
        waitForPodsReady={"timeout": "5m", "requeuingStrategy": strategy},
    )
    for backoff in 10, 20, 25:
        live.wait(299)
        assert (
            live.says("w", "Admitted") == "True Admitted"
            and live.says("w", "Evicted") != "True PodsReadyTimeout"
        )
        live.wait(1)
        assert (live.says("w", "Evicted"), live.says("w", "QuotaReserved")) == (
            "True PodsReadyTimeout",
            "True QuotaReserved",
        )
        hear(live, STOPPED)
        hear(live, JobReport(is_ready=False))
        live.wait(backoff - 1)
        assert live.says("w", "Requeued") == "False PodsReadyTimeout"
        live.wait(1)
        assert live.says("w", "Requeued") == "True BackoffFinished"
    live.wait(300)
    assert live.says("w", "Evicted") == "True DeactivatedDueToRequeuingLimitExceeded"


@pytest.mark.parametrize(("recovery", "evicted"), [("1m", "True PodsReadyTimeout"), ("0s", None)])
def test_pods_that_were_ready_get_the_recovery_timeout(recovery, evicted):
    live = Clocked(
        queue("a", 1), workload("w", "a"), waitForPodsReady={"recoveryTimeout": recovery}
    )
    hear(live, JobReport(is_ready=True))
    live.wait(9999)
    hear(live, JobReport(is_ready=False))
    live.wait(59)
    assert (live.says("w", "PodsReady"), live.says("w", "Evicted")) == (
        "False WaitForRecovery",
        None,
    )
    live.wait(1)
    assert live.says("w", "Evicted") == evicted


@pytest.mark.parametrize(("timestamp", "winner"), [("Eviction", "other"), ("Creation", "w")])
def test_a_timeout_costs_a_workload_its_place_unless_told_not_to(timestamp, winner):
    rule = {"timeout": "1m", "requeuingStrategy": {"timestamp": timestamp, "backoffBaseSeconds": 0}}
    live = Clocked(
        queue("a", 1), workload("w", "a", at=1), workload("other", "a", at=2), waitForPodsReady=rule
    )
    live.apply(queue("a", 0))
    live.wait(60)
    hear(live, STOPPED)
    live.apply(queue("a", 1))
    assert live.says(winner, "Admitted") == "True Admitted"


def test_block_admission_lets_in_one_at_a_time():
    live = Clocked(
        queue("a", 1), queue("b", 1), workload("w", "a"), waitForPodsReady={"blockAdmission": True}
    )
    live.apply(workload("next", "b"))
    assert live.says("next", "QuotaReserved") == "False WaitingForPodsReady"
    hear(live, JobReport(is_ready=True))
    assert live.says("next", "Admitted") == "True Admitted"


def test_the_time_limit_is_summed_over_admissions():
    live = Clocked(queue("a", 1), workload("w", "a", maximumExecutionTimeSeconds=100))
    live.wait(70)
    live.apply(local_queue("a", stopPolicy="HoldAndDrain"))
    hear(live, STOPPED)
    assert live.says("w", "Requeued") == "False LocalQueueStopped"
    hear(live, JobReport())
    live.wait(500)
    live.apply(local_queue("a"))
    live.wait(29)
    assert (live.says("w", "Requeued"), live.says("w", "Admitted")) == (
        "True LocalQueueRestarted",
        "True Admitted",
    )
    live.wait(1)
    assert live.says("w", "Evicted") == "True DeactivatedDueToMaximumExecutionTimeExceeded"


def test_deactivation_frees_quota_at_once_and_reactivation_queues_again():
    live = Clocked(queue("a", 1), workload("w", "a", at=1), workload("next", "a", at=2))
    live.edit("w", "spec", active=False)
    assert (live.says("w", "Evicted"), live.says("next", "Admitted")) == (
        "True Deactivated",
        "True Admitted",
    )
    hear(live, STOPPED)
    assert live.says("w", "QuotaReserved") == "False Deactivated"
    live.edit("w", "spec", active=True)
    assert (live.says("w", "Requeued"), live.says("w", "QuotaReserved")) == (
        "True Reactivated",
        "False WaitingForQuota",
    )


def test_a_check_that_says_retry_evicts_and_requeues_after_its_delay():
    live = Clocked(*checked())
    live.edit("w", "status", admissionChecks=check("Retry", requeueAfterSeconds=30))
    assert live.says("w", "Evicted") == "True AdmissionCheck"
    hear(live, STOPPED)
    live.wait(29)
    assert live.says("w", "QuotaReserved").startswith("False")
    live.wait(1)
    (state,) = live.tree("w")["status"]["admissionChecks"]
    assert (state["state"], state["retryCount"]) == ("Pending", 1)
    assert live.says("w", "Admitted") == "False UnsatisfiedAdmissionChecks"


def test_a_check_applies_only_on_its_flavors():
    assert Clocked(*checked(onFlavors=["spot"])).says("w", "Admitted") == "True Admitted"


def test_hold_cancels_a_reservation_and_spares_what_is_admitted():
    (_, (written, _), _) = objects = checked()
    live = Clocked(*objects)
    live.apply(written | {"spec": written["spec"] | {"stopPolicy": "Hold"}})
    assert live.says("w", "QuotaReserved") == "False Suspended"
    live.apply(written)
    live.edit("w", "status", admissionChecks=check("Ready"))
    live.apply(written | {"spec": written["spec"] | {"stopPolicy": "Hold"}})
    assert (live.says("w", "Admitted"), live.says("w", "Evicted")) == ("True Admitted", None)
