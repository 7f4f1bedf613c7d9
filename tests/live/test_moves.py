"""`--controllers=pods,consolidation`, with the real controllers and the real eviction API."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

from berth.install.manifests.rbac import roles
from berth.install.manifests.requirements import GRANTS
from testbed.api import eventually
from testbed.objects import HOSTNAME, app, manifest, node, pod
from testbed.queues import flavor, job, queue
from tests.differential.what_ifs.kubelet import Kubelet
from tests.live.migrating import findings
from tests.live.probing import Port
from tests.live.proxy import proxy
from tests.live.queueing import Cluster, installed
from tests.live.watching import PODS, events

USER = {"kind": "User", "name": "system:kube-scheduler"}
WEB = app("Deployment", "web", pod("web", 1), replicas=3)
BUDGET = manifest(
    "policy/v1",
    "PodDisruptionBudget",
    "web",
    "default",
    spec={"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}},
)
BIG = pod("big", 4, nodeSelector={HOSTNAME: "a"})
PROBE = pod("probe", 3, nodeSelector={HOSTNAME: "a"})  # It fits once one pod has moved.
QUICK = {"makeRoomAfter": "0s", "moveInterval": "100ms", "minPodAge": "0s"}


@pytest.fixture(scope="module")
def controllers(shared_plane):
    rights = list(roles("moves", GRANTS["consolidation"](), USER))
    shared_plane.api.create_all(rights)
    names = "deployment", "replicaset", "disruption", "job"
    with installed(shared_plane), shared_plane.controller_manager(*names):
        yield
    for each in rights:
        shared_plane.api.delete(each)


class Stranded(Cluster):
    """Two of web's pods keep node a from being free, and one runs on c. Only b has room."""

    def __init__(self, plane):
        super().__init__(plane)
        self.starts_pods, self.fewest_ready, self._ready = True, 3, {}

    @contextmanager
    def kubelet(self):
        stream = self.api.watch(PODS, self.api.call("GET", PODS)["metadata"]["resourceVersion"])
        is_over = threading.Event()

        def follow():
            with suppress(Exception), closing(stream):  # The API server goes away at the end.
                for line in stream:
                    if is_over.is_set():
                        return
                    self._count(found := json.loads(line)["object"])
                    if self.starts_pods or "deletionTimestamp" in found["metadata"]:
                        kubelet.see(found)

        # A deleted pod's last update may come late, so the pool is left to the collector.
        kubelet = Kubelet(self.api, ThreadPoolExecutor(2), {"default": (0.1, 0.1)})
        threading.Thread(target=follow, daemon=True).start()
        yield
        is_over.set()

    def _count(self, found):
        if found["metadata"]["name"].startswith("web"):
            is_up = found["status"]["phase"] == "Running"
            is_up &= "deletionTimestamp" not in found["metadata"]
            self._ready[found["metadata"]["uid"]] = is_up
            self.fewest_ready = min(self.fewest_ready, sum(self._ready.values()))

    def build(self):
        self.create(node("a"), node("b", 2), node("c", 1), WEB, BUDGET)
        web = eventually(lambda: len(found := self.pods("web")) == 3 and found, "web's pods")
        for each, name in zip(web, "aac", strict=True):
            binding = manifest("v1", "Binding", each["metadata"]["name"], target={"name": name})
            self.api.call("POST", f"{self.path(each)}/binding", binding)
        self.wait(BUDGET, lambda e: e["status"]["disruptionsAllowed"], "the budget")
        self.fewest_ready = 3

    def moving(self, *flags, controllers="pods,consolidation", kubeconfig=None, **fields):
        document = {"apiVersion": "config.berth/v1", "kind": "Consolidation"} | QUICK | fields
        (path := self.plane.folder / "moves.json").write_text(json.dumps(document))
        return self.berth(
            f"--config={path}", *flags, controllers=controllers, kubeconfig=kubeconfig
        )

    def nodes_of(self, prefix):
        return sorted(each["spec"].get("nodeName", "") for each in self.pods(prefix))

    def notes(self, reason):
        return sorted(each["note"] for each in events(self.plane) if each["reason"] == reason)

    def wait_note(self, reason):
        return eventually(lambda: self.notes(reason), f"the event {reason}")[0]


@pytest.fixture
def stranded(controllers, plane):
    cluster = Stranded(plane)
    with cluster.kubelet():
        cluster.build()
        yield cluster
    cluster.empty()


def test_a_queued_gang_that_waited_starts_and_no_budget_is_broken(stranded):
    train = job("train", "team", 2, count=2, pod_spec={"nodeSelector": {HOSTNAME: "a"}})
    stranded.create(flavor(), *queue("team", 8), train, node("roomy", 64))
    port, names = Port(), "pods,admission,consolidation"
    flags = *port.flags, "--authorization-always-allow-paths=/metrics"
    with stranded.moving(*flags, controllers=names):
        assert stranded.wait_note("MadeRoom").startswith("Made 2 of 2 moves")
        stranded.wait_bound("train", 2)
        metrics = port.samples("/metrics")
    why = r"Evicting it from a, with room held on (\w+), to make room for Workload default/job-tr"
    planned = [re.match(why, each)[1] for each in stranded.notes("Moving")]
    assert stranded.nodes_of("web") == sorted([*planned, "c"])
    assert stranded.nodes_of("train") == ["a", "a"]
    assert stranded.fewest_ready == 2
    assert metrics["berth_consolidation_moves_total", "moved"] == 2
    assert metrics["berth_consolidation_plans_total", "make_room", "done"] == 1
    assert metrics["berth_consolidation_active_plans",] == 0


def test_a_replacement_that_is_never_ready_stops_the_plan(stranded):
    stranded.starts_pods = False
    stranded.create(BIG)
    with stranded.moving(readyTimeout="2s"):
        assert "Stopped after 1 of 2 moves" in stranded.wait_note("MovesStopped")
        stranded.create(PROBE)
        stranded.wait_bound("probe", 1)
    assert stranded.nodes_of("web") == ["a", "b", "c"]
    assert stranded.nodes_of("big") == [""]


def test_a_refusal_by_the_eviction_api_is_borne(stranded):
    asked = []

    def allow(count):
        stranded.api.patch(BUDGET, {"spec": {"maxUnavailable": count}})
        stranded.wait(BUDGET, lambda e: e["status"]["disruptionsAllowed"] == count, "the budget")

    def tighten_after_the_check(_method, path):
        if path.endswith("/eviction"):
            asked.append(path)
            if len(asked) == 1:
                allow(0)

    stranded.create(BIG)
    with (
        proxy(stranded.plane, tighten_after_the_check) as between,
        stranded.moving(kubeconfig=between.kubeconfig),
    ):
        assert "disruption budget" in stranded.wait_note("MoveFailed")
        stranded.create(small := pod("small", 2, nodeSelector={HOSTNAME: "b"}))
        stranded.wait_bound("small", 1)
        assert (len(asked), stranded.fewest_ready) == (1, 3)
        stranded.delete(small)
        allow(1)
        stranded.wait_bound("big", 1)
    assert len(asked) == 3


def test_kill_9_in_mid_plan_leaves_nothing_behind_and_no_pod_moves_twice(stranded):
    stranded.starts_pods, nodes = False, stranded.api.list("/api/v1/nodes")
    stranded.create(BIG)
    with stranded.moving():  # It ends with SIGKILL.
        eventually(lambda: stranded.nodes_of("web") == ["a", "b", "c"], "the first move")
    assert stranded.api.list("/api/v1/nodes") == nodes
    (first,) = (each for each in stranded.pods("web") if each["spec"]["nodeName"] == "b")
    assert first["metadata"]["annotations"] == {"berth/moved-from": "a"}
    stranded.create(PROBE)
    with stranded.moving():
        stranded.wait_bound("probe", 1)
        stranded.delete(PROBE)
        stranded.starts_pods = True
        stranded.set_phase([first], "Running")
        stranded.wait_bound("big", 1)
    assert stranded.nodes_of("web") == ["b", "b", "c"]
    assert stranded.exists(first)
    assert stranded.fewest_ready == 2


def test_preflight_finds_that_the_right_to_evict_is_missing(plane):
    def denied(controllers):
        return set(findings(plane, f"--controllers={controllers}", "--runs-as=nobody"))

    assert denied("pods,consolidation") - denied("pods") == {"create pods/eviction"}
