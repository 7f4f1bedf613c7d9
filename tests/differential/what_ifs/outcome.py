"""What got worse in a cluster, read from its objects before and after a change."""

from collections import Counter


def failures(played):
    """Pairs of a reason and an object's name. There are none if the change was safe."""
    before, after = Objects(played["before"]), Objects(played["after"])
    found = set()
    if played["exitCode"] != 0:
        found.add(("blocked", "drain") if played["drain"] else ("refused", "release"))
    for name, each in after.apps.items():
        old = before.apps.get(name)
        if each["kind"] == "Job" and has_failed(each):
            if not old or lost_work(each) > lost_work(old):
                found.add(("job failed", name))
            continue
        if after.missing(name) > (before.missing(name) if old else 0):
            found.add(("pending" if after.pending[name] else "not created", name))
        if after.is_stuck(name) and not (
            before.is_stuck(name) and old["spec"]["template"] == each["spec"]["template"]
        ):
            found.add(("stuck", name))
    return found | {("lost", name) for name in before.apps.keys() - after.apps.keys()}


def has_pending_pods(played):
    before = Objects(played["before"])
    return any(map(before.missing, before.apps)) or bool(before.pending)


def lost_work(job):
    """Whether it failed as a whole, and how many of its indexes did."""
    status = job["status"]
    ended = any(
        each["type"] in ("Failed", "FailureTarget") for each in status.get("conditions", ())
    )
    spans = [each.split("-") for each in status.get("failedIndexes", "").split(",") if each]
    return ended, sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def has_failed(job):
    return any(lost_work(job))


class Objects:
    """An app is a controller or a bare pod. Its name is its pods' `app` label."""

    def __init__(self, objects):
        kinds = "Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"
        self.apps = {
            each["metadata"]["name"]: each
            for each in objects
            if each["kind"] in kinds and "ownerReferences" not in each["metadata"]
        }
        self.pods = [each for each in objects if each["kind"] == "Pod"]
        self.running, self.pending = Counter(), Counter()
        for each in self.pods:
            counts = self.running if each["spec"].get("nodeName") else self.pending
            counts[each["metadata"]["labels"]["app"]] += 1

    def wanted(self, name):
        spec, status = self.apps[name]["spec"], self.apps[name]["status"]
        return status.get(
            "desiredNumberScheduled", spec.get("replicas", spec.get("parallelism", 1))
        )

    def missing(self, name):
        return max(self.wanted(name) - self.running[name], 0)

    def is_stuck(self, name):
        """Whether pods remain that its strategy should have replaced or removed."""
        if not (each := self.apps.get(name)) or each["kind"] in ("Job", "Pod"):
            return False
        status, strategy = each["status"], each["spec"].get("updateStrategy", {})
        pods = [pod["metadata"] for pod in self.pods if pod["metadata"]["labels"]["app"] == name]
        if each["kind"] == "Deployment":
            return len(pods) > status.get("updatedReplicas", 0)
        if each["kind"] == "DaemonSet":
            is_old = len(pods) > status.get("updatedNumberScheduled", 0)
            return is_old and strategy["type"] != "OnDelete"
        first = strategy.get("rollingUpdate", {}).get("partition", 0)
        for meta in pods:
            ordinal = int(meta["name"].rpartition("-")[2])
            is_old = meta["labels"]["controller-revision-hash"] != status["updateRevision"]
            if ordinal >= self.wanted(name):
                return True
            if is_old and ordinal >= first and strategy["type"] != "OnDelete":
                return True
        return False
