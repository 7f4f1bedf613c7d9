"""One extender serves kube-scheduler and then berth, and must be asked and obeyed alike."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest

from testbed.api import eventually
from testbed.objects import container, node, pod
from testbed.plane import free_port
from tests.conftest import empty
from tests.live.priorities import create_priority_class
from tests.live.proxy import Server
from tests.live.watching import PODS, berth, bound, condition, events, log_of, wait_bound

WIDGET = "example.com/widget"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = request.get("PodName") or request["Pod"]["metadata"]["name"]
        verb = self.path.rpartition("/")[2]
        self.server.asked.setdefault((name, verb), request)
        reply = self.server.answer(name, verb, request)
        self.send_response(reply if isinstance(reply, int) else 200)
        body = json.dumps(reply).encode()
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def extender(answer):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.answer, server.asked = answer, {}
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def widget_pod(name, cpu=None, **spec):
    resources = {"requests": {"cpu": cpu} if cpu else {}, "limits": {WIDGET: 1}}
    return pod(name, containers=[container(resources=resources, args=["kept"])], **spec)


def offered(request):
    return request["NodeNames"] or [each["metadata"]["name"] for each in request["Nodes"]["items"]]


def keeping(request, *names, **more):
    if request["NodeNames"]:
        return {"nodenames": names, **more}
    items = [each for each in request["Nodes"]["items"] if each["metadata"]["name"] in names]
    return {"NODES": {"items": items}, **more}


def rules(plane):
    def answer(name, verb, request):
        if verb == "filter":
            return {
                "picky": lambda: keeping(request, "b"),
                "rejected": lambda: keeping(
                    request,
                    FailedNodes={"a": "no widget", "b": "no widget"},
                    FailedAndUnresolvableNodes={"b": "never a widget"},
                ),
                "erring": lambda: {"Error": "out of order"},
                "failing": lambda: 500,
            }.get(name, lambda: keeping(request, *offered(request)))()
        if verb == "prioritize":
            return 500 if name == "unscored" else [{"host": "b", "score": 10}]
        if verb == "preempt":
            victim = plane.api.get(pod("on-b"))["metadata"]["uid"]
            kept = {} if name == "vetoed" else {"b": {"Pods": [{"UID": victim}]}}
            return {"NodeNameToMetaVictims": kept}
        if name == "unbound":
            return {"Error": "cannot bind"}
        binding = {"metadata": {"name": name}, "target": {"name": request["Node"]}}
        plane.api.call("POST", f"{PODS}/{name}/binding", binding)
        return {}

    return answer


def outline(value):
    """A request, with whole objects cut down to what shows that they were whole."""
    if isinstance(value, list):
        return sorted(map(outline, value), key=str)
    if not isinstance(value, dict):
        return value
    if "spec" in value:
        args = [each.get("args") for each in value["spec"].get("containers", ())]
        return value["metadata"]["name"], args, sorted(value["status"].get("capacity", ()))
    return {key: key.endswith("UID") or outline(each) for key, each in value.items()}


def story(plane, scheduler, is_cached):
    api = plane.api
    create_priority_class(api, "high", 9)
    # Left to its plugins, a scheduler prefers a to b, both to place and to preempt.
    api.create_all([node("a", 4), node("b", 4), node("c", 2)])
    api.create_all([pod("on-a", 1, nodeName="a"), pod("on-b", 2, nodeName="b")])
    waiting = [
        *map(widget_pod, ("rejected", "erring", "failing", "unbound")),
        widget_pod("vetoed", 4, priorityClassName="high"),
    ]
    fitting = [*map(widget_pod, ("picky", "scored")), widget_pod("unscored"), pod("plain")]
    api.create_all(waiting + fitting)
    with extender(rules(plane)) as server:
        verbs = {f"{verb}Verb": verb for verb in ("filter", "prioritize", "preempt", "bind")}
        managed = [{"name": WIDGET, "ignoredByScheduler": True}]
        ours = {"urlPrefix": server.url, "weight": 2, "managedResources": managed, **verbs}
        dead = {
            "urlPrefix": f"http://127.0.0.1:{free_port()}",
            "filterVerb": "f",
            "ignorable": True,
        }
        config = plane.config_file(extenders=[dead, ours | {"nodeCacheCapable": is_cached}])
        with plane.scheduler(scheduler, config):
            placed = wait_bound(plane, "picky", "scored", "unscored", "plain")
            said = {}
            for name in (each["metadata"]["name"] for each in waiting):
                found = eventually(lambda name=name: condition(plane, name), name)
                said[name] = found["reason"], found["message"].replace(server.url, "URL")
            for each in waiting:
                api.delete(each)
            api.create(widget_pod("preemptor", 4, priorityClassName="high"))
            eventually(lambda: events(plane, "on-b"), "the extender's victim to be preempted")
    empty(plane)
    asked = {key: outline(request) for key, request in server.asked.items()}
    asked["unscored", "bind"]["Node"] = asked["unbound", "bind"]["Node"] = "any"
    return [placed[name] for name in ("picky", "scored")], said, asked


@pytest.mark.parametrize("is_cached", [True, False])
def test_an_extender_is_asked_and_obeyed_as_by_kube_scheduler(plane, is_cached):
    theirs = story(plane, "kube-scheduler", is_cached)
    ours = story(plane, "berth", is_cached)

    assert theirs[0] == ["b", "b"]
    for their_part, our_part in zip(theirs, ours, strict=True):
        assert our_part == their_part


@pytest.mark.parametrize("scheduler", ["kube-scheduler", "berth"])
def test_an_ignorable_binder_that_fails_is_passed_over(plane, scheduler):
    plane.api.create_all([node("a"), pod("p")])
    with extender(lambda *_: 500) as server:
        binder = {"urlPrefix": server.url, "bindVerb": "bind", "ignorable": True}
        with plane.scheduler(scheduler, plane.config_file(extenders=[binder])):
            wait_bound(plane, "p")

    assert list(server.asked) == [("p", "bind")]


def test_a_slow_extender_delays_only_its_pods_and_its_answer_is_checked_again(plane):
    plane.api.create_all([node("a"), node("b", 2), widget_pod("first", 2)])
    may_answer, offers = threading.Event(), []

    def answer(name, _, request):
        offers.append((name, sorted(request["NodeNames"])))
        may_answer.wait(60)
        return keeping(request, min(request["NodeNames"]))

    with extender(answer) as server:
        slow = {"urlPrefix": server.url.replace("//", "//me:hunter2@"), "httpTimeout": "60s"}
        slow |= {"filterVerb": "filter", "nodeCacheCapable": True}
        slow["managedResources"] = [{"name": WIDGET, "ignoredByScheduler": True}]
        with berth(plane, "-v=9", extenders=[slow]):
            eventually(lambda: offers, "the first question")
            plane.api.create(widget_pod("second"))
            plane.api.create(pod("plain", 4))
            assert wait_bound(plane, "plain") == {"plain": "a"}
            assert offers == [("first", ["a", "b"])]

            may_answer.set()
            wait_bound(plane, "first", "second")

    assert bound(plane) == {"plain": "a", "first": "b", "second": "a"}
    assert "hunter2" not in log_of(plane)


def test_an_extender_that_times_out_fails_the_attempt(plane):
    plane.api.create_all([node("a"), pod("p")])
    is_awake = threading.Event()

    with extender(lambda _, __, request: is_awake.wait(60) and keeping(request, "a")) as server:
        slow = {"urlPrefix": server.url, "filterVerb": "filter", "httpTimeout": "300ms"}
        with berth(plane, extenders=[slow]):
            said = eventually(lambda: condition(plane, "p"), "a condition")
            is_awake.set()
            wait_bound(plane, "p")

    assert said["reason"] == "SchedulerError" and "no reply in 0.3 s" in said["message"]


def test_a_binder_that_never_answers_is_given_up_on(plane):
    plane.api.create_all([node("a"), pod("p")])
    done = threading.Event()

    with extender(lambda *_: done.wait(60)) as server:
        url = server.url.replace("//", "//me:s3cret€@")
        with berth(
            plane, extenders=[{"urlPrefix": url, "bindVerb": "bind", "httpTimeout": "100ms"}]
        ):
            said = eventually(lambda: condition(plane, "p"), "a condition")
        done.set()

    assert said["message"] == f'Post "{server.url}/bind": no reply in 0.1 s'
    assert "s3cret" not in log_of(plane)
