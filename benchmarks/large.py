"""How `simulate` and `explain` grow, up to 50,000 nodes and 1,000,000 pods in one process."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.offline import BERTH, Run, run_apart, write_input
from benchmarks.workloads import Setting, scaling_up

TITLES = "what", "a tenth", "50,000 nodes and 1,000,000 pods", "growth", "target"
_MOST_GROWTH = 12


def _write(scale: float, path: Path) -> None:
    """Of every hundred pods, one is pending."""
    write_input(scaling_up(Setting(False, scale=scale), 6000, 99_000, 1000), path)


def _runs(scale: float) -> dict[str, Run]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input.json"
        with ProcessPoolExecutor(1) as pool:  # Its objects are freed with it.
            pool.submit(_write, scale, path).result()
        return {
            "simulate": run_apart(*BERTH, "simulate", str(path), "-o", "json"),
            "explain": run_apart(*BERTH, "explain", "pod/pod-0", "-f", str(path)),
        }


def report_growth(scale: float = 1.0) -> Iterator[tuple[str, ...]]:
    def row(what: str, small: float, large: float, form: str) -> tuple[str, ...]:
        target = f"{_MOST_GROWTH}x" + (" **missed**" if large > _MOST_GROWTH * small else "")
        return what, form.format(small), form.format(large), f"{large / small:.1f}x", target

    tenths = _runs(scale)
    for name, whole in _runs(10 * scale).items():
        tenth = tenths[name]
        yield row(f"`{name}`, CPU", tenth.cpu_seconds, whole.cpu_seconds, "{:.1f} s")
        yield row(
            f"`{name}`, memory", tenth.peak_bytes / 2**20, whole.peak_bytes / 2**20, "{:,.0f} MiB"
        )
