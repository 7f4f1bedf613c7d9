"""The name, type, labels and buckets of each metric family that Kueue serves."""

import http.client
import json

from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from berth.api import names
from berth.live.admission.gauges import gauges
from berth.live.admission.metrics import Metrics
from testbed.objects import manifest, owned_by
from testbed.queues import flavor, job, preempts, queue, workload
from tests.differential.kueue.cluster import condition_of
from tests.live.probing import unverified

CONFIG = {
    "metrics": {"enableClusterQueueResources": True},
    "fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]},
    "featureGates": {"UnadmittedWorkloadsObservability": True},
}


def described(families):
    found = {}
    for family in families:
        samples = [each for each in family.samples if not each.name.endswith("_created")]
        if family.name.startswith("kueue_") and samples:
            labels = sorted({key for each in samples for key in each.labels})
            bounds = sorted({str(float(e.labels["le"])) for e in samples if "le" in e.labels})
            found[f"{family.name} {family.type}"] = [labels, bounds]
    return found


def scrape(cluster, _question):
    address = json.loads((cluster.plane.folder / "kueue.json").read_text())["metrics"]
    connection = http.client.HTTPSConnection(address["bindAddress"], context=unverified())
    token = cluster.plane._admin_token
    connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
    return described(text_string_to_metric_families(connection.getresponse().read().decode()))


def berths():
    """With one series in each family."""
    Metrics(registry := CollectorRegistry(), lambda _: ())
    for each in set(registry._names_to_collectors.values()):
        each.labels(*each._labelnames)
    sampled = list(gauges(None, True, ()))
    for each in sampled:
        each.add_metric(each._labelnames, 0)
    return described([*registry.collect(), *sampled])


def test_every_family_is_served_alike(kueue):
    kueue.start(CONFIG, True)
    train = job("train", "q", 1, 1, notes={names.ELASTIC: "true"}, completions=9)
    own = queue("q", 3, "all", preemption=preempts("LowerPriority"))
    for each in flavor(), *own, workload("low", "q"), workload("big", "q", 9), train:
        kueue.create(each)
    stored = kueue.get(train, lambda found: not found["spec"]["suspend"])
    template = stored["spec"]["template"]
    metadata = template["metadata"] | owned_by(stored)
    kueue.create(manifest("v1", "Pod", "p", "default", metadata=metadata, spec=template["spec"]))
    kueue.patch(train, {"spec": {"parallelism": 2}})
    kueue.workloads(lambda found: any(condition_of(each, "Finished") for each in found))
    kueue.patch(train, {"status": {"active": 2, "ready": 2}}, "/status")
    kueue.workloads(lambda found: any(condition_of(each, "PodsReady") for each in found))
    kueue.create(workload("high", "q", 3, 9))
    kueue.workloads(lambda found: sum(bool(condition_of(e, "Evicted")) for e in found) == 2)
    kueue.settle()
    theirs, ours = kueue.answer(scrape, "metrics"), berths()
    assert len(theirs) >= 49
    assert {name: ours.get(name) for name in theirs} == theirs
