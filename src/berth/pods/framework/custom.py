"""Runs a plugin written against `berth.plugin`, and checks what it gives."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from berth import plugin as public
from berth.api.caches import memoized
from berth.api.codec.wire import decode
from berth.api.core.constraints import PodMatcher
from berth.api.core.pod import Annotations, Pod
from berth.api.errors import FieldError, InputError, Problem
from berth.pods.cache.pod_delta import DeltaRows
from berth.pods.cache.state import ClusterState
from berth.pods.cache.table import NodeTable
from berth.pods.cache.views import Feasible, Indexes, Integers, Nodes, SomeRows, Values
from berth.pods.framework.interface import (
    ANY_POD,
    MAX_SCORE,
    DeltaFilter,
    Plugin,
    PluginError,
    Reason,
    Rejections,
)

T = TypeVar("T")


class _Columns:
    """`public.Nodes`. Every array is a copy, so no plugin can spoil the table."""

    def __init__(self, table: NodeTable, rows: Indexes, view: Nodes) -> None:
        self._table, self._rows, self._view = table, rows, view
        self.read_requested = False

    def __len__(self) -> int:
        return len(self._rows)

    def names(self) -> NDArray[np.str_]:
        table = self._table
        return table.memo(_Columns, lambda: _texts([r.node.name if r else "" for r in table.rows]))[
            self._rows
        ]

    def label(self, key: str) -> NDArray[np.str_]:
        column = self._table.label(key)
        texts = self._table.memo(
            (_Columns, key), lambda: _texts([v or "" for v in column.numbers])[column.ids]
        )
        return texts[self._rows]

    def has_label(self, key: str) -> NDArray[np.bool_]:
        return self._table.label(key).ids[self._rows] > 0

    def allocatable(self, resource: str) -> Integers:
        amounts: Integers = self._view.allocatable[resource]
        return amounts

    def requested(self, resource: str) -> Integers:
        self.read_requested = True
        amounts: Integers = self._view.requested[resource]
        return amounts


def _texts(values: list[str]) -> NDArray[np.str_]:
    return np.array(values, dtype=np.str_)


class _Need:
    def __init__(self, pod: Pod) -> None:
        owner = pod.owner
        self.pod = public.Pod(
            pod.namespace,
            MappingProxyType(pod.labels),
            pod.shape.priority,
            MappingProxyType(dict(pod.shape.requests.plain)),
            pod.name,
            _annotations(pod.annotations),
            public.Owner(owner.api_version, owner.kind, owner.name) if owner else None,
        )


@memoized(1 << 8)
def _annotations(written: bytes) -> Mapping[str, str]:
    try:
        found = decode(b'{"annotations":%b}' % (written or b"{}"), Annotations)
    except FieldError as error:
        raise PluginError(str(error.under("metadata"))) from None
    return MappingProxyType(found.annotations)


class Custom(Plugin):
    """A user's plugin. Its results are never cached, so it may keep state or read the clock."""

    is_relative = tells_pods_apart = True
    theirs: ClassVar[Callable[[Mapping[str, Any]], Any]]

    @classmethod
    def wrapping(cls, name: str, theirs: type) -> type[Plugin]:
        points = tuple(point for point in ("filter", "score") if hasattr(theirs, point))
        if not points:
            raise TypeError("it has neither a filter nor a score method")
        return type(name, (cls,), {"points": points, "theirs": theirs})

    def __init__(self, args: Mapping[str, Any] | None, state: ClusterState) -> None:
        super().__init__(args, state)
        try:
            self._theirs = type(self).theirs(args or {})
        except Exception as error:
            problem = Problem(f'pluginConfig: plugin "{self.name}": args', _words(error))
            raise InputError(problem) from None

    def pre_filter(self, pod: Pod) -> _Need:
        return _Need(pod)

    def pre_score(self, pod: Pod) -> _Need:
        return _Need(pod)

    def filter(self, need: _Need, nodes: Nodes) -> Rejections:
        table = self.state.nodes
        rows, rejections = table.alive.nonzero()[0], []
        for mask, reason in self._filter(need, rows, SomeRows(table, rows)):
            rejected = np.zeros_like(table.alive)
            rejected[rows] = mask
            rejections.append((rejected, reason))
        return rejections

    def delta_filter(self, need: _Need, rows: Indexes) -> DeltaFilter:
        return lambda delta: self._filter(
            need, rows, DeltaRows(self.state.nodes, rows).under(delta)
        )

    def awaits(self, need: _Need) -> tuple[PodMatcher, ...]:
        return (ANY_POD,)

    def normalize_score(self, need: _Need, feasible: Feasible) -> Values:
        table, rows = self.state.nodes, feasible.mask.nonzero()[0]
        columns = _Columns(table, rows, SomeRows(table, rows))
        try:
            scores = _one_a_node(self._theirs.score(need.pod, columns), columns)
            if not ((scores >= 0) & (scores <= MAX_SCORE)).all():
                raise ValueError(f"each score must be from 0 to {MAX_SCORE}")
            return scores.astype(np.int64)
        except Exception as error:
            raise PluginError(f'running Score plugin "{self.name}": {_words(error)}') from error

    def _filter(self, need: _Need, rows: Indexes, view: Nodes) -> Rejections:
        columns = _Columns(self.state.nodes, rows, view)
        try:
            results = dict(self._theirs.filter(need.pod, columns))
            # Only a filter that looks at what is requested can be helped by an eviction.
            return [
                (
                    _one_a_node(mask, columns).astype(bool, casting="no"),
                    Reason(str(text), columns.read_requested),
                )
                for text, mask in results.items()
            ]
        except Exception as error:
            raise PluginError(f'running Filter plugin "{self.name}": {_words(error)}') from error


def _one_a_node(values: object, columns: _Columns) -> Values:
    array = np.asarray(values)
    if array.shape not in ((), (len(columns),)):
        raise ValueError(f"it gave an array of shape {array.shape} for {len(columns)} nodes")
    return np.broadcast_to(array, len(columns))


def _words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
