"""Parsed objects from watches, shared by all that read them, as client-go's informers."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Raw

from berth.api.codec.kind import Kind
from berth.api.codec.wire import Identity
from berth.api.errors import FieldError
from berth.kube.client.rest import Client
from berth.kube.reflector import Listener, Reflector

log = logging.getLogger(__name__)

Handler: TypeAlias = Callable[[Any, bool], None]  # Is given an object, and whether it exists.
OnServed: TypeAlias = Callable[[Kind, bool], None]


class Informer:
    """Parses one kind's changes once, for every handler. A bad object affects only itself."""

    def __init__(self, kind: Kind, *handlers: Handler) -> None:
        self.kind, self.handlers = kind, list(handlers)
        self.listeners: list[Listener] = []  # They get the same changes unparsed, afterwards.
        self.wake: Callable[[], None] = lambda: None
        self.has_synced, self.is_served = False, True
        self._on_served: list[OnServed] = []
        self._is_required = False
        self.is_dispensable = False  # Most clusters lack its kind, and it may be forbidden.
        self.stands_by = False  # It keeps what it parses, and tells nobody until `resume`.
        self._reflector: Reflector | None = None
        # By namespace/name, so that an object made again under its name replaces the old one.
        self._known: dict[str, tuple[str, Any]] = {}
        self._faults: dict[str, str] = {}

    def add_handler(self, handler: Handler, on_served: OnServed | None = None) -> None:
        """A reader that gives `on_served` can do without the kind."""
        if handler not in self.handlers:
            self.handlers.append(handler)
        if on_served is None:
            self._is_required = True
        elif on_served not in self._on_served:
            self._on_served.append(on_served)

    async def run(self, client: Client) -> None:
        kind, absent = self.kind, (403, 404, 500, 503) if self.is_dispensable else (404,)
        selectors = kind.field_selector, self, kind.label_selector
        self._reflector = self._reflector or Reflector(client, kind.path, *selectors, absent)
        await self._reflector.run()

    def objects(self) -> list[Any]:
        return [obj for _, obj in self._known.values()]

    def resume(self) -> None:
        """Hands over what it has kept. It counts as listed again once `run` has caught up."""
        self.stands_by, self.has_synced, self.is_served = False, False, True
        for key, (_, obj) in self._known.items():
            self._tell(key, obj, True)

    def changed(self, identity: Identity, data: Raw) -> None:
        key = f"{identity.namespace}/{identity.name}"
        obj = self._parse(key, identity.uid, data)
        uid, old = self._known.get(key, ("", None))
        if old is not None and (obj is None or uid != identity.uid):
            self._remove(key)
            old = None
        if obj is not None and obj != old:
            self._known[key] = identity.uid, obj
            self._tell(key, obj, True)
        for each in self.listeners:
            each.changed(identity, data)

    def deleted(self, identity: Identity) -> None:
        key = f"{identity.namespace}/{identity.name}"
        self._faults.pop(identity.uid, None)
        if key in self._known and self._known[key][0] == identity.uid:
            self._remove(key)
        for each in self.listeners:
            each.deleted(identity)

    def listed(self, uids: set[str]) -> None:
        if not self.is_served:
            log.info("the API server has begun to serve %s", self.kind.path)
            self._set_served(True)
        self._keep_only(uids)
        for each in self.listeners:
            each.listed(uids)
        self.has_synced = True
        self.wake()

    def unserved(self) -> bool:
        """A reader that needs the kind keeps what it knows: the server may only be starting."""
        if self.is_served:
            if not self._is_required:
                level = logging.DEBUG if self.is_dispensable else logging.WARNING
                log.log(level, "the API server does not serve %s: going on without", self.kind.path)
                self._keep_only(set())
            self._set_served(False)
        return all([not self._is_required, *(each.unserved() for each in self.listeners)])

    def _set_served(self, is_served: bool) -> None:
        self.is_served = is_served
        if self.stands_by:
            return
        for tell in self._on_served:
            tell(self.kind, is_served)
        self.wake()

    def _keep_only(self, uids: set[str]) -> None:
        for key in [key for key, (uid, _) in self._known.items() if uid not in uids]:
            self._remove(key)
        self._faults = {uid: fault for uid, fault in self._faults.items() if uid in uids}

    def _remove(self, key: str) -> None:
        self._tell(key, self._known.pop(key)[1], False)

    def _tell(self, key: str, obj: object, exists: bool) -> None:
        if self.stands_by:
            return
        for handler in self.handlers:
            try:
                handler(obj, exists)
            except Exception:  # It would come again with the next list, and end every restart too.
                log.exception("berth failed on %s %s", self.kind.name, key.lstrip("/"))
        self.wake()

    def _parse(self, key: str, uid: str, data: Raw) -> Any:
        try:
            return self.kind.parse(data)
        except Exception as fault:  # Even a fault of berth's own must stay with this object.
            error = fault if isinstance(fault, FieldError) else FieldError("", repr(fault))
            try:
                salvaged = self.kind.salvage(data, error) if self.kind.salvage else None
            except Exception:
                salvaged = None
            if self._faults.get(uid) != str(error):
                self._faults[uid] = str(error)
                effect = "only part of it counts" if salvaged else "it is left out"
                name = key.lstrip("/")
                log.warning("cannot read %s %s, so %s: %s", self.kind.name, name, effect, error)
            return salvaged


class Informers:
    """The informers of one process, as client-go's SharedInformerFactory."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._by_kind: dict[Kind, Informer] = {}
        self._watches: dict[tuple[str, str, str], tuple[Client, Informer]] = {}

    def __getitem__(self, kind: Kind) -> Informer:
        return self._by_kind[kind]

    def get(self, kind: Kind, client: Client) -> Informer:
        """A new one lists with the client of whoever asks first."""
        if kind not in self._by_kind:
            self.add(Informer(kind), client)
        return self._by_kind[kind]

    def add(self, informer: Informer, client: Client, *stands_for: Kind) -> None:
        """Readers that ask for one of the other kinds get this informer's objects instead."""
        kind, informer.wake = informer.kind, self._wake
        for each in kind, *stands_for:
            assert each not in self._by_kind, f"{each.plural} have an informer already"
            self._by_kind[each] = informer
        query = kind.path, kind.field_selector, kind.label_selector
        if query in self._watches:  # The same objects, of which another reader parses other parts.
            self._watches[query][1].listeners.append(informer)
        else:
            self._watches[query] = client, informer

    def stand_by(self) -> None:
        for each in self._by_kind.values():
            each.stands_by = True

    def resume(self) -> None:
        for each in self._by_kind.values():
            if each.stands_by:
                each.resume()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for client, informer in self._watches.values():
                tasks.create_task(informer.run(client))
