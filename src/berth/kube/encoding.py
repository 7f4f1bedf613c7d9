"""The corners of the API server's JSON: its times, and objects that are nested too deeply."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

T = TypeVar("T")

_DEEPEST = 100
# Wrapping adds levels, so that whatever passes here also decodes further down the call stack.
_MARGIN = 50
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_skip = msgspec.json.Decoder(msgspec.Raw).decode


def seconds_stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")[:-6] + "Z"


def micro_stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def shallow(data: bytes) -> bytes:
    """The same JSON; if it is too deep to decode, with null for whatever lies too deep.

    The API server stores what it is given in managedFields, thousands of levels deep if asked, and
    the decoder gives up at Python's recursion limit even on a part that it only skips. One such
    object must not fail a whole list or watch.
    """
    try:
        if data.count(b"{") + data.count(b"[") > 2 * _DEEPEST:
            _skip(_with_margin(data))
        return data
    except RecursionError:
        pass
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEEPEST:
                kept.append(data[start : token.start()] + b"null")
        elif token[0] in b"]}":
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"".join(kept) + data[start:]


def decode_shallow(data: bytes, wire_type: type[T]) -> T:
    """Decodes `shallow(data)`. Sound JSON takes one pass, which pays where it is long."""
    try:
        found = _decoder_with_margin(cast(Any, wire_type)).decode(_with_margin(data))
    except (RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(shallow(data), type=wire_type)
    for _ in range(_MARGIN):
        [found] = found
    decoded: T = found
    return decoded


def _with_margin(data: bytes) -> bytes:
    return b"".join((b"[" * _MARGIN, data, b"]" * _MARGIN))


@cache
def _decoder_with_margin(wire_type: Any) -> "msgspec.json.Decoder[Any]":
    for _ in range(_MARGIN):
        wire_type = tuple[wire_type]
    return msgspec.json.Decoder(wire_type)
