"""A stand-in for the kubelet: a bound pod becomes ready, and a deleted one exits and goes."""

import threading
from datetime import UTC, datetime, timedelta

from testbed.api import ApiError

SIGTERM_EXIT = 143


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).strftime("%Y-%m-%dT%H:%M:%SZ")


def readiness(is_ready):
    since = ago(seconds=0)
    return {"conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": since}]}


class Kubelet:
    """`delays` has, by namespace, the seconds that a pod takes to start and to stop."""

    def __init__(self, api, pool, delays):
        self._api, self._pool, self._delays, self._begun = api, pool, delays, set()

    def see(self, pod):
        if not pod["spec"].get("nodeName"):
            return
        start, stop = self._delays.get(pod["metadata"]["namespace"], (0, 0))
        is_leaving = "deletionTimestamp" in pod["metadata"]
        if (key := (pod["metadata"]["uid"], is_leaving)) not in self._begun:
            self._begun.add(key)
            seconds, act = (stop, self._stop) if is_leaving else (start, self._start)
            threading.Timer(seconds, self._run, (act, pod)).start()

    def _run(self, act, pod):
        self._pool.submit(act, pod).result()  # The pool's threads keep their connections.

    def _start(self, pod):
        if (pod["metadata"]["uid"], True) not in self._begun:
            status = {"phase": "Running", "startTime": ago(seconds=0)} | readiness(True)
            self._write(pod, status, {"running": {"startedAt": ago(seconds=0)}})

    def _stop(self, pod):
        # A Job waits 10 seconds and more from this time before it replaces a pod.
        state = {"terminated": {"exitCode": SIGTERM_EXIT, "finishedAt": ago(hours=1)}}
        self._write(pod, {"phase": "Failed"} | readiness(False), state)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._call("DELETE", pod, "", options)

    def _write(self, pod, status, state):
        main = {key: pod["spec"]["containers"][0][key] for key in ("name", "image")}
        status["containerStatuses"] = [main | {"state": state, "ready": "running" in state}]
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._call("PATCH", pod, "/status", patch)

    def _call(self, method, pod, subresource, body):
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
        try:
            self._api.raw(method, path + subresource, body)
        except ApiError as error:
            if error.status not in (404, 409, 422):  # Gone, or another pod has its name.
                raise
