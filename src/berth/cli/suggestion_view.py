"""Prints the changes that would let a pod or a job start."""

from collections.abc import Sequence
from typing import Any

from berth.cli.page import Page
from berth.offline.planning.suggestions.change import Suggestion


def show(page: Page, suggestions: Sequence[Suggestion]) -> None:
    if suggestions:
        page.line()
        choice = "this change" if len(suggestions) == 1 else "any one of these"
        page.line(f"In a trial, it started after {choice}:", "bold")
    for each in suggestions:
        page.line(f"  - {each}")


def as_data(suggestions: Sequence[Suggestion]) -> list[dict[str, Any]]:
    return [
        {
            "message": str(each),
            "changes": [{"type": change.type, **change.details()} for change in each.changes],
            "preempted": each.preempted,
        }
        for each in suggestions
    ]
