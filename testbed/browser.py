"""Headless Chromium, for tests, benchmarks and screenshots of the HTML report."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_NAMES = "chromium", "chromium-browser", "google-chrome"
_MISSING = (
    "Chromium was not found. Install it (on Debian: apt-get install chromium),"
    " or set CHROMIUM to the path of Chromium or Chrome."
)
# Without these, Chromium itself calls its makers' servers.
_QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def _find() -> str | None:
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else _NAMES
    return next(filter(None, map(shutil.which, names)), None)


def _install() -> None:
    """Only where it takes no password, as on a CI machine."""
    if not os.environ.get("CHROMIUM") and shutil.which("apt-get") and os.geteuid() == 0:
        print("Installing Debian's chromium, for the tests of the HTML report.", flush=True)
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for words in ["update"], ["install", "--yes", "--no-install-recommends", "chromium"]:
            subprocess.run(["apt-get", "-qq", *words], env=environment, stdout=subprocess.DEVNULL)


@contextmanager
def chromium() -> Iterator[Browser]:
    if (path := _find()) is None:
        raise RuntimeError(_MISSING)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET) as browser,
    ):
        yield browser


if __name__ == "__main__":
    if _find() is None:
        _install()
    if _find() is None:
        sys.exit(_MISSING)
