"""Writes the report of a replay."""

from collections.abc import Sequence

from berth.cli.report import curves
from berth.cli.report.rendering import write_page
from berth.offline.replay.run import Replay
from berth.offline.replay.trace import Trace
from berth.offline.report.replayed import scenes_of
from berth.pods.plugins.gpus.shares import WHOLE


def write_report(path: str, trace: Trace, result: Replay, paths: Sequence[str]) -> None:
    shares = [each.gpu_allocated for each in result.policies.values()]
    lines, charts = [each.curve for each in result.policies.values()], []
    if len(lines[0]) > 1:
        charts = [curves.allocated(lines), curves.lost(lines, trace.capacity / WHOLE)]
    write_page(
        path,
        "replay.html",
        paths,
        notes=[
            f"pods name the GPU model {each}, which no node has" for each in trace.unknown_models()
        ],
        scenes=list(scenes_of(trace, result)),
        shown=shares.index(max(shares)),
        result=result,
        charts=charts,
    )
