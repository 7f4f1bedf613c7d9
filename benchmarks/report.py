"""The HTML report of a big cluster: its size, and the time to write it and to draw it."""

import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.offline import write_input
from benchmarks.workloads import NODES, Setting, Workload
from berth.cli.reading import Source
from berth.offline.simulation import simulate
from berth.report.html.simulation_page import write_report
from berth.sdk.simulating import simulation_result
from testbed import objects as make
from testbed.browser import chromium

TITLES = "nodes", "pods left pending", "size", "CPU to write", "to open", "to switch the map"
_RUNS = 3
_PAINTED = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def _crowded(setting: Setting) -> Workload:
    """Twenty pools, a quarter of them with GPUs, under twice the work that they can hold."""
    draw, nodes, pods = random.Random(1), [], []
    for number in range(setting.scaled(NODES)):
        labels = {"karpenter.sh/nodepool": f"pool-{number % 20}"}
        gpus = {make.GPU: 8} if number % 20 < 5 else {}
        name = f"ip-10-0-{number // 250}-{number % 250}.eu-west-1.compute.internal"
        nodes.append(make.node(name, 64, "256Gi", labels=labels, allocatable=gpus))
    for number in range(setting.scaled(500)):
        pool = draw.randrange(20)
        gpus = draw.choice((1, 2, 4, 8)) if pool < 5 else 0
        size = draw.randint(2, 24), f"{draw.randint(4, 96)}Gi", gpus
        template = make.pod("", *size, nodeSelector={"karpenter.sh/nodepool": f"pool-{pool}"})
        pods.append(make.app("Deployment", f"app-{number}", template, replicas=100))
    return Workload(nodes, pods)


def report_page(scale: float) -> Iterator[tuple[str, ...]]:
    workload = _crowded(Setting(live=False, scale=scale))
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        source, report = Path(folder) / "input.json", Path(folder) / "report.html"
        write_input(workload, source)
        inputs = Source([str(source)], "", "", [], now=0).read().inputs
        result = simulate(inputs, now=0)
        started = time.process_time()
        write_report(str(report), result, simulation_result(result), inputs, 0, 0, [source.name])
        writing = time.process_time() - started

        opening, switching = [], []
        for _ in range(_RUNS):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(report.as_uri())
            page.evaluate(_PAINTED)
            opened = time.perf_counter()
            page.evaluate("document.querySelector('[value=memory]').click()")
            page.evaluate(_PAINTED)
            opening.append(opened - started)
            switching.append(time.perf_counter() - opened)
            page.close()
        yield (
            f"{len(workload.nodes):,}",
            f"{sum(each.node is None for each in result.outcomes):,}",
            f"{report.stat().st_size / 1e6:.2f} MB",
            *(f"{each:.2f} s" for each in (writing, *map(statistics.median, (opening, switching)))),
        )
