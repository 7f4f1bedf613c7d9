"""Asks the real kube-scheduler about one pod at a time, without letting it change anything.

An extender sees the feasible set, and refuses every binding and every preemption. The scores
come from the scheduler's log.
"""

import json
import queue
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORTH_READING = (
    b'"msg":"Plugin scored',
    b"final score",
    b'"err"',
    b"GetBindVolumeToClaim",
    b"target node for the preemption",
)
LAST_LINES = ("Error scheduling pod; retrying", "Unable to schedule pod; no fit; waiting")


@dataclass
class Verdict:
    feasible: set = field(default_factory=set)
    scores: dict = field(default_factory=dict)
    totals: dict = field(default_factory=dict)
    volumes: dict = field(default_factory=dict)  # By claim, the volume chosen on the winner.
    # By each node that preemption could open: the victims' names, and how many break a budget.
    victims: dict = field(default_factory=dict)
    nominated: str | None = None
    winner: str | None = None
    message: str = ""


class Extender(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # One write a reply, or Nagle's algorithm delays each.

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = request.get("PodName") or request["Pod"]["metadata"]["name"]
        verdict = self.server.verdicts.get(name, Verdict())
        if self.path == "/filter":
            verdict.feasible = set(request["NodeNames"])
            reply = {"NodeNames": request["NodeNames"]}
        elif self.path == "/bind":
            verdict.winner = request["Node"]
            reply = {"Error": "probe"}
        else:
            proposed = request["NodeNameToVictims"]
            verdict.victims = verdict.victims or {
                node: ({pod["metadata"]["name"] for pod in each["Pods"]}, each["NumPDBViolations"])
                for node, each in proposed.items()
            }
            kept = {
                node: each | {"Pods": [{"UID": pod["metadata"]["uid"]} for pod in each["Pods"]]}
                for node, each in proposed.items()
            }
            reply = {"NodeNameToMetaVictims": kept if self.server.lets_preempt else {}}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Oracle:
    def __init__(self, api, verdicts, log):
        self._api, self._verdicts = api, verdicts
        self._lines, self._tail = queue.Queue(), []
        threading.Thread(target=self._read, args=(log,), daemon=True).start()

    def _read(self, log):
        for line in log:
            self._tail = [*self._tail[-4:], line]
            if any(mark in line for mark in WORTH_READING):
                self._lines.put(json.loads(line))
        self._lines.put(None)

    def ask(self, pod):
        """Gives the pod as the API server stored it, and the verdict of its first attempt."""
        name = pod["metadata"]["name"]
        verdict = self._verdicts[name] = Verdict()
        if "uid" in pod["metadata"]:  # It was made with a gate, since its claims need its uid.
            stored = self._api.patch(pod, {"spec": {"schedulingGates": None}})
        else:
            stored = self._api.create(pod)
        while True:
            line = self._lines.get(timeout=60)
            assert line is not None, f"kube-scheduler exited: {self._tail}"
            if line.get("pod", {}).get("name") != name:
                continue
            if line["msg"] == "Plugin scored node for pod":
                verdict.scores.setdefault(line["node"], {})[line["plugin"]] = line["score"]
            elif line["msg"] == "Calculated node's final score for pod":
                verdict.totals[line["node"]] = line["score"]
            elif line["msg"] == "AssumePodVolumes: GetBindVolumeToClaim":
                verdict.volumes[line["PVC"]["name"]] = line["PV"]["name"]
            elif line["msg"] == "the target node for the preemption is determined":
                verdict.nominated = line["node"]
            elif line["msg"] in LAST_LINES:
                verdict.message = "" if verdict.winner else line["err"]
                break
        del self._verdicts[name]
        self._api.delete(pod)
        return stored, verdict


@contextmanager
def oracle(plane, profiles, lets_preempt=False):
    """With `lets_preempt`, the caller must keep the victims from being marked and deleted."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Extender) as server:
        server.verdicts, server.lets_preempt = {}, lets_preempt
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = {"urlPrefix": f"http://127.0.0.1:{server.server_port}"}
        extenders = [
            url | {"nodeCacheCapable": True, "filterVerb": "filter", "bindVerb": "bind"},
            url | {"preemptVerb": "preempt"},  # Only the long form says which budgets break.
        ]
        config = plane.config_file(
            profiles=profiles,
            extenders=extenders,
            percentageOfNodesToScore=100,
            podInitialBackoffSeconds=3600,
            podMaxBackoffSeconds=3600,
            clientConnection={"qps": 5000, "burst": 5000},
        )
        flags = "-v=10", "--logging-format=json"
        try:
            with plane.scheduler("kube-scheduler", config, *flags, stderr=subprocess.PIPE) as child:
                yield Oracle(plane.api, server.verdicts, child.stderr)
        finally:
            server.shutdown()
