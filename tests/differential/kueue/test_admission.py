"""Who holds quota, on which flavors and domains, and who is preempted, step by step."""

from tests.admission.harness import fair
from tests.differential.kueue.random_queues import Quotas, Topologies
from tests.differential.kueue.scenarios import compare


def test_quotas(kueue):
    counts = compare(kueue, Quotas.generate)
    assert counts["InClusterQueue"] and counts["InCohortReclamation"]


def test_topologies(kueue):
    assert compare(kueue, Topologies.generate)["InClusterQueue"]


def test_fair_sharing(kueue):
    assert compare(kueue, Quotas.generate, fair())["InCohortFairSharing"]


def test_fair_sharing_of_topologies(kueue):
    assert compare(kueue, Topologies.generate, fair())["InClusterQueue"]


def test_rare_differences(kueue):
    """A scan that blocks a queue for several steps, and a preemptor that Kueue shrinks."""
    counts = compare(kueue, Topologies.generate, seeds=[1031, 3016, 3026])
    assert counts["endless_scan"] and counts["served_preemptor"] and counts["promised_domains"]


def test_gates_turned_off(kueue):
    off = "PartialAdmission", "PrioritySortingWithinCohort"
    off += "FairSharingPreemptWithinNominal", "FairSharingPrioritizeNonBorrowing"
    config = fair() | {"featureGates": dict.fromkeys(off, False)}
    assert compare(kueue, Quotas.generate, config)["InCohortFairSharing"]
