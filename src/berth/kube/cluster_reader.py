"""Reads a cluster once, a page at a time, for the commands that only look."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import msgspec
from msgspec import Raw

from berth.api.codec.kind import Kind
from berth.api.codec.merge_patch import Tree
from berth.kube.auth.credentials import Credentials, CredentialsError
from berth.kube.client.rest import Client
from berth.kube.client.retry import Backoff, NoReply, Refused, RequestFailed
from berth.kube.reflector import PAGE, Expired, Listener, Page, Reflector, read_page, selecting
from berth.kube.version import ask_version

_TRIES = 4
_AT_ONCE = 8
_AUTHORIZATION = "authorization.k8s.io/v1"


class ClusterReadError(Exception):
    """The cluster could not be reached or listed."""


class ClusterReader:
    """Blocking reads of a cluster, which give up after a few tries."""

    def __init__(
        self, runner: asyncio.Runner, client: Client, reviewer: Client, namespace: str
    ) -> None:
        """Only `reviewer` may send anything but a GET."""
        self._run, self._client, self._reviewer = runner.run, client, reviewer
        self.server, self.namespace = client.host, namespace

    def refusal(self, kind: Kind) -> Refused | None:
        """Why the kind cannot be listed, if it cannot. The status is 404 if it is not served."""
        try:
            self._run(self._page(kind, limit=1))
        except Refused as refused:
            # Permission is checked first, so a 403 may hide that there is no such API.
            if refused.status == 403 and self._run(self._is_unserved(kind)):
                return Refused(404, "the server could not find the requested resource")
            return refused
        return None

    def objects(self, kind: Kind) -> Iterator[Raw]:
        next_page = ""
        while True:
            try:
                page = self._run(self._page(kind, next_page=next_page))
            except Refused as refused:
                if not isinstance(refused, Expired) or refused.next_page in ("", next_page):
                    raise self.failure(kind, refused) from None
                next_page = refused.next_page
                continue
            yield from page.items or ()
            if not (next_page := page.metadata.next_page):
                return

    def follow(
        self, listeners: Mapping[Kind, Listener], until: Callable[[], Awaitable[None]]
    ) -> None:
        """Lists and then watches, through any outage, until that returns or raises."""

        async def watch() -> None:
            reflectors = (
                Reflector(self._client, kind.path, kind.field_selector, each, kind.label_selector)
                for kind, each in listeners.items()
            )
            tasks = [asyncio.ensure_future(each.run()) for each in reflectors]
            tasks.append(asyncio.ensure_future(until()))
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

        self._run(watch())

    def get(self, path: str) -> Tree | None:
        """None if there is no such object. Raises Refused."""
        try:
            return self._run(self._request(self._client, "GET", path))
        except Refused as refused:
            if refused.status == 404:
                return None
            raise

    def version(self) -> str:
        try:
            return self._run(ask_version(self._client))
        except (RequestFailed, msgspec.DecodeError) as error:
            raise ClusterReadError(f"cannot read the version of {self.server}: {error}") from None

    def are_allowed(self, kind: str, specs: Sequence[Tree]) -> list[bool]:
        """Asks for reviews of access, which the API server answers and does not store."""
        path, turns = f"/apis/{_AUTHORIZATION}/{kind.lower()}s", asyncio.Semaphore(_AT_ONCE)

        async def review(spec: Tree) -> bool:
            body = {"apiVersion": _AUTHORIZATION, "kind": kind, "spec": spec}
            async with turns:
                answer = await self._request(self._reviewer, "POST", path, body)
            return bool(answer.get("status", {}).get("allowed"))

        async def review_all() -> list[bool]:
            first = await review(specs[0])  # If this is refused, all would be.
            return [first, *await asyncio.gather(*map(review, specs[1:]))]

        return self._run(review_all()) if specs else []

    def failure(self, kind: Kind, cause: Exception) -> ClusterReadError:
        return ClusterReadError(f"cannot list {kind.plural} from {self.server}: {cause}")

    async def _request(self, client: Client, method: str, path: str, body: object = None) -> Tree:
        try:
            reply = await client.request(method, path, body)
            return msgspec.json.decode(reply.checked().body, type=Tree)
        except (NoReply, msgspec.DecodeError) as error:
            raise ClusterReadError(f"cannot read {path} from {self.server}: {error}") from None

    async def _page(self, kind: Kind, next_page: str = "", limit: int = PAGE) -> Page:
        query, backoff = selecting(kind.field_selector, kind.label_selector), Backoff()
        while True:
            try:
                return await read_page(self._client, kind.path, query, next_page, limit)
            except Refused as refused:
                if refused.status < 500 or backoff.tries == _TRIES:
                    raise
            except (NoReply, msgspec.DecodeError) as error:
                # A server that fails even the probe is most likely down, or the wrong one.
                if limit == 1 or backoff.tries == _TRIES:
                    raise self.failure(kind, error) from None
            await backoff.wait()

    async def _is_unserved(self, kind: Kind) -> bool:
        try:
            response = await self._client.request("GET", kind.group_path)
        except NoReply as error:
            raise self.failure(kind, error) from None
        if not response.ok:
            return response.status == 404
        resources = msgspec.json.decode(response.body).get("resources") or ()
        return all(each.get("name") != kind.plural for each in resources)


@contextmanager
def open_cluster(kubeconfig: str, context: str) -> Iterator[ClusterReader]:
    with asyncio.Runner() as runner:
        try:
            credentials = Credentials.like_kubectl(kubeconfig, context)
            endpoint, namespace = runner.run(credentials.load()), credentials.default_namespace()
        except CredentialsError as error:
            raise ClusterReadError(str(error)) from None
        with (
            closing(Client(credentials, endpoint, may_write=lambda: False)) as client,
            closing(Client(credentials, endpoint)) as reviewer,
        ):
            yield ClusterReader(runner, client, reviewer, namespace)
