"""Hosts that are deleted, tainted or not ready: which get a replacement, and who is evicted."""

from testbed.objects import HOSTNAME
from testbed.queues import condition
from tests.differential.kueue.random_queues import BLOCK, RACK, Topologies
from tests.differential.kueue.scenarios import compare
from tests.differential.kueue.test_topology_requests import Groups, Slices


class FailedHosts(Topologies):
    """No pod is made, so Kueue takes a host for failed as soon as it has a fault."""

    def __init__(self, rng, prefix):
        super().__init__(rng, prefix)
        self.flavors = self.flavors[:1]
        self.levels = rng.choice([[BLOCK, RACK, HOSTNAME], [RACK, HOSTNAME]])
        self.hosts = [self.node(self.flavors[0], n) for n in range(12)]

    def objects(self):
        return [*(each for each in super().objects() if each["kind"] != "Node"), *self.hosts]

    def steps(self):
        healthy, repairs = list(self.hosts), []
        for step in super().steps():
            yield step
            if len(healthy) > 5 and self.sometimes(0.35):
                host = healthy.pop(self.rng.randrange(len(healthy)))
                fault, *repair = self.rng.choice(_faults(host))
                repairs += repair
                yield fault
            elif repairs and self.sometimes(0.25):
                healthy.append((repair := repairs.pop(0))[1])
                yield repair

    @classmethod
    def generate(cls, rng, prefix):
        scenario = super().generate(rng, prefix)
        return scenario._replace(steps=scenario.steps[:40])


def _faults(host):
    """Each with its repair, if it has one."""

    def ready(is_ready):
        return [
            "patch",
            host,
            {"status": {"conditions": [condition("Ready", is_ready)]}},
            "/status",
        ]

    def tainted(*effects):
        taints = [{"key": "example.com/broken", "effect": each} for each in effects]
        return ["patch", host, {"spec": {"taints": taints}}, ""]

    return [
        [["remove", host]],
        [ready(False), ready(True)],
        [tainted("NoSchedule"), tainted()],
        [tainted("NoExecute"), tainted("PreferNoSchedule")],
    ]


class FailedHostsOfSlices(FailedHosts, Slices):
    pass


class FailedHostsOfGroups(FailedHosts, Groups):
    pass


def failed_hosts(rng, prefix):
    kind = rng.choice([FailedHosts, FailedHostsOfSlices, FailedHostsOfGroups])
    return kind.generate(rng, prefix)


def test_failed_hosts(kueue):
    counts = compare(kueue, failed_hosts)
    assert counts["NodeFailures"] and counts["moved"]
