"""Photographs the report of `berth demo`, for the README."""

import subprocess
import sys
import tempfile
from pathlib import Path

from testbed.browser import chromium


def main(target: str) -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        report = Path(folder) / "demo.html"
        command = [sys.executable, "-m", "berth", "demo", "--report", str(report)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        page = browser.new_page(viewport={"width": 1280, "height": 600})
        page.goto(report.as_uri())
        page.screenshot(path=target, full_page=True)


if __name__ == "__main__":
    main(sys.argv[1])
