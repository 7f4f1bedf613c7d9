"""Installs etcd and the Kubernetes binaries from conda-forge into a cache folder, once."""

import asyncio
import fcntl
import os
from functools import cache
from pathlib import Path

VERSION = "1.34.3"
PACKAGES = (f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd")


@cache
def binary(name: str) -> str:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
    prefix = root / f"control-plane-{VERSION}"
    root.mkdir(parents=True, exist_ok=True)
    with open(root / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            asyncio.run(_install(prefix))
            (prefix / "complete").touch()
    return str(prefix / "bin" / name)


async def _install(prefix: Path) -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)
