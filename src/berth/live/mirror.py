"""Keeps an engine's picture of the cluster current."""

import asyncio

from berth.api.kinds import Kind
from berth.kube.client import Client
from berth.kube.reflector import Reflector
from berth.live.feed import Feed


class Mirror:
    def __init__(self, client: Client, feeds: dict[Kind, Feed]) -> None:
        self._client, self.feeds = client, feeds

    @property
    def synced(self) -> bool:
        return all(feed.synced for feed in self.feeds.values())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind, feed in self.feeds.items():
                tasks.create_task(
                    Reflector(
                        self._client, kind.path, kind.field_selector, feed, kind.label_selector
                    ).run()
                )
