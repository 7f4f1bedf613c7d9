"""The CSV of jobs, which `berth history` writes, and the CSV of their pools."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from berth.api.errors import FieldError
from berth.planning.job_replay.pod_sets import parse_pod_sets
from berth.planning.job_replay.trace import MOST_SECONDS, MOST_UNITS, Demand, JobTrace, TraceJob
from berth.planning.replay.tables import CsvRow, csv_rows, parse_table, read_table

_REQUIRED = "job_id", "gpu_num", "submit_time", "duration"
_OPTIONAL = "user", "vc", "cpu_num", "time_limit", "deadline", "service", "priority", "pod_sets"
_MOST_NODES = 100_000
_MOST_PRIORITY = 2**31 - 1
# A spreadsheet would run a cell that starts so. One that only looks guarded is guarded too.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class Pool(NamedTuple):
    """Like nodes that run the jobs of one `vc`."""

    name: str
    nodes: int
    gpus: int  # In each node, as is the next.
    cpus: int


def as_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def read_job_csv(name: str, text: str) -> JobTrace:
    rows = csv_rows(name, text, _REQUIRED)
    return JobTrace.of(name, parse_table(name, rows, _REQUIRED, _OPTIONAL, _job))


def _job(row: CsvRow) -> TraceJob:
    id_, user, queue = (from_cell(row.text(each)) for each in ("job_id", "user", "vc"))
    if not id_:
        raise FieldError("job_id", "is empty")
    if pod_sets := row.text("pod_sets"):
        parse_pod_sets(pod_sets)
    cpus = _number_or_zero(row, "cpu_num", MOST_UNITS)
    return TraceJob(
        id_,
        user,
        queue,
        row.number("submit_time", MOST_SECONDS),
        row.number("duration", MOST_SECONDS),
        _number_or_zero(row, "time_limit", MOST_SECONDS) or None,
        Demand(row.number("gpu_num", MOST_UNITS), cpus, pod_sets=pod_sets),
        _priority(row.text("priority")),
        _number_or_zero(row, "deadline", MOST_SECONDS) or None,
        bool(_number_or_zero(row, "service", 1)),
    )


def _number_or_zero(row: CsvRow, column: str, most: int) -> int:
    return row.number(column, most) if row.text(column) else 0


def _priority(text: str) -> int:
    size = _number_or_zero(CsvRow({"priority": text.removeprefix("-")}), "priority", 2**31)
    return -size if text.startswith("-") else min(size, _MOST_PRIORITY)


def read_pools(path: str) -> list[Pool]:
    seen: set[str] = set()

    def pool(row: CsvRow) -> Pool:
        if (name := from_cell(row.text("vc"))) in seen:
            raise FieldError("vc", f'"{name}" is given twice', "a pool has nodes of one size")
        seen.add(name)
        nodes, gpus = row.number("nodes", _MOST_NODES), row.number("gpus_per_node", MOST_UNITS)
        has_cpus = row.text("cpus_per_node")
        return Pool(name, nodes, gpus, row.number("cpus_per_node", MOST_UNITS) if has_cpus else 0)

    return read_table(path, ("vc", "nodes", "gpus_per_node"), ("cpus_per_node",), pool)
