"""Caches whose keys come from the cluster's objects, and which must not outlive them for long.

A limit on size is not enough: every Job brings new keys, so in time a cache fills with what is
left of Jobs that are gone, however small the cluster.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

C = TypeVar("C")
F = TypeVar("F", bound=Callable[..., Any])
H = TypeVar("H", bound=Hashable)

# For a cache with an entry for each node or each controller. Their pods may come in any order, so
# with fewer entries nearly every one would be worked out again.
WHOLE_CLUSTER = 1 << 17
EXPIRE_EVERY = 60.0  # Seconds.

_caches: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()
_in_use: WeakValueDictionary[int, Any] = WeakValueDictionary()


def expiring(cache: C, expire: Callable[[C], None]) -> C:
    """Has `expire_caches` call `expire` on the cache, for as long as the cache exists."""
    _caches[cache] = expire
    return cache


def memoized(size: int) -> Callable[[F], F]:
    """An `lru_cache` that `expire_caches` empties."""

    def decorate(work: F) -> F:
        return cast(F, expiring(lru_cache(size)(work), lambda each: each.cache_clear()))

    return decorate


class _Results(dict[Any, Any]):
    """A function's results by its one argument. It is emptied when it is full."""

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work = work

    def __missing__(self, argument: Hashable) -> Any:
        if len(self) >= WHOLE_CLUSTER:
            self.clear()
        result = self[argument] = self._work(argument)
        return result


def memoized_for_each_pod(work: F) -> F:
    """`memoized` for one argument. It keeps no order of use, which among many entries is slow."""
    return cast(F, expiring(_Results(work), _Results.clear).__getitem__)


def expire_caches() -> None:
    """For a process that runs for long to call every `EXPIRE_EVERY`, between decisions."""
    for cache, expire in list(_caches.items()):
        expire(cache)


def shared(value: H) -> H:
    """An equal value that is in use already, if any, so that an expiry leaves no second copy."""
    known: H = _in_use.setdefault(hash(value), value)
    return known if known is value or known == value else value
