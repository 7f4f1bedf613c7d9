"""The live races of pods, run in turns, and the hand-over to a standby."""

import math
import statistics
import time
from collections.abc import Iterator

from benchmarks import live
from benchmarks.workloads import RACES, Setting, Workload, busy
from testbed.api import eventually

TITLES = (
    *("workload", "pods/s", "ratio", "target", "ceiling", "of the ceiling"),
    *("CPU ms a pod", "API server's CPU ms a pod", "peak RSS MiB", "first binding s"),
)
_SHARE_OF_CEILING = 0.9
# kube-scheduler needs up to three minutes for a race, and its rate is steady long before.
_LONGEST_TURN = 20.0
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


def against(value: float, target: float | None, form: str) -> str:
    if target is None:
        return "none"
    return form.format(target) + ("" if value >= target else " **missed**")


def report_race(name: str, setting: Setting, runs: int) -> tuple[object, ...]:
    workload = RACES[name].build(setting)
    ours, theirs, ceilings = [], [], []
    # It may evict all the victims before it binds a pod.
    limit = math.inf if workload.victims_each else _LONGEST_TURN
    for _ in range(runs):
        result, placements = live.race("berth", workload)
        ours.append(result)
        ceilings.append(live.ceiling(workload, placements, result.evicted))
        theirs.append(live.race("kube-scheduler", workload, most_seconds=limit)[0])

    def median(results: list[live.Result], field: str) -> float:
        return float(statistics.median(getattr(each, field) for each in results))

    def pair(field: str, form: str, scale: float = 1) -> str:
        return " / ".join(format(median(each, field) * scale, form) for each in (ours, theirs))

    rate, ceiling = median(ours, "rate"), median(ceilings, "rate")
    ratio, share = rate / median(theirs, "rate"), rate / ceiling
    return (
        *(name, pair("rate", ",.0f"), f"{ratio:.1f}x"),
        against(ratio, RACES[name].live_target, "{:g}x"),
        f"{ceiling:,.0f}",
        f"{share:.0%}" + ("" if share >= _SHARE_OF_CEILING else " **missed**"),
        *(pair("cpu_a_pod", ".2f", 1000), pair("server_cpu_a_pod", ".2f", 1000)),
        *(pair("peak_bytes", ".0f", 2**-20), pair("first_binding", ".1f")),
    )


def report_hand_over(scale: float) -> Iterator[tuple[str, str, str]]:
    workload = busy(Setting(True, scale=scale))
    for title, is_quiet in ("with status updates", False), ("with nothing changing", True):
        seconds = statistics.median(_hand_over(workload, is_quiet) for _ in range(3))
        target = "1 s" + ("" if seconds <= 1 else " **missed**")
        yield f"from winning to the first binding, {title}", f"{seconds:.2f} s", target


def _hand_over(workload: Workload, is_quiet: bool) -> float:
    with live.backlog(workload, is_quiet) as (plane, seen):
        held = {"holderIdentity": "another", "leaseDurationSeconds": 600}
        plane.api.call("POST", _LEASES, {"metadata": {"name": "kube-scheduler"}, "spec": held})
        config = plane.config_file(leaderElection={"retryPeriod": "100ms"})
        with plane.scheduler("berth", config) as child:

            def is_idle() -> bool:
                before = live.cpu_seconds(child.pid)
                time.sleep(2)
                return live.cpu_seconds(child.pid) - before < 0.2

            eventually(is_idle, "the standby to list the cluster", 120)
            released = time.monotonic()  # So the time counts up to 100 ms before the win.
            plane.api.raw("DELETE", f"{_LEASES}/kube-scheduler")
            eventually(lambda: seen.bound_at, "a binding", 120)
            return seen.bound_at[0] - released
