"""The trace that `berth history` adds to, a row at a time."""

import csv
import fcntl
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from berth.api.errors import FieldError, InputError, Problem
from berth.planning.job_replay.job_csv import as_cell, csv_lines, from_cell
from berth.planning.job_replay.pod_sets import parse_pod_sets


class HistoryRow(NamedTuple):
    """One job that has ended. Times are seconds since 1970."""

    job_id: str
    user: str
    vc: str
    gpu_num: int
    cpu_num: int
    state: str
    submit_time: int
    duration: int
    start_time: int
    time_limit: int | None
    deadline: int | None
    service: int  # 1 if it was to run until deleted.
    priority: int
    uid: str
    pod_sets: str  # Last, since a row that was cut short shows in it.


_HEADER = csv_lines([HistoryRow._fields])
_UID = HistoryRow._fields.index("uid")


class HistoryFile:
    """Holds each job once, however often it is added and whichever process added it."""

    def __init__(self, path: str, file: io.FileIO) -> None:
        self._path, self._file, self.added = path, file, 0
        file.seek(0)
        content = file.readall()
        if _HEADER.startswith(content):
            self._write(_HEADER[len(content) :])
            content = _HEADER
        *lines, last = content.decode("utf-8-sig", "surrogateescape").split("\n")
        if _cells(lines[0] if lines else last) != list(HistoryRow._fields):
            hint = "give another name, or a file that it wrote"
            raise InputError(Problem(path, "is not a trace of berth history's", hint))
        if last and (not lines or _is_whole(last)):
            lines.append(last)
            self._write(b"\n")
        elif last:
            file.truncate(content.rfind(b"\n") + 1)
        self._uids = {from_cell(row[_UID]) for row in map(_cells, lines[1:]) if len(row) > _UID}

    def __len__(self) -> int:
        return len(self._uids)

    def __contains__(self, uid: str) -> bool:
        return uid in self._uids

    def add(self, row: HistoryRow) -> None:
        if row.uid not in self._uids:
            self._write(csv_lines([[as_cell(e) if isinstance(e, str) else e for e in row]]))
            self._uids.add(row.uid)
            self.added += 1

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise OSError(f"{self._path}: cannot be written: {error.strerror}") from None


@contextmanager
def open_history(path: str) -> Iterator[HistoryFile]:
    try:
        file = io.FileIO(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "r+")
    except OSError as error:
        raise InputError(Problem(path, f"cannot be written: {error.strerror}")) from None
    with file:
        if not os.path.isfile(path):
            raise InputError(Problem(path, "is not a plain file", "give one such as jobs.csv"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(Problem(path, "another berth history is writing to it")) from None
        yield HistoryFile(path, file)
        os.fsync(file.fileno())


def _cells(line: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], strict=True), [])
    return []


def _is_whole(line: str) -> bool:
    """An editor may save the last row with no line end. A crash may leave half of one."""
    if len(cells := _cells(line)) == len(HistoryRow._fields):
        with suppress(FieldError):
            return bool(parse_pod_sets(cells[-1]))
    return False
