"""Installs the real programs from conda-forge into a cache folder, once."""

import asyncio
import fcntl
import os
from functools import cache
from pathlib import Path

VERSION = "1.34.3"
# Each is a folder's name, and the packages in it.
CONTROL_PLANE = (
    f"control-plane-{VERSION}",
    (f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd"),
)
PROMETHEUS = "prometheus", ("prometheus",)
TALOS = "talosctl-1.12.6", ("talosctl=1.12.6",)
OTHERS = {"prometheus": PROMETHEUS, "talosctl": TALOS}


@cache
def binary(name: str) -> str:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
    folder, packages = OTHERS.get(name, CONTROL_PLANE)
    prefix = root / folder
    root.mkdir(parents=True, exist_ok=True)
    with open(root / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            asyncio.run(_install(prefix, packages))
            (prefix / "complete").touch()
    return str(prefix / "bin" / name)


async def _install(prefix: Path, packages: tuple[str, ...]) -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)
