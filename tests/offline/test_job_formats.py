import gzip

import pytest

from berth.api.errors import InputError
from berth.planning.job_replay.job_csv import as_cell, from_cell
from berth.planning.job_replay.reading import read_jobs
from berth.planning.job_replay.trace import Demand, TraceJob
from tests.offline.job_traces import Job, as_swf

NINE = 1767603600  # 2026-01-05T09:00:00Z.
TRES = "billing=8,cpu=8,gres/gpu:a100=2,gres/gpu=2,gres/gpumem=4G,mem=1.5G,node=2"
SACCT = f"""\
JobID|User|Partition|Submit|Start|End|Timelimit|State|AllocTRES
7|ann|gpu|2026-01-05T09:00:00|2026-01-05T09:01:00|2026-01-06T10:01:00|2-00:00:00|COMPLETED|{TRES}
7.batch|||2026-01-05T09:01:00|2026-01-05T09:01:00|2026-01-06T10:01:00||COMPLETED|cpu=8,node=1
8_1|bo|gpu|2026-01-05T09:00:05|2026-01-05T09:02:00|2026-01-05T09:12:20|10:00|TIMEOUT|cpu=1K,node=1
8_[2-9]|bo|gpu|2026-01-05T09:00:05|Unknown|Unknown|10:00|PENDING|
9|bo|cpu|2026-01-05T09:00:06|None|2026-01-05T09:03:00|UNLIMITED|CANCELLED by 5|
10|bo|cpu|2026-01-05T09:00:07|2026-01-05T09:00:07|Unknown|Partition_Limit|RUNNING|cpu=1,node=1
"""
SACCT_JOBS = [
    TraceJob("7", "ann", "gpu", NINE, 90_000, 172_800, Demand(2, 8, 3 << 29, 2)),
    TraceJob("8_1", "bo", "gpu", NINE + 5, 600, 600, Demand(0, 1024, 0, 1)),
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "trace").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_jobs(str(path))

    return read


def fixed_width(text, width=80):
    header, *rows = (line.split("|") for line in text.splitlines())
    rows = [header, ["-" * width] * len(header), *rows]
    cut = lambda cell: cell if len(cell) <= width else cell[: width - 1] + "+"  # noqa: E731
    return "".join(" ".join(cut(cell).rjust(width) for cell in row) + " \n" for row in rows)


SAVED_AS = {
    "-P": str,
    "-p": lambda text: text.replace("\n", "|\n"),
    "fixed width": fixed_width,
    "below its command": lambda text: f"$ sacct -P --format JobID,User,Submit\n\n{text}",
    "by a spreadsheet": lambda text: "\ufeff" + text.replace("|", ";").replace("\n", "\r\n"),
    "times in seconds": lambda text: text.replace("2026-01-05T09:00:00", str(NINE)),
    "gzipped": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_sacct(read, save):
    trace = read(save(SACCT))

    assert trace.jobs == SACCT_JOBS
    assert trace.dropped == {"it never started": 2, "it had not ended": 1}
    assert trace.machine == {"gpu": Demand(2, 1032)}


def test_sacct_of_two_periods_that_overlap_counts_a_job_once(read):
    trace = read(SACCT + SACCT)

    assert (trace.jobs, trace.dropped["it is listed twice"]) == (SACCT_JOBS, 2)


def test_sacct_with_raw_and_older_columns(read):
    header = "JobIDRaw|Account|Submit|ElapsedRaw|TimelimitRaw|NCPUS|NNodes|ReqGRES"

    trace = read(f"{header}\n7|lab|{NINE}|50|2|16|2|gpu:v100:4\n")

    assert trace.jobs == [TraceJob("7", "lab", "", NINE, 50, 120, Demand(8, 16, 0, 2))]


def test_swf_follows_the_protocol(read):
    jobs = [Job("1", 5, 70, 4, 60), Job("2", 6, 0, 4), Job("3", 7, 9, 4, -1), Job("4", 8, 9, 33)]
    unasked = "5 9 0 10.0 3 -1 -1 -1 20 -1 1 -1 1 -1 -1 -1 -1 -1 ; a remark\r\n"

    trace = read(as_swf(jobs) + unasked)

    assert trace.jobs == [
        TraceJob("1", "1", "", 5, 60, 60, Demand(cpus=4)),
        TraceJob("5", "", "", 9, 10, 20, Demand(cpus=3)),
    ]
    assert list(trace.dropped) == [
        "its run time is not positive",
        "its time limit is not positive",
        "it is larger than the machine",
    ]


def test_swf_with_no_header_and_no_limits(read):
    trace = read(as_swf([Job("1", 0, 9, 4, -1), Job("2", 0, 9, 6, -1)]).partition("\n")[2])

    assert [job.limit for job in trace.jobs] == [None, None]
    assert trace.machine == {"": Demand(cpus=6)}


def test_swf_may_have_fields_of_its_own_after_the_standard_ones(read):
    plain = as_swf([Job("1", 0, 9, 4, 60)])

    assert read(f"{plain.rstrip()} {{12,12}} q_1d 1:ppn=4\n").jobs == read(plain).jobs


CSV = "job_id,gpu_num,submit_time,duration,pod_sets\n"
BAD = {
    "a cut cell": (fixed_width(SACCT, 19), 'line 3, column 9 (alloctres)\n  "billing=8,cpu=8,gr+'),
    "sacct's default": ("JobID|Partition|AllocCPUS|State\n1|a|1|X\n", "lacks Submit; Elapsed"),
    "a local date": (SACCT.replace("2026-01-05T09:00:00", "05/01/26 09:00"), "column 4 (submit)"),
    "a short line": (as_swf([Job("1", 0, 9, 4)]) + "2 0 0 9\n", "line 3\n  has 4 fields"),
    "a word": (as_swf([Job("1", 0, 9, 4), Job("2", 0, "x", 4)]), "line 3, field 4"),
    "nothing left": (as_swf([Job("1", 0, 0, 4)]), "1 dropped: its run time is not positive"),
    "a negative time": (CSV + "1,1,0,-5,\n", "line 2, column 4 (duration)"),
    "bad pod sets": (CSV + '1,1,0,5,"[{""count"":-1}]"\n', "(pod_sets)\n  [0].count"),
    "no header": ("1,1,0,5\n", "the header lacks job_id"),
    "empty": ("", "is empty"),
}


@pytest.mark.parametrize(("content", "message"), BAD.values(), ids=BAD)
def test_a_bad_trace_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError) as refusal:
        read(content)

    assert message in str(refusal.value)


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@x", "'=x", "'x", "x", ""])
def test_text_stays_text_in_a_cell(text):
    assert from_cell(as_cell(text)) == text
    assert not as_cell(text).startswith(("=", "+", "-", "@"))
