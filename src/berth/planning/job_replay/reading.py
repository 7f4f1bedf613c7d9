"""Tells a trace's format by its content."""

from berth.api.codec.files import display_name
from berth.api.errors import InputError, Problem
from berth.planning.job_replay.job_csv import read_job_csv
from berth.planning.job_replay.sacct import is_sacct, read_sacct
from berth.planning.job_replay.swf import is_swf, read_swf
from berth.planning.job_replay.trace import JobTrace
from berth.planning.replay.tables import read_text


def read_jobs(path: str) -> JobTrace:
    name, text = display_name(path), read_text(path)
    read = read_swf if is_swf(text) else read_sacct if is_sacct(text) else read_job_csv
    trace = read(name, text)
    if not trace.jobs:
        raise no_job_left(name, trace.dropped)
    return trace


def no_job_left(where: str, dropped: dict[str, int]) -> InputError:
    reasons = "".join(f"; {count:,} dropped: {why}" for why, count in list(dropped.items())[:5])
    return InputError(Problem(where, f"no job is left to replay{reasons}"))
