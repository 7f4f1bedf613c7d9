"""--shadow judges the real kube-scheduler's bindings, and writes nothing."""

import signal

from testbed.api import eventually
from testbed.objects import node, pod, taint
from tests.live.proxy import proxy
from tests.live.watching import PODS, berth, log_of


def test_each_binding_gets_a_verdict_and_nothing_is_written(plane):
    api = plane.api
    api.create_all([node("big", 64), node("small"), node("kept", taints=[taint("a:NoSchedule")])])

    def bind(name, to, **spec):
        api.create(pod(name, 1, **spec))
        api.call(
            "POST", f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": to}}
        )

    with proxy(plane, lambda *_: None) as server:
        config = {"clientConnection": {"kubeconfig": server.kubeconfig}, "leaderElection": {}}
        with berth(plane, "--shadow", **config) as child:
            eventually(lambda: "shadowing" in log_of(plane), "the lists")
            bind("theirs", "small", schedulerName="another")
            bind("second-best", "small")
            bind("wrong", "kept")
            api.create_all([pod("too-big", 99), pod("static", nodeName="small"), pod("real", 1)])
            with plane.scheduler("kube-scheduler", plane.config_file()):
                eventually(lambda: "default/real" in log_of(plane), "the incumbent's binding")
            child.send_signal(signal.SIGTERM)
            assert child.wait(30) == 0

    log = log_of(plane)
    assert "default/real was bound to big: feasible, ranked 1 of 2" in log
    assert "default/second-best was bound to small: feasible, ranked 2 of 2" in log
    assert "default/wrong was bound to kept: infeasible: node(s) had untolerated taint(s)" in log
    assert "summary of 3 bindings: 1 best, 0 nominated, 1 feasible, 1 infeasible" in log
    assert "will often miss the best" in log
    assert {method for _, method, _ in server.requests} == {"GET"}
    assert not any("leases" in path for *_, path in server.requests)
