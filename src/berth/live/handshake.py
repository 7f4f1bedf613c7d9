"""The order in which the pod and admission controllers start, where they share an engine."""

import asyncio


class Handshake:
    def __init__(self) -> None:
        self.pods_are_listed = asyncio.Event()
        # Cleared by admission until it has rebuilt its holds, or a pod would take their room.
        self.may_place = asyncio.Event()
        self.may_place.set()
