"""Reads the Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from berth.api.errors import MAX_PROBLEMS, InputError, Problem
from berth.planning.job_replay.trace import (
    MOST_SECONDS,
    MOST_UNITS,
    NO_RUN_TIME,
    Demand,
    Entry,
    JobTrace,
    TraceJob,
)

_FIELDS = 18
_NUMBER = re.compile(r"-?\d{1,18}(\.\d*)?", re.A)


class _Line(NamedTuple):
    id: str
    user: str
    submit: int
    run: int
    given: int
    asked: int
    limit: int


_NUMBERS = {2: MOST_SECONDS, 4: MOST_SECONDS, 5: MOST_UNITS, 8: MOST_UNITS, 9: MOST_SECONDS}


def is_swf(text: str) -> bool:
    """Whether the first line that is no comment has numbers, with spaces between them.

    Some logs add fields of their own after SWF's.
    """
    lines = (line.partition(";")[0].split() for line in text[: 1 << 20].splitlines())
    fields = next(filter(None, lines), ())
    return len(fields) > 1 and all(map(_NUMBER.fullmatch, fields[:_FIELDS]))


def read_swf(name: str, text: str) -> JobTrace:
    found = list(_lines(name, text))
    if problems := list(islice((e for e in found if isinstance(e, Problem)), MAX_PROBLEMS)):
        raise InputError(*problems)
    lines = [each for each in found if isinstance(each, _Line)]
    declared = _header_number(text, "MaxProcs") or _header_number(text, "MaxNodes")
    size = declared or max((max(each.given, each.asked) for each in lines), default=0)
    has_limits = any(each.limit > 0 for each in lines)
    trace = JobTrace.of(name, (_entry(each, size, has_limits) for each in lines))
    trace.machine[""] = Demand(cpus=size)
    if not declared:
        trace.notes.append(f"{name} has no MaxProcs, so the machine is as large as its largest job")
    return trace


def _header_number(text: str, key: str) -> int:
    found = re.search(rf"^\s*;\s*{key}\s*:\s*(\d{{1,8}})\b", text, re.M | re.I | re.A)
    return int(found[1]) if found else 0


def _lines(name: str, text: str) -> Iterator[_Line | Problem]:
    for number, line in enumerate(text.splitlines(), 1):
        if not (fields := line.partition(";")[0].split()):
            continue
        if len(fields) < _FIELDS:
            message = f"has {len(fields)} fields, but a job in SWF has {_FIELDS}"
            yield Problem(f"{name}: line {number}", message, 'a comment starts with ";"')
            continue
        values = []
        for at, most in _NUMBERS.items():
            if not _NUMBER.fullmatch(written := fields[at - 1]) or float(written) > most:
                message = f'"{written}" is not a number up to {most:,}'
                yield Problem(f"{name}: line {number}, field {at}", message)
                break
            values.append(round(float(written)))
        else:
            yield _Line(fields[0], "" if fields[11] == "-1" else fields[11], *values)


def _entry(line: _Line, size: int, has_limits: bool) -> Entry:
    """A log in which no job has a limit is from a machine that asked for none."""
    processors = line.asked if line.asked > 0 else line.given
    if line.run <= 0:
        return NO_RUN_TIME
    if has_limits and line.limit <= 0:
        return "its time limit is not positive"
    if max(line.given, line.asked) > size:
        return "it is larger than the machine"
    if processors <= 0:
        return "its size is unknown"
    if line.submit < 0:
        return "its submit time is unknown"
    limit = line.limit if has_limits else None
    return TraceJob(line.id, line.user, "", line.submit, line.run, limit, Demand(cpus=processors))
