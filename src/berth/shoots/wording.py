"""Values as Go prints them in Gardener's messages."""

from collections.abc import Iterable

import msgspec


def quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()


def bracketed(items: Iterable[str]) -> str:
    return f"[{' '.join(items)}]"
