"""The API client, against the real API server and what may stand in front of it."""

import asyncio
import json
import time
from contextlib import closing

import pytest
import uvloop

from berth.kube import reflector
from berth.kube.auth.credentials import Credentials
from berth.kube.client import rest
from berth.kube.client.rest import Client
from testbed.objects import node, pod
from tests.live.proxy import proxy, spoil
from tests.live.watching import PODS, bound

NODES = "/api/v1/nodes"


def with_client(kubeconfig, work):
    async def main():
        source = Credentials(kubeconfig)
        with closing(Client(source, await source.load())) as client:
            return await work(client)

    return uvloop.run(main())


def names(kubeconfig):
    reply = with_client(kubeconfig, lambda client: client.request("GET", NODES))
    return [each["metadata"]["name"] for each in json.loads(reply.body)["items"]]


def bind(client):
    body = {"metadata": {"name": "p"}, "target": {"name": "n"}}
    return client.request("POST", f"{PODS}/p/binding", body)


def test_a_long_list_is_compressed_unless_the_kubeconfig_says_not_to(plane):
    plane.api.create(node("n", images=[{"names": ["x" * 200_000]}]))
    with proxy(plane, spoil("")) as server:
        plain = {"server": f"http://127.0.0.1:{server.server_port}", "disable-compression": True}
        assert names(plane.kubeconfig(**plain)) == ["n"] and not server.compressed
        assert names(server.kubeconfig) == ["n"] and server.compressed == [NODES]


def test_a_reply_may_end_by_closing(plane):
    plane.api.create(node("n"))
    with proxy(plane, spoil(NODES, "end by closing")) as server:
        assert names(server.kubeconfig) == ["n"]


@pytest.mark.parametrize(
    ("faults", "status", "sent"),
    [([(503, 0)], 201, 2), ([503], 503, 1), ([(403, 0)], 403, 1), ([(504, 0), 409], 504, 2)],
    ids=["5xx", "no Retry-After", "4xx", "a refusal leaves the first try in doubt"],
)
def test_what_retry_after_sends_again(plane, faults, status, sent):
    plane.api.create(pod("p"))
    with proxy(plane, spoil("/binding", *faults)) as server:
        assert with_client(server.kubeconfig, bind).status == status
    assert len(server.requests) == sent


async def first_list(client):
    """The names in the order in which they were told, and the uids of the complete list."""
    names, listed = [], asyncio.Future()

    class Listener:
        def changed(self, identity, _):
            names.append(identity.name)

        def listed(self, uids):
            listed.set_result((list(names), uids))

    running = asyncio.create_task(reflector.Reflector(client, NODES, "", Listener()).run())
    listed.add_done_callback(lambda _: running.cancel())
    return await asyncio.wait_for(listed, 30)


def test_a_list_in_pages_is_whole_and_in_order_even_if_they_expire(plane, monkeypatch):
    monkeypatch.setattr(reflector, "PAGE", 2)
    monkeypatch.setattr(reflector, "_PAGE_BYTES", 0)
    uids = {each["metadata"]["uid"] for each in plane.api.create_all(map(node, "abcde"))}

    assert with_client(plane.kubeconfig(), first_list) == (list("abcde"), uids)
    with proxy(plane, lambda _, path: "expire the page" if "continue=" in path else None) as server:
        assert with_client(server.kubeconfig, first_list) == (list("ababcde"), uids)


def test_a_write_may_take_the_servers_34_seconds(plane):
    """The loop's clock jumps while the binding is held up, so that the test need not wait."""
    plane.api.create(pod("p"))
    loop = asyncio.new_event_loop()

    def hang(*_):
        loop.time = lambda: time.monotonic() + 34

    with proxy(plane, lambda *_: hang() or "reply late") as server, closing(loop):
        source = Credentials(server.kubeconfig)
        with closing(Client(source, loop.run_until_complete(source.load()))) as client:
            binding = loop.create_task(bind(client))
            while not binding.done():  # Each turn makes the loop read its clock.
                loop.run_until_complete(asyncio.sleep(0.05))

    assert binding.result().status == 201 and bound(plane) == {"p": "n"}


def test_the_connections_of_a_burst_are_closed_once_they_are_idle(plane, monkeypatch):
    async def burst(client):
        await asyncio.gather(*(client.request("GET", NODES) for _ in range(5)))
        opened = [connection for connection, _ in client._idle]
        monkeypatch.setattr(rest, "_IDLE_TIMEOUT", 0)
        await client.request("GET", NODES)
        return [each.is_open for each in opened]

    assert with_client(plane.admin_kubeconfig(), burst) == [False] * 4 + [True]


def test_a_request_takes_the_spare_connection(plane):
    async def reuse(client):
        await client.open_spare()
        [(spare, _)] = client._idle
        return (await client.request("GET", NODES)).ok, [each is spare for each, _ in client._idle]

    assert with_client(plane.admin_kubeconfig(), reuse) == (True, [True])
