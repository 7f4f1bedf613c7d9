"""What devices count against quota: from templates, as extended resources and by counters.

Record it on Kubernetes 1.36 or later. An older API server drops the fields of the last two.
"""

from testbed.devices import (
    DRIVER,
    ask,
    claim_template,
    consuming,
    counter_slice,
    device,
    device_class,
    request,
    resource_slice,
    selectors,
)
from testbed.queues import flavor, group, pod_set, queue, workload
from tests.differential.kueue import scenarios
from tests.differential.kueue.cluster import admission_of
from tests.differential.kueue.jobs import Pair
from tests.differential.kueue.random_queues import Quotas
from tests.differential.kueue.scenarios import compare
from tests.differential.kueue.subject import Berth

COUNTER = {"name": "units", "driver": DRIVER, "deviceSelector": selectors("true")[0]}
MAPPINGS = [
    {"name": "gpus", "deviceClassNames": ["gpu"]},
    {
        "name": "units",
        "deviceClassNames": ["part"],
        "sources": [{"counter": COUNTER}],
    },
]
CONFIG = {"resources": {"deviceClassMappings": MAPPINGS, "excludeResourcePrefixes": ["x.io"]}}


def attribute(name, value):
    return f"device.attributes['{DRIVER}'].{name} == {value!r}"


def devices():
    """A GPU in two halves or whole, its classes, and templates that can be counted."""
    pool = {"name": "pool", "resourceSliceCount": 2}
    parts = [
        device(f"d{n}", size=size) | consuming("gpu", units=size)
        for n, size in enumerate((1, 1, 2))
    ]
    return [
        device_class("gpu", extendedResourceName="example.com/gpu"),
        device_class("part", extendedResourceName="example.com/part"),
        counter_slice("counters", {"gpu": {"units": 2}}, pool, nodeName="n"),
        resource_slice("devices", parts, pool, nodeName="n"),
        claim_template("one", request(ask(of="gpu"))),
        claim_template("two", request(ask(attribute("size", 1), of="gpu", count=2))),
        claim_template("half", request(ask(attribute("size", 1), of="part"))),
        claim_template("any", request(ask(of="part"))),
    ]


def asking(part, *templates, extended=None):
    spec = part["template"]["spec"]
    spec["resourceClaims"] = [
        {"name": f"c{n}", "resourceClaimTemplateName": each} for n, each in enumerate(templates)
    ]
    resources = spec["containers"][0]["resources"]
    resources["requests"] |= extended or {}
    resources["limits"] = extended or {}
    return part


def test_each_way_to_ask_is_counted_or_refused(kueue):
    pair = Pair(kueue, CONFIG)
    refused = {
        "all": ask(allocationMode="All"),
        "scarce": ask(attribute("size", 2), count=2),
        "unmapped": ask(of="other"),
    }
    pair.create(*devices(), device_class("other", extendedResourceName="x.io/other"))
    pair.create(*(claim_template(name, request(each)) for name, each in refused.items()))
    pair.create(claim_template("either", request(ask(), ask(count=2))), flavor())
    pair.create(
        *queue("q", [group(default=dict.fromkeys(("cpu", "gpus", "units", "x.io/other"), 99))])
    )
    pair.kueue.settle()
    names = "one", "two", "half", "any", "either", "missing", *refused
    parts = {name: asking(pod_set(1, 2), name) for name in names}
    parts["both"] = asking(pod_set(1, 2), "one", "two", "any", extended={"example.com/gpu": "4"})
    parts["excluded"] = asking(pod_set(1, 2), extended={"x.io/other": "3"})
    parts["counters"] = asking(pod_set(1, 2), extended={"example.com/part": "1"})
    parts["shared"] = pod_set(spec={"resourceClaims": [{"name": "c", "resourceClaimName": "c"}]})
    pair.create(*(workload(name, "q", [part]) for name, part in parts.items()))
    found = pair.compare("asked", until=lambda all_: sum(map(bool, map(admission_of, all_))) >= 6)
    admitted = {each["metadata"]["name"] for each in found if admission_of(each)}
    assert admitted == {"one", "two", "half", "any", "both", "excluded"}
    assert not pair.mismatches, "\n".join(pair.mismatches)


class Devices(Quotas):
    def groups(self, has_parent=True):
        names = self.rng.sample(self.flavors, len(self.flavors))
        scarce = ("gpus", "units")
        quotas = {
            name: {"cpu": 99} | {each: self.quota(has_parent) for each in scarce} for name in names
        }
        return [group(**quotas)]

    def pod_set(self, name):
        rng = self.rng
        templates = rng.sample(["one", "two", "half", "any"], rng.choice([0, 1, 1, 1, 2]))
        extended = {"example.com/gpu": "1"} if self.sometimes(0.3) else None
        part = pod_set(1, rng.choice([1, 1, 2, 3]), name)
        return asking(part, *templates, extended=extended)


class WithDevices(Berth):
    """A mapping takes at most 8 classes, so all scenarios share theirs."""

    def __init__(self, config):
        super().__init__(config)
        for each in devices():
            self.create(each)


def test_devices(kueue, monkeypatch):
    monkeypatch.setattr(scenarios, "Berth", WithDevices)
    kueue.start(CONFIG, reports=False)
    for each in devices():
        kueue.create(each)
    assert compare(kueue, Devices.generate, CONFIG)["InClusterQueue"]
