"""One thing that a person could change, and a set of them that is known to be enough."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeAlias

from berth.api.core.pod_spec import PodSpec
from berth.offline.inputs.loading import Inputs


@dataclass(frozen=True, kw_only=True)
class SuggestedChange:
    """`amount` is how far it goes, from 1 to `most`. More is taken never to help less."""

    type: ClassVar[str]
    is_conditional: ClassVar[bool] = False  # It rests on something that no trial can see.

    amount: int = 1
    most: int = field(default=1, compare=False)

    def by(self, amount: int) -> "SuggestedChange":
        return replace(self, amount=amount)

    def gist(self) -> Hashable:
        """Two changes with one gist are the same advice to a reader."""
        return self.by(0)

    def edit_spec(self, spec: PodSpec) -> None:
        """Its effect on the pod, or on a job's templates."""

    def edit_cluster(self, inputs: Inputs) -> None:
        """Its effect on all else."""

    def confined_to(self, nodes: frozenset[str]) -> "SuggestedChange":
        """Without what does not bear on the nodes that the pods went to."""
        return self

    def details(self) -> dict[str, Any]:
        """For JSON."""
        return {}


Changes: TypeAlias = tuple[SuggestedChange, ...]


@dataclass(frozen=True)
class Suggestion:
    """Changes that together let the pod or job start."""

    changes: Changes
    preempted: tuple[str, ...] = ()  # The pods or Workloads that would make way.

    def rank(self) -> tuple[bool, int, bool]:
        """The lower, the sooner it is listed."""
        is_conditional = any(each.is_conditional for each in self.changes)
        return bool(self.preempted), len(self.changes), is_conditional

    def __str__(self) -> str:
        *others, last = map(str, self.changes)
        text = f"{', '.join(others)}, and {last}" if others else last
        if not self.preempted:
            return text
        first, *more = self.preempted
        return f"{text} (it would preempt {first}{f' and {len(more):,} more' if more else ''})"


@dataclass(frozen=True)
class Advice:
    """The suggestions that a search found, the best first."""

    suggestions: Sequence[Suggestion] = ()
    is_cut_short: bool = False  # The search ran out of trials, so it may have missed some.
    rivals: int = 0  # Jobs that wait in other queues, and took no part in the trials.


def edited(spec: PodSpec, changes: Iterable[SuggestedChange]) -> PodSpec:
    # Dropping an entry of a list moves those after it.
    for change in sorted(changes, key=lambda each: -getattr(each, "index", 0)):
        change.edit_spec(spec)
    return spec
