"""A control plane with the real Kueue, and a way to know that Kueue has settled."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property
from http.client import HTTPException
from itertools import count

import msgspec

from berth.admission.workload.status_update import moment
from testbed.api import ApiError
from testbed.kueue import install_kueue, kueue, serve
from testbed.objects import manifest, rule, scheduler_rights
from testbed.plane import control_plane
from testbed.queues import (
    GROUP,
    ROOT,
    cluster_queue,
    collection_of,
    condition,
    flavor,
    group,
    local_queue,
    workload,
)
from tests.differential.upstream import without_managed_fields

PROBES = "kueue-probes"
MERGE = {"Content-Type": "application/merge-patch+json"}
CYCLES = 16
MOST_ROUNDS = 8
PATIENCE = 300


def path_of(obj):
    return f"{collection_of(obj)}/{obj['metadata']['name']}"


def condition_of(stored, type_):
    """That condition, if it is true."""
    conditions = stored.get("status", {}).get("conditions", ())
    return next((c for c in conditions if c["type"] == type_ and c["status"] == "True"), None)


def admission_of(stored):
    return stored.get("status", {}).get("admission")


class KueueCluster:
    """An evicted Workload that has no job gives its quota back, as a job's would."""

    def __init__(self, stack):
        self.plane = stack.enter_context(control_plane())
        self.api = self.plane.api
        self.pool = stack.enter_context(ThreadPoolExecutor(8))
        self._running, self._settings = stack.enter_context(ExitStack()), None
        self._made, self._serial = {}, count()
        self._changed = threading.Condition()
        self._probes, self._moves = {}, Counter()
        self._stored = {}
        self.evictions = []  # Each is the Workload as it then was.
        install_kueue(self.plane, checks_templates=False)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        self._make_probes()

    def start(self, config, webhooks, crds, reports):
        if (settings := [config, webhooks, list(crds), reports]) != self._settings:
            self._running.close()
            self._settings = None
            serve(self.api, crds)
            user = None if reports else self._silent_user
            self.process = self._running.enter_context(kueue(self.plane, config, webhooks, user))
            self._settings = settings
            self._wait(lambda: admission_of(self._probes.get(self._holder, {})))

    @cached_property
    def _silent_user(self):
        """It may write no event and no queue's status, which are most of the API server's work."""
        others = "apiextensions.k8s.io", "admissionregistration.k8s.io", "autoscaling.x-k8s.io"
        rules = [
            rule("*", "*", "get list watch"),
            rule(GROUP, "workloads workloads/status admissionchecks/status */finalizers", "*"),
            rule(GROUP, "clusterqueues resourceflavors topologies admissionchecks", "*"),
            rule("", "secrets pods pods/status podtemplates", "*"),
            *(rule(each, "*", "*") for each in ("batch", *others)),
        ]
        role, binding = scheduler_rights("kueue", rules)
        self.api.create_all([role, binding | {"subjects": [{"kind": "User", "name": "kueue"}]}])
        certificate, key = map(str, self.plane.client_authority.issue("kueue"))
        return self.plane.kubeconfig({"client-certificate": certificate, "client-key": key})

    def try_to(self, verb, *arguments):
        try:
            return getattr(self, verb)(*arguments)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            return {"refused": json.loads(str(error).partition(": ")[2])["message"]}

    def create(self, obj):
        stored = self.api.call("POST", collection_of(obj), obj)
        if obj["kind"] not in ("Namespace", "PriorityClass"):
            self._made[path_of(obj)] = obj
        if obj.get("status") and obj["kind"] != "Node":
            return self.patch(obj, {"status": obj["status"]}, "/status")
        return without_managed_fields(stored)

    def patch(self, obj, patch, subresource=""):
        stored = self.api.raw("PATCH", path_of(obj) + subresource, patch, **MERGE)
        return without_managed_fields(msgspec.json.decode(stored))

    def get(self, obj):
        try:
            return without_managed_fields(self.api.call("GET", path_of(obj)))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def delete(self, obj):
        self._delete(obj)

    def _delete(self, obj):
        self._made.pop(path_of(obj), None)
        query = "?gracePeriodSeconds=0&propagationPolicy=Background"
        return self.api.call("DELETE", path_of(obj) + query)

    def workloads(self):
        found = self.api.list(f"{ROOT}/workloads?fieldSelector=metadata.namespace!={PROBES}")
        return [without_managed_fields(each) for each in found]

    def clear(self):
        """Removes what was made, and every Workload. There is no garbage collector."""
        made, self._made = self._made, {}
        for each in (*reversed(made.values()), *self.workloads()):
            self.remove(each)
        self.evictions.clear()

    def remove(self, obj):
        """Whatever its finalizers, and if it is still there."""
        try:
            if self._delete(obj)["metadata"].get("finalizers"):
                self.patch(obj, {"metadata": {"finalizers": None}})
        except ApiError as error:
            if error.status != 404:
                raise

    def settle(self):
        if all(self.run_round() for _ in range(MOST_ROUNDS)):
            raise TimeoutError("Kueue goes on admitting and evicting")

    def run_round(self):
        """Lets victims leave, and Kueue act. Gives the LocalQueues in which quota has moved."""
        before = self._moves.copy()
        evicted = [each for each in self.snapshot() if awaits_release(each)]
        list(self.pool.map(self._release, evicted))
        self._probe()
        # Kueue waits a second before it looks for another host.
        mending = [each for each in self.snapshot() if each.get("status", {}).get("unhealthyNodes")]
        busy = (each["spec"]["queueName"] for each in (*evicted, *mending))
        return {*(self._moves.copy() - before), *busy}

    def snapshot(self):
        """The Workloads, as last watched."""
        with self._changed:
            return list(self._stored.values())

    def _make_probes(self):
        self.api.create(manifest("v1", "Namespace", PROBES))
        objects = [flavor(PROBES), cluster_queue(PROBES, [group(**{PROBES: 1})])]
        objects.append(local_queue(PROBES, PROBES))
        objects += (workload(f"big-{n}", PROBES, 2 + n, 1, None, PROBES) for n in range(CYCLES))
        for each in objects:
            self.api.raw("POST", collection_of(each), each)
        self._holder = self._add_probe()

    def _add_probe(self):
        probe = workload(f"probe-{next(self._serial)}", PROBES, namespace=PROBES)
        self.api.raw("POST", collection_of(probe), probe)
        return probe["metadata"]["name"]

    def _probe(self):
        """A Workload is set aside, woken, and admitted behind others that take a cycle each.

        By then Kueue has seen every earlier write, has woken whatever that freed quota for, and has
        run so many cycles, however busy the machine is.
        """
        name = self._add_probe()
        self._wait(lambda: self._probes.get(name, {}).get("status"))
        self.delete(self._probes.pop(self._holder))
        self._holder = name
        self._wait(lambda: admission_of(self._probes[name]))

    def _wait(self, holds):
        deadline = time.monotonic() + PATIENCE
        with self._changed:
            while not self._changed.wait_for(holds, 1):
                assert self._watcher.is_alive(), "the watch of Workloads has ended"
                if self.process.poll() is not None or time.monotonic() > deadline:
                    log = (self.plane.folder / "kueue.log").read_text()
                    raise TimeoutError(f"Kueue does not admit the probe:\n{log[-3000:]}")

    def _release(self, stored):
        version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "status": released(stored, time.time())}
        with suppress(ApiError):  # It has changed, and the next round tries again.
            self.patch(stored, patch, "/status")

    def _watch(self):
        """Kueue's first start changes the CRD, which ends the watch. So may a busy machine."""
        with suppress(OSError, HTTPException):  # The API server has been stopped.
            while True:
                for line in self.api.watch(f"{ROOT}/workloads", self._list_again()):
                    event = msgspec.json.decode(line)
                    if event.get("type", "ERROR") == "ERROR":
                        break
                    with self._changed:
                        self._note(without_managed_fields(event["object"]), event["type"])
                        self._changed.notify_all()
                time.sleep(0.1)

    def _list_again(self):
        """Gives the version to watch from."""
        listed = self.api.call("GET", f"{ROOT}/workloads")
        with self._changed:
            names = {each["metadata"]["name"] for each in listed["items"]}
            for name in self._stored.keys() - names:
                self._note(self._stored[name], "DELETED")
            for each in listed["items"]:
                self._note(without_managed_fields(each), "MODIFIED")
            self._changed.notify_all()
        return listed["metadata"]["resourceVersion"]

    def _note(self, new, event):
        name = new["metadata"]["name"]
        if new["metadata"]["namespace"] == PROBES:
            if event != "DELETED":
                self._probes[name] = new
            return
        old = self._stored.pop(name, {})
        if event != "DELETED":
            self._stored[name] = new
        is_evicted = condition_of(new, "Evicted") and not condition_of(old, "Evicted")
        if is_evicted:
            self.evictions.append(new)
        # An arrival that is admitted at once, or a departure, leaves nothing that the probe misses.
        was_waiting = bool(old.get("status"))
        if is_evicted or (was_waiting and admission_of(old) != admission_of(new)):
            self._moves[new["spec"].get("queueName", "")] += 1


def awaits_release(stored):
    has_job = stored["metadata"].get("ownerReferences")
    return admission_of(stored) and condition_of(stored, "Evicted") and not has_job


def released(stored, now):
    """The change to an evicted Workload's status that says that its job has stopped."""
    reason = condition_of(stored, "Evicted")["reason"]
    new = [
        condition("QuotaReserved", False, "Pending"),
        condition("Admitted", False, "NoReservation"),
        condition("Requeued", reason in ("Preempted", "NodeFailures"), reason),
    ]
    types = {each["type"] for each in new}
    kept = [each for each in stored["status"]["conditions"] if each["type"] not in types]
    when = {"lastTransitionTime": moment(now)}
    return {"admission": None, "conditions": kept + [each | when for each in new]}
