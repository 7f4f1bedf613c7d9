"""StatefulSets and LeaderWorkerSets: their quota and holds as they scale and roll, and offline."""

import json
from itertools import count

import pytest
import yaml

from berth.admission.jobs.objects import MEMBER, tree_of
from berth.api import kinds
from berth.api.codec.merge_patch import merged
from berth.api.jobs.kinds import JOB_KINDS
from berth.api.kueue.kinds import KINDS
from berth.cluster.changes import Listed
from berth.cluster.scheduler import Scheduler
from berth.cluster.wiring import configure
from berth.pods.decisions import Bind
from testbed.objects import apart, node, pod, term
from testbed.queues import flavor, kueue_config, marks, queue, queued_pod, workload
from testbed.serving import leader_worker_set, ordinal_pod, replica_pod, stateful_set
from testbed.world import START, StrictSimulator
from tests.admission.harness import decide, flat, run
from tests.helpers import load, run_cli

PARSERS = KINDS | JOB_KINDS | {"Pod": MEMBER, "Node": kinds.NODE, "StatefulSet": kinds.STATEFUL_SET}


class Live(StrictSimulator):
    """Both engines in the live mode. The test plays the controllers."""

    def __init__(self, *objects, **config):
        admission = load(kueue_config(**config)).queues.config
        super().__init__(Scheduler(configure(None), admission), START)
        self.scheduler.apply(Listed(START))
        self._uids = count()
        self.apply(flavor(), *objects)

    def apply(self, *objects):
        for each in flat(objects):
            uid = f"u{next(self._uids)}" if each["kind"] == "Pod" else each["metadata"]["name"]
            self.update(self._parse(merged({"metadata": {"uid": uid}}, each)))
        self.wait(2)

    def carry_out(self, decision):
        super().carry_out(decision)
        if isinstance(decision, Bind) and (
            member := self.scheduler.jobs.members.get(decision.pod.uid)
        ):
            self.update(self._parse(merged(tree_of(member), {"spec": {"nodeName": decision.node}})))

    def update(self, obj, only=None):
        super().update(obj)

    def remove(self, *names):
        for each in list(self.scheduler.jobs.members.values()):
            if each.pod.name in names:
                self.delete(each)
        self.wait(2)

    def running(self):
        placed = self.scheduler.pods.placed.values()
        return sorted(each.name for each in placed if not (each.is_hold or each.terminating))

    def holds(self):
        return sum(each.is_hold for each in self.scheduler.pods.placed.values())

    def quota(self):
        """The CPUs that each job with quota has."""
        jobs = self.scheduler.jobs
        return {
            jobs.key_of(view.uid).name: sum(info.charge.usage.values()) // 1000
            for view in self.scheduler.admission.view.workloads()
            if (info := self.scheduler.admission._workloads[view.uid]).charge
        }

    def gate(self, name):
        (found,) = (e.pod for e in self.scheduler.jobs.members.values() if e.pod.name == name)
        return self.scheduler.gate(found)

    def _parse(self, obj):
        return PARSERS[obj["kind"]].parse(json.dumps(obj).encode())


def ordinals(whole, *numbers):
    return [ordinal_pod(whole, each) for each in numbers]


def replica(whole, group):
    return [replica_pod(whole, group, index) for index in range(2)]


def test_room_is_held_for_an_ordered_set_for_as_long_as_its_first_pod_takes():
    live = Live(node("n", 3), queue("q", 9), db := stateful_set("db", "q", 1, 3))
    live.apply(ordinals(db, 0))
    live.wait(600)
    live.apply(pod("intruder", 1))
    assert (live.running(), live.holds()) == (["db-0"], 2)
    live.apply(ordinals(db, 1, 2))
    assert (live.running(), live.holds()) == (["db-0", "db-1", "db-2"], 0)


def test_no_pod_of_a_set_is_bound_unless_all_would_fit():
    db = stateful_set("db", "q", 1, 3)
    db["spec"]["template"]["spec"]["affinity"] = apart(term("kubernetes.io/hostname", app="db"))
    live = Live(node("a", 9), node("b", 9), queue("q", 9), db, ordinals(db, 0))
    assert (live.running(), live.quota()) == ([], {})
    live.apply(node("c", 9))
    assert (live.running(), live.holds()) == (["db-0"], 2)


@pytest.mark.parametrize("queue_name", ["", "q"])
def test_a_pod_waits_until_its_set_is_seen(queue_name):
    db, llm = stateful_set("db", queue_name), leader_worker_set("llm", queue_name, size=1)
    owner = stateful_set("llm", "")
    live = Live(node("n", 9), queue("q", 0), owner, ordinals(db, 0), replica_pod(llm, 0, 0))
    assert live.gate("db-0") == "waiting to learn whether StatefulSet default/db is queued"
    assert live.gate("llm-0") == "waiting to learn whether LeaderWorkerSet default/llm is queued"
    live.apply(db, llm)
    assert live.running() == ([] if queue_name else ["db-0", "llm-0"])


def test_the_pods_of_a_kind_that_is_not_enabled_wait_and_say_so():
    db, only_jobs = stateful_set("db", "q"), {"frameworks": ["batch/job"]}
    live = Live(node("n", 9), queue("q", 9), db, ordinals(db, 0), integrations=only_jobs)
    assert live.gate("db-0").endswith("integrations.frameworks lacks statefulset")


def test_scaling_down_frees_quota_and_scaling_up_stops_no_pod():
    db = stateful_set("db", "q", 1, 3)
    live = Live(node("n", 9), queue("q", 4), db, ordinals(db, 0, 1, 2))
    live.apply(stateful_set("db", "q", 1, 2))
    assert live.quota() == {"db": 3}
    live.remove("db-2")
    assert (live.running(), live.quota()) == (["db-0", "db-1"], {"db": 2})
    live.apply(stateful_set("db", "q", 1, 4), ordinals(db, 2))
    assert (live.running(), live.quota()) == (["db-0", "db-1"], {"db": 2})
    assert "scale it to 0 and back" in next(iter(live.queue_store.refusals.values()))
    live.remove("db-1")
    live.apply(ordinals(db, 1))
    assert live.running() == ["db-0", "db-1"]
    live.apply(stateful_set("db", "q", 1, 0))
    live.remove("db-0", "db-1", "db-2")
    live.apply(stateful_set("db", "q", 1, 4), ordinals(db, 0, 1, 2, 3))
    assert (len(live.running()), live.quota()) == (4, {"db": 4})


def test_a_rollout_to_a_new_shape_takes_one_replica_at_a_time():
    old, new = (leader_worker_set("llm", "q", cpu, 2) for cpu in (1, 2))
    live = Live(node("n", 9), queue("q", 9), old, replica(old, 0), replica(old, 1))
    live.apply(new)
    assert (len(live.running()), live.quota()) == (4, {"llm/0": 2, "llm/1": 2})
    live.remove("llm-1", "llm-1-1")
    live.apply(replica(new, 1))
    assert (len(live.running()), live.quota()) == (4, {"llm/0": 2, "llm/1": 4})


def test_a_surge_replica_has_quota_for_as_long_as_it_has_pods():
    llm = leader_worker_set("llm", "q")
    live = Live(node("n", 9), queue("q", 4), llm, *(replica(llm, each) for each in range(3)))
    assert live.quota() == {"llm/0": 2, "llm/1": 2}
    assert live.gate("llm-2") == "waiting for LeaderWorkerSet default/llm/2 to be admitted"
    live.remove("llm-2", "llm-2-1", "llm-1", "llm-1-1")
    assert [each.workload.name[:-6] for each in live.scheduler.admission.view.workloads()] == [
        "leaderworkerset-llm-0"
    ]


def test_a_pod_waits_for_its_prebuilt_workload():
    named = queued_pod("p", "q", labels=marks(prebuilt_workload_name="ready"))
    live = Live(node("n", 9), queue("q", 4), named)
    assert (live.running(), live.quota()) == ([], {})
    live.apply(workload("ready", "q"))
    assert (live.running(), live.quota()) == (["p"], {"p": 1})


@pytest.mark.parametrize("queue_name", ["", "q"])
def test_offline_a_leader_worker_set_makes_its_pods(queue_name):
    llm = leader_worker_set("llm", queue_name, 1, 2, size=3, leader_cpu=2)
    found = {each.pod.name: each for each in run(node("n", 6), queue("q", 9), llm).outcomes}
    assert sorted(found) == ["llm-0", "llm-0-1", "llm-0-2", "llm-1", "llm-1-1", "llm-1-2"]
    bound = {name for name, each in found.items() if each.node}
    assert bound == {"llm-0", "llm-0-1", "llm-0-2"} | (set() if queue_name else {"llm-1"})


def test_offline_a_stateful_set_is_admitted_whole():
    sets = stateful_set("big", "q", 1, 4), stateful_set("small", "q", 1, 2)
    assert {n: e.state for n, e in decide(node("n", 9), queue("q", 3), *sets).items()} == {
        "big": "pending",
        "small": "admitted",
    }
    bound = {
        each.pod.name for each in run(node("n", 9), queue("q", 3), *sets).outcomes if each.node
    }
    assert bound == {"small-0", "small-1"}


def test_explain_takes_a_set_and_names_the_replica_that_waits(tmp_path):
    sets = (
        leader_worker_set("llm", "q", 1, 2),
        stateful_set("db", "q", 1, 4),
        stateful_set("free", ""),
    )
    path = tmp_path / "all.yaml"
    path.write_text(yaml.safe_dump_all(flat([node("a", 9), flavor(), queue("q", 3), *sets])))
    for target, words in {
        "leaderworkerset/llm": "LeaderWorkerSet default/llm/1",
        "statefulset/db": "StatefulSet default/db",
        "statefulset/free": "default/free-0",
    }.items():
        result = run_cli("explain", target, "-f", str(path))
        assert (result.exit_code, words in result.stdout) == (0, True), result.output
