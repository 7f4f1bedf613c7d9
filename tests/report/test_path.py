"""Where the report may be written."""

import json
import os
import subprocess
import sys

import pytest

from testbed.objects import node, pod
from tests.helpers import run_cli

CLUSTER = json.dumps([node("n1"), pod("big", 8)])
REFUSED = {
    "a missing folder": ("absent/report.html", "cannot be written: No such file or directory"),
    "a file as a folder": ("cluster.json/report.html", "cannot be written: Not a directory"),
    "a folder": (".", "is a folder"),
    "standard output": ("-", "give a file"),
    "an input, when the name is forgotten": ("cluster.json", "is named like an input"),
}


@pytest.mark.parametrize(("path", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_path_is_refused_before_the_input_is_read(path, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.json").write_text(CLUSTER)

    result = run_cli("simulate", "--report", path, "-", stdin="{ not even JSON")

    assert result.exit_code == 2 and message in result.stderr
    assert os.listdir() == ["cluster.json"] and (tmp_path / "cluster.json").read_text() == CLUSTER


def test_a_write_that_fails_leaves_the_old_report(tmp_path):
    report = tmp_path / "report.html"
    report.write_text("old")
    limited = 'ulimit -f 4; exec "$0" -B -m berth simulate - --report "$1"'

    done = subprocess.run(
        ["sh", "-c", limited, sys.executable, report], input=CLUSTER, text=True, capture_output=True
    )

    assert done.returncode == 1 and f"{report}: cannot be written: File too large" in done.stderr
    assert list(tmp_path.iterdir()) == [report] and report.read_text() == "old"


def test_the_report_leaves_the_output_and_the_exit_code_as_they_were(tmp_path):
    arguments = "simulate", "-", "--fail-on-pending"

    plain = run_cli(*arguments, stdin=CLUSTER)
    reported = run_cli(*arguments, "--report", tmp_path / "a.html", stdin=CLUSTER)
    run_cli(*arguments, "--report", tmp_path / "b.html", stdin=CLUSTER)

    assert (reported.exit_code, reported.stdout) == (1, plain.stdout)
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_jinja_is_imported_only_for_a_report():
    command = [sys.executable, "-X", "importtime", "-m", "berth", "simulate", "-"]

    imports = subprocess.run(command, input=CLUSTER, text=True, capture_output=True).stderr

    assert "berth.offline.simulation" in imports and "jinja2" not in imports


def test_it_is_written_though_no_one_reads_the_output(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = "simulate", "-", "--report", tmp_path / "report.html"

    done = subprocess.run(
        [sys.executable, "-m", "berth", *arguments],
        input=CLUSTER.encode(),
        stdout=writer,
        stderr=writer,
        check=False,
    )
    os.close(writer)

    assert done.returncode == 0 and "1 pod left pending" in (tmp_path / "report.html").read_text()
