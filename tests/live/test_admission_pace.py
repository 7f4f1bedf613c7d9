"""When admission decides and reports, by how its writes are faring."""

import asyncio
import math

from berth.admission.decisions import UpdateQueue, UpdateReason
from berth.cluster.changes import ReservationUnsent
from berth.kube.workqueue import WorkQueue
from berth.live.admission.arrivals import Arrivals
from berth.live.admission.pace import Pace
from berth.live.admission.queue_statuses import StaleStatuses
from berth.live.admission.writers import Writers
from testbed.queues import preempts, queue, workload
from tests.admission.harness import NOW, Clocked, resource
from tests.admission.test_preemptors import borrowing_ring


def rested_at(now):
    pace = Pace()
    pace.note_rest(now)
    return pace


def test_a_server_that_keeps_up_delays_no_decision():
    assert rested_at(10).next_cycle(waiting=0, unfinished=3) <= 10


def test_changes_are_gathered_between_passes_and_not_within_one():
    pace = rested_at(10)
    due = pace.next_cycle(waiting=0, unfinished=32)
    assert 10 < due < 10.2

    pace.note_cycle(due)

    assert pace.next_cycle(waiting=0, unfinished=32) <= due


def test_a_backlog_holds_cycles_back_until_it_shrinks_but_never_for_good():
    pace = rested_at(10)
    pace.note_cycle(20)

    assert 20 < pace.next_cycle(waiting=5000, unfinished=5032) < 21
    assert pace.next_cycle(waiting=1, unfinished=33) <= 20


def test_reports_trickle_while_decisions_are_being_written():
    pace = Pace()
    pace.note_decision(10)

    assert [pace.is_lull(20, unfinished) for unfinished in (32, 0)] == [False, True]
    assert [pace.takes_trickle(now, False) for now in (20, 20.1, 21)] == [True, False, True]


def test_after_a_long_cycle_the_watch_is_read_and_pods_get_most_of_the_time():
    pace = Pace()
    pace.note_cycle(10, seconds=0.3)

    assert 10.3 < pace.next_cycle(0, 0, are_pods_busy=False) < 10.35
    assert 11.2 < pace.next_cycle(0, 0, are_pods_busy=True) < 12


def test_pods_that_arrive_soon_after_a_long_cycle_get_their_time_too_but_only_once():
    pace = Pace()
    pace.note_cycle(10, seconds=0.26)
    for now in 11, 11.5, 12:
        pace.end_slice(now, are_pods_busy=True)
    assert pace.next_cycle(0, 0, are_pods_busy=True) == 12

    pace.end_slice(19, are_pods_busy=False)
    pace.end_slice(20, are_pods_busy=True)
    assert pace.next_cycle(0, 0, are_pods_busy=True) == 12


def test_writes_stay_few_through_a_short_gap_between_bindings():
    pace = Pace()
    assert not pace.is_beside_bindings(10)
    pace.end_slice(10, are_pods_busy=True)
    pace.end_slice(10.05, are_pods_busy=False)

    assert pace.is_beside_bindings(10.05) and not pace.is_beside_bindings(11)


def test_a_short_cycle_owes_pods_nothing():
    pace = Pace()
    pace.note_cycle(10, seconds=0.005)

    assert pace.next_cycle(0, 0, are_pods_busy=True) <= 10


def test_cycles_wait_for_a_backlog_of_jobs_but_not_for_a_lasting_one():
    pace = Pace()
    pace.note_jobs(10, waiting=2000)
    pace.note_jobs(20, waiting=3000)
    assert pace.next_cycle(0, 0) == 25

    pace.note_jobs(21, waiting=0)
    pace.note_jobs(22, waiting=50)

    assert pace.next_cycle(0, 0) <= 21


def test_a_pass_keeps_its_decisions_until_it_ends_unless_it_is_long():
    def keeps(now, count, goes_on):
        pace = Pace()
        assert pace.keeps_decisions(10, 1, goes_on=True)
        return pace.keeps_decisions(now, count, goes_on)

    assert keeps(10.01, 30, True)
    assert not any([keeps(10.01, 30, False), keeps(13, 30, True), keeps(10.01, 5000, True)])


def test_a_cluster_queues_status_is_written_in_time_with_no_lull():
    writes = WorkQueue(None, lambda: None)
    stale = StaleStatuses(writes)
    for now in 10, 15:  # A further change does not put it off.
        for number in range(200):
            stale.put(UpdateQueue("ClusterQueue", f"q{number}"), now)

    due = stale.release(15, spare=1)
    assert len(writes) == 1 and due < 18

    assert stale.release(due, spare=0) == math.inf and len(writes) == 200


def test_a_borrower_that_loses_its_quota_within_the_pass_is_never_written():
    live = Clocked(
        queue("owner", 2, "all", preemption=preempts(others="Any")), queue("b", 0, "all")
    )
    for name, where in ("first", "owner"), ("second", "owner"), ("borrower", "b"):
        live.update(resource(workload(name, where)))
    while live.scheduler.step(NOW, ["admission"]) is not None:
        pass
    assert live.engine.view.workload("borrower").preemption
    writers = Writers(live.scheduler, {}, None, lambda: None)  # It has nothing to write with.

    asyncio.run(writers.workload("borrower"))
    live.wait(0)

    assert [live.says(name, "Admitted") for name in ("first", "second")] == ["True Admitted"] * 2
    assert live.says("borrower", "QuotaReserved").startswith("False")
    assert live.says("borrower", "Evicted") is None


def test_quota_waits_for_a_moment_only_after_an_arrival_that_could_preempt_it():
    policy = preempts("LowerPriority", "Any")
    live = Clocked(*(queue(name, 2, "all", preemption=policy) for name in "abc"))
    live.apply(workload("low", "a", 1, 0), workload("high", "a", 1, 5))
    live.apply(workload("within", "b", 1, 0), workload("borrower", "c", 3, 9))
    arrivals = Arrivals()
    arrivals.note("a", 5, now=10)

    until = {
        name: arrivals.awaited_until(live.engine.view.possible_preemptors(name))
        for name in ("low", "high", "within", "borrower")
    }

    assert until == {"low": 12, "high": -math.inf, "within": -math.inf, "borrower": 12}


def test_a_ring_of_preemptions_ends_though_none_of_it_is_written():
    queues, jobs = borrowing_ring()
    live = Clocked(queues)
    for each in jobs:
        live.update(resource(each))
    for _ in range(10):
        while live.scheduler.step(NOW, ["admission"]) is not None:
            pass
        victims = [each for each in live.engine.view.workloads() if each.preemption]
        for each in victims:
            live.scheduler.apply(ReservationUnsent(each.workload.metadata.uid))

    assert not victims
    assert [e.workload.name for e in live.engine.view.workloads() if e.is_reserving] == ["small"]


def test_why_a_workload_waits_is_worked_out_only_when_the_driver_asks():
    live = Clocked(queue("q", 1))
    live.update(resource(workload("w", "q", 2)))
    live.run(("workloads",))

    live.scheduler.step(NOW, ["admission"])

    assert list(live.scheduler.step(NOW, ["workloads"])) == [UpdateReason("w")]
    assert live.scheduler.step(NOW, ["workloads"]) is None
    assert live.engine.next_version("w", NOW).status.condition("QuotaReserved", "False")
