"""The corners of the API server's JSON: its times, and objects that are nested too deeply."""

import re
from datetime import UTC, datetime

import msgspec

_DEEPEST = 100
# Wrapping adds levels, so that whatever passes here also decodes further down the call stack.
_MARGIN = 50
_LONG = 2**16  # Such JSON nearly always has many brackets, so counting them would save nothing.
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
        if len(data) > _LONG or data.count(b"{") + data.count(b"[") > 2 * _DEEPEST:
            _skip(b"[" * _MARGIN + data + b"]" * _MARGIN)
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
