"""Reads the output of Slurm's `sacct`: parsable, in fixed columns, or saved as CSV."""

import re
from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import accumulate, chain

from berth.api.errors import FieldError, InputError, Problem
from berth.planning.job_replay.trace import (
    MOST_SECONDS,
    MOST_UNITS,
    NO_RUN_TIME,
    Demand,
    Entry,
    JobTrace,
    TraceJob,
)
from berth.planning.replay.tables import (
    HEADER_WITHIN,
    CsvRow,
    Rows,
    column_names,
    csv_rows,
    parse_table,
)

_COMMAND = (
    "sacct -a -X -P -S START -o JobID,User,Partition,Submit,Start,End,Timelimit,State,AllocTRES"
)
# The columns that can give each fact, the best first.
_ID = "jobid", "jobidraw"
_SUBMIT = "submit", "eligible"
_TRES = "alloctres", "reqtres"
_GRES = "allocgres", "reqgres"
_CPUS = "ncpus", "alloccpus", "reqcpus"
_NODES = "nnodes", "allocnodes", "reqnodes"
_ELAPSED = "elapsedraw", "elapsed"

_NO_VALUE = ("", "unknown", "none", "n/a", "unlimited", "partition_limit", "partition+", "invalid")
_HEADER = re.compile(r"(^|[\s|,;\"])jobid(raw)?([\s|,;\"]|$)", re.I)
_RULE = re.compile(r"\s*-{2,}( +-+)*\s*")
_DURATION = re.compile(r"(?:(?:(\d{1,5})-)?(\d{1,6}):)?(\d{1,2}):(\d\d)(\.\d+)?", re.A)
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)", re.A)
_GPUS_IN_GRES = re.compile(r"\bgpu(?::[^:,(]+)?[:=](\d{1,8})\b", re.A)


def is_sacct(text: str) -> bool:
    return _header_at(text) is not None


def read_sacct(name: str, text: str) -> JobTrace:
    rows = _rows(name, text)
    first = next(rows)
    _check_columns(f"{name}: line {first[0]}", set(column_names(first[1])))
    reader = _Reader()
    trace = JobTrace.of(name, parse_table(name, chain([first], rows), (), (), reader.entry))
    trace.machine = {pool: _most_in_use(runs) for pool, runs in reader.runs.items()}
    trace.notes.append(f"each partition is as large as the most that {name} shows in use at once")
    return trace


def _header_at(text: str) -> int | None:
    early = text[: 1 << 16].splitlines()[:HEADER_WITHIN]
    found = (at for at, line in enumerate(early) if _HEADER.search(line) and "sacct" not in line)
    return next(found, None)  # The command may have been saved with its output.


def _rows(name: str, text: str) -> Rows:
    start = _header_at(text) or 0
    lines = [each for each in enumerate(text.splitlines(), 1) if each[1].strip()]
    lines = [each for each in lines if each[0] > start]
    if "|" in lines[0][1]:  # sacct quotes nothing.
        rows = ((at, [cell.strip().strip('"') for cell in line.split("|")]) for at, line in lines)
        return (row for row in rows if any(row[1]))
    if len(lines) > 1 and _RULE.fullmatch(rule := lines[1][1]):
        spans = [slice(*each.span()) for each in re.finditer("-+", rule)]
        return ((at, [line[e].strip() for e in spans]) for at, line in lines if line != rule)
    return csv_rows(name, text, (*_ID, *_SUBMIT))


def _check_columns(where: str, header: set[str]) -> None:
    has_run_time = header.intersection(_ELAPSED) or {"start", "end"} <= header
    lacking = {
        "JobID": not header.intersection(_ID),
        "Submit": not header.intersection(_SUBMIT),
        "Elapsed, or Start and End": not has_run_time,
        "AllocTRES or NCPUS": not header.intersection(_TRES + _CPUS),
    }
    if missing := [title for title, is_lacking in lacking.items() if is_lacking]:
        message = f"sacct's output lacks {'; '.join(missing)}"
        raise InputError(Problem(where, message, f"save it with {_COMMAND}"))


class _Reader:
    def __init__(self) -> None:
        self.runs = defaultdict[str, list[tuple[int, int, Demand]]](list)  # By partition.
        self._seen: set[tuple[str, int]] = set()

    def entry(self, row: CsvRow) -> Entry:
        id_ = row.text(column := _given(row, _ID))
        if not id_:
            raise FieldError(column, "is empty")
        if "." in id_:  # A step of a job.
            return None
        _check_whole(row, column)
        state = row.text("state").upper()
        start, end = _time(row, "start"), _time(row, "end")
        if state.startswith("PENDING") or (start is None and "start" in row.cells):
            return "it never started"
        if state.startswith(("RUNNING", "SUSPENDED")) or (end is None and "end" in row.cells):
            return "it had not ended"
        if (submit := _time(row, _given(row, _SUBMIT))) is None:
            return "its submit time is unknown"
        if (id_, submit) in self._seen:
            return "it is listed twice"
        self._seen.add((id_, submit))
        duration = _seconds(row, _given(row, _ELAPSED))
        if duration is None and start is not None and end is not None:
            duration = end - start
        if duration is None or duration <= 0:
            return NO_RUN_TIME
        if not ((demand := _demand(row)).cpus or demand.gpus):
            return "its size is unknown"
        began = start if start is not None else end - duration if end is not None else submit
        self.runs[pool := row.text("partition")].append((began, began + duration, demand))
        limit = _seconds(row, _given(row, ("timelimitraw", "timelimit"))) or None
        user = row.text(_given(row, ("user", "uid", "account")))
        return TraceJob(id_, user, pool, submit, duration, limit, demand)


def _given(row: CsvRow, columns: tuple[str, ...]) -> str:
    """The first that has a value, or else the first that is there."""
    there = [each for each in columns if each in row.cells] or columns
    return next((each for each in there if _has_value(row, each)), there[0])


def _has_value(row: CsvRow, column: str) -> bool:
    return row.text(column).lower() not in _NO_VALUE


def _check_whole(row: CsvRow, column: str) -> None:
    if (text := row.text(column)).endswith("+"):
        raise FieldError(column, f'"{text}" was cut short by sacct', "save it again with -P")


def _time(row: CsvRow, column: str) -> int | None:
    """sacct names no time zone, so its times are read as UTC."""
    if not _has_value(row, column):
        return None
    if (text := row.text(column)).isdecimal():
        return row.number(column, MOST_SECONDS)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        message = f'"{text}" is not a time such as 2026-01-05T09:00:00'
        raise FieldError(column, message, "run sacct with SLURM_TIME_FORMAT=standard") from None
    return max(0, int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))


def _seconds(row: CsvRow, column: str) -> int | None:
    if not _has_value(row, column):
        return None
    if column.endswith("raw"):
        return row.number(column, MOST_SECONDS) * (60 if column == "timelimitraw" else 1)
    _check_whole(row, column)
    if (found := _DURATION.fullmatch(row.text(column))) is None:
        raise FieldError(column, f'"{row.text(column)}" is not a time span such as 1-02:30:00')
    days, hours, minutes, seconds = (int(each or 0) for each in found.groups()[:4])
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _demand(row: CsvRow) -> Demand:
    _check_whole(row, column := _given(row, _TRES))
    items = (each.partition("=") for each in row.text(column).split(",") if each)
    tres = {key.strip(): value for key, _, value in items}

    def count(key: str, columns: tuple[str, ...]) -> int:
        if key in tres:
            return _amount(tres[key], column)
        other = _given(row, columns)
        return _amount(row.text(other), other) if _has_value(row, other) else 0

    # Each model is counted apart, and again in the total where that is tracked.
    models = (text for key, text in tres.items() if key.startswith("gres/gpu:"))
    gpus = _amount(tres.get("gres/gpu", "0"), column) or sum(_amount(e, column) for e in models)
    nodes = count("node", _NODES)
    if not gpus and _has_value(row, gres := _given(row, _GRES)):
        _check_whole(row, gres)
        gpus = sum(map(int, _GPUS_IN_GRES.findall(row.text(gres))))
        gpus *= max(1, nodes) if gres == "reqgres" else 1  # A request is for each node.
    memory = tres.get("mem", "0")
    size = _amount(memory + "M" * memory[-1:].isdigit(), column, 2**56)
    return Demand(gpus, count("cpu", _CPUS), size, nodes)


def _amount(text: str, column: str, most: int = MOST_UNITS) -> int:
    """sacct shortens 1024 to 1K."""
    if found := _AMOUNT.fullmatch(text):
        amount: int = round(float(found[1]) * 1024 ** " KMGTP".index(found[2] or " "))
        if amount <= most:
            return amount
    raise FieldError(column, f'"{text}" is not an amount')


def _most_in_use(runs: list[tuple[int, int, Demand]]) -> Demand:
    def peak(amounts: list[int]) -> int:
        changes = Counter[int]()
        for (start, end, _), amount in zip(runs, amounts, strict=True):
            changes[start] += amount
            changes[end] -= amount
        return max(accumulate(changes[at] for at in sorted(changes)))

    return Demand(peak([each.gpus for *_, each in runs]), peak([each.cpus for *_, each in runs]))
