"""Prints the tables of docs/performance.md."""

import compileall
import time
from pathlib import Path

import click

import berth
from benchmarks import (
    admission,
    backlog,
    clients,
    consolidation,
    endurance,
    gangs,
    herd,
    kueue,
    large,
    loading,
    offline,
    packing,
    races,
    report,
    shoots,
    traces,
    what_ifs,
)
from benchmarks.workloads import RACES, Setting

_STARTED = time.monotonic()
_AGAINST_A_TARGET = "what", "measured", "target"
# Each has its table's titles, and a function from the scale to its rows.
REPORTS = {
    "loading": (_AGAINST_A_TARGET, lambda _: loading.report_loading()),
    "large": (large.TITLES, large.report_growth),
    "endurance": (_AGAINST_A_TARGET, endurance.report_endurance),
    "admission-offline": (_AGAINST_A_TARGET, admission.report_offline),
    "admission-live": (_AGAINST_A_TARGET, admission.report_live),
    "backlog": (_AGAINST_A_TARGET, backlog.report_backlog),
    "gangs": (gangs.CONTEST_TITLES, lambda _: gangs.report_contest()),
    "gang-costs": (_AGAINST_A_TARGET, gangs.report_costs),
    "herd": (herd.HERD_TITLES, lambda _: herd.report_herd()),
    "annotator": (herd.TRAFFIC_TITLES, lambda _: herd.report_traffic()),
    "load-cost": (herd.COST_TITLES, herd.report_cost),
    "emptying": (consolidation.EMPTYING_TITLES, consolidation.report_emptying),
    "making-room": (consolidation.ROOM_TITLES, consolidation.report_room),
    "plan-size": (_AGAINST_A_TARGET, consolidation.report_size),
    "hand-over": (_AGAINST_A_TARGET, races.report_hand_over),
    "report": (report.TITLES, report.report_page),
    "shoots": (_AGAINST_A_TARGET, shoots.report_shoots),
    "what-ifs": (what_ifs.TITLES, what_ifs.report_costs),
}
_KUEUE_PARTS = {f"kueue-{name}": name for name in kueue.RACES}
PARTS = ("offline", *REPORTS, *_KUEUE_PARTS, "packing", "traces", "client", "live")


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _note_time() -> None:
    print(f"\n{(time.monotonic() - _STARTED) / 60:.1f} minutes have passed.\n")


def _header(*titles: str) -> None:
    _note_time()
    _row(*titles)
    _row(*("---" for _ in titles))


@click.command()
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option("--only", "names", type=click.Choice(list(RACES)), multiple=True, default=list(RACES))
@click.option("--openb", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--traces", "folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--scale", default=1.0, help="Multiplies the generated nodes and pods.")
@click.option("--runs", default=3, help="How often each side runs a live race of pods.")
@click.option("--limit", default=240.0, help="The seconds that each side gets against Kueue.")
@click.option(
    "--against",
    "other",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="Another checkout's `berth`, which the offline part then races in turns.",
)
@click.option("--kubernetes-version", "version", help="For this berth alone, in that race.")
def main(
    parts: tuple[str, ...],
    names: tuple[str, ...],
    openb: Path | None,
    folder: Path | None,
    scale: float,
    runs: int,
    limit: float,
    other: Path | None,
    version: str | None,
) -> None:
    compileall.compile_dir(Path(berth.__file__).parent, quiet=1)  # As an installed copy would be.
    if openb is None and "openb" in names:
        print("Not run: openb. Give the folder that holds the trace as OPENB.")
        names = tuple(name for name in names if name != "openb")
    if "offline" in parts and other is not None:
        print(f"\nPairs are this berth / {other}.")
        _header(*offline.RACE_TITLES)
        for name in names:
            _row(
                name, *offline.race(RACES[name].build(Setting(False, openb, scale)), other, version)
            )
    elif "offline" in parts:
        _header("workload", "offline pods/s", "target")
        for name in names:
            rate = offline.pods_a_second(RACES[name].build(Setting(False, openb, scale)))
            _row(name, f"{rate:,.0f}", races.against(rate, RACES[name].offline_target, "{:,}"))
    for part in filter(REPORTS.__contains__, parts):
        titles, rows = REPORTS[part]
        _header(*titles)
        for cells in rows(scale):
            _row(*cells)
    if against_kueue := [_KUEUE_PARTS[part] for part in parts if part in _KUEUE_PARTS]:
        _header(*kueue.TITLES)
        for name in against_kueue:
            for cells in kueue.report_race(name, scale, limit):
                _row(*cells)
    for part, tables, path, variable in (
        ("packing", packing.tables, openb, "OPENB"),
        ("traces", traces.tables, folder, "TRACES"),
    ):
        if part in parts and path is None:
            print(f"Not run: {part}. Give the folder that holds its traces as {variable}.")
        elif part in parts:
            for titles, rows in tables(path):
                _header(*titles)
                for cells in rows:
                    _row(*cells)
    if "client" in parts:
        ours, theirs = (seconds * 1e6 for seconds in clients.cpu_a_request())
        print(f"\nCPU a POST: {ours:.0f} µs in berth's client, {theirs:.0f} µs in aiohttp.")
    if "live" in parts:
        print("\nPairs are berth / kube-scheduler.")
        _header(*races.TITLES)
        for name in names:
            _row(*races.report_race(name, Setting(True, openb, scale), runs))
    _note_time()


if __name__ == "__main__":
    main()
