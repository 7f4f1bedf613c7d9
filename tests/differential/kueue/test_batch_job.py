"""A batch Job's Workload, and the edits to the Job, through its life."""

from testbed.queues import cluster_queue, flavor, job, local_queue, marks
from tests.differential.kueue.cluster import admission_of
from tests.differential.kueue.jobs import Pair


def is_admitted(workloads):
    return any(map(admission_of, workloads))


def test_a_job_is_queued_started_and_stopped(kueue):
    pair = Pair(kueue, webhooks=True)
    spot = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
    main, train = cluster_queue("main", 3), job("train", "main", 1, 4)
    train["metadata"]["annotations"] = marks(job_min_parallelism=2)
    pair.create(flavor(nodeLabels={"pool": "a"}, tolerations=[spot]), local_queue("main"), train)
    pair.compare("queued", train, until=bool)
    pair.create(main)
    pair.compare("started", train, until=is_admitted)
    pair.patch(main, {"spec": {"stopPolicy": "HoldAndDrain"}})
    pair.compare("stopped", train, until=lambda workloads: not is_admitted(workloads))
    assert not pair.mismatches, "\n".join(pair.mismatches)
