"""Small pieces of wording. Names from the input never reach a reader as control codes."""

import re
import unicodedata
from collections.abc import Sequence

from berth.api.errors import Problem


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def one_line(problem: Problem) -> str:
    return f"{problem.where}: {problem.message}" + (f" ({problem.hint})" if problem.hint else "")


ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"

_INVISIBLE = re.compile(f"\t|{ODD_SPACE}")
_NAMES = {"\t": "tab", "\xa0": "non-breaking space", "\ufeff": "byte order mark"}


def invisible_in(text: str) -> str:
    """The first character that looks like a space or nothing, as "a tab (U+0009)", or empty."""
    if not (found := _INVISIBLE.search(text)):
        return ""
    name = _NAMES.get(found[0]) or unicodedata.name(found[0]).lower()
    return f"{'an' if name[0] in 'ei' else 'a'} {name} (U+{ord(found[0]):04X})"


def invisible_hint(line: int, text: str) -> str:
    found = invisible_in(text)
    return found and f"line {line} has {found}; type a plain space instead"
