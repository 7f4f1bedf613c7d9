"""The change that a what-if asks about, which no suggestion may undo."""

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from berth.api.core.owners import OwnerKey
from berth.planning.suggestions.change import SuggestedChange
from berth.planning.suggestions.node_changes import Uncordon
from berth.planning.suggestions.search import CandidateFix


class Asked(NamedTuple):
    closed_nodes: Set[str] = frozenset()  # Drained, failed or replaced.
    resized: Set[OwnerKey] = frozenset()
    new_pods: Set[str] = frozenset()  # Those of what is released or scaled, by namespace/name.

    def narrowed(self, fixes: Iterable[CandidateFix]) -> Iterator[CandidateFix]:
        for fix in fixes:
            changes = tuple(filter(None, map(self._narrowed, fix.changes)))
            if len(changes) == len(fix.changes):
                yield fix._replace(changes=changes)

    def _narrowed(self, change: SuggestedChange) -> SuggestedChange | None:
        if isinstance(change, Uncordon):
            others = [each for each in change.candidates if each.name not in self.closed_nodes]
            return Uncordon.of(others) if others else None
        return change


NOTHING = Asked()
