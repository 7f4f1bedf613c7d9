"""The Consolidation document: when `berth run` moves pods, and how fast."""

from typing import Literal, NamedTuple, TypeAlias, get_args

from berth.api.codec.documents import Document
from berth.api.codec.wire import Whole
from berth.api.errors import FieldError, InputError
from berth.config.checks import Findings, convert_strictly, tree_of
from berth.config.durations import parse_duration

KIND = "Consolidation"

# A job would lose its work or its quota, and a pod with no controller would not come back.
LiveAllowance: TypeAlias = Literal["local-data", "keep-off", "other-controllers"]

_DURATIONS = {
    "make_room_after": "makeRoomAfter",
    "move_interval": "moveInterval",
    "ready_timeout": "readyTimeout",
    "min_pod_age": "minPodAge",
    "move_again_after": "moveAgainAfter",
}


class ConsolidationConfig(NamedTuple):
    """A checked configuration. Times are in seconds."""

    make_room_after: float = 300.0
    move_interval: float = 30.0
    ready_timeout: float = 600.0
    min_pod_age: float = 600.0
    move_again_after: float = 86_400.0
    max_moves: int = 10
    empties_nodes: bool = False
    allowed: frozenset[LiveAllowance] = frozenset()


class _Written(Whole):
    api_version: str
    kind: str
    make_room_after: str = ""
    move_interval: str = ""
    ready_timeout: str = ""
    min_pod_age: str = ""
    move_again_after: str = ""
    max_moves: int = ConsolidationConfig().max_moves
    empty_nodes: bool = False
    allow: tuple[str, ...] = ()


def load_consolidation_config(document: Document | None) -> ConsolidationConfig:
    """Raises InputError."""
    if document is None:
        return ConsolidationConfig()
    found = Findings()
    try:
        config = _read(document, found)
    except FieldError as error:
        found.append(error)
    if found:
        raise InputError(*(error.located(document.file, KIND) for error in found))
    return config


def _read(document: Document, found: Findings) -> ConsolidationConfig:
    written = convert_strictly(tree_of(document, KIND, "config.berth/v1"), _Written)
    seconds = {}
    for name, field in _DURATIONS.items():
        if text := getattr(written, name):
            seconds[name] = parse_duration(text, field)
            if name in ("move_interval", "ready_timeout"):
                found.require(seconds[name] > 0, field, "must be above 0")
            else:
                found.require(seconds[name] >= 0, field, "must not be negative")
    found.require_range(written.max_moves, 1, 100, "maxMoves")
    choices: tuple[LiveAllowance, ...] = get_args(LiveAllowance)
    for index, each in enumerate(written.allow):
        message = f'"{each}" is no class of pod that `berth run` moves'
        found.require(each in choices, f"allow[{index}]", message, f"use {', '.join(choices)}")
    return ConsolidationConfig(
        **seconds,
        max_moves=written.max_moves,
        empties_nodes=written.empty_nodes,
        allowed=frozenset(each for each in choices if each in written.allow),
    )
