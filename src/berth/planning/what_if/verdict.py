"""What a change makes worse, and whether it does so in every order of events."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

Level: TypeAlias = Literal["fails", "at risk", "note"]
Outcome: TypeAlias = Literal["safe", "at risk", "fails"]
FindingKind: TypeAlias = Literal[
    "apply-refused",
    "rollout-stuck",
    "pods-pending",
    "pods-displaced",
    "pods-refused",
    "budget-blocks",
    "pod-returns",
    "pod-lost",
    "job-fails",
    "data-lost",
    "not-modelled",
    "rollout-held",
    "work-restarts",
]

_LEVELS: tuple[Level, ...] = "fails", "at risk", "note"


class Finding(NamedTuple):
    """Its subject is "Kind namespace/name"."""

    level: Level
    kind: FindingKind
    subject: str
    message: str
    pods: tuple[str, ...] = ()


class Verdict(NamedTuple):
    """The worst findings come first."""

    outcome: Outcome
    findings: list[Finding]
    orders: int


def fails(findings: Iterable[Finding]) -> bool:
    return any(each.level == "fails" for each in findings)


def verdict_of(plays: Sequence[Sequence[Finding]]) -> Verdict:
    """From the findings of each order. A failure that some order avoids is a risk."""
    first: dict[tuple[FindingKind, str], Finding] = {}
    counts = Counter[tuple[FindingKind, str]]()
    for findings in plays:
        own = {(each.kind, each.subject): each for each in reversed(findings)}
        counts.update(key for key, each in own.items() if each.level == "fails")
        for key, each in reversed(own.items()):
            if _LEVELS.index(each.level) < _LEVELS.index(first.setdefault(key, each).level):
                first[key] = each
    merged = [
        each._replace(level="at risk") if 0 < counts[key] < len(plays) else each
        for key, each in first.items()
    ]
    merged.sort(key=lambda each: _LEVELS.index(each.level))
    outcome: Outcome = "at risk" if any(each.level != "note" for each in merged) else "safe"
    return Verdict("fails" if all(map(fails, plays)) else outcome, merged, len(plays))
