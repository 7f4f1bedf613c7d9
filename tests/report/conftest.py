import json

import pytest

from testbed.browser import chromium
from tests.helpers import run_cli


# Not for the session: while Playwright is up, no other test could start an event loop.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    """Runs a command with --report, and opens the page, which must load nothing and log nothing."""
    page, report, events = browser.new_page(), tmp_path / "report.html", []
    page.set_default_timeout(10_000)
    page.on("request", lambda each: each.url == report.as_uri() or events.append(each.url))
    for event in "console", "pageerror", "dialog":
        page.on(event, lambda each: events.append(str(each)))

    def run(*arguments, objects=None):
        stdin = None if objects is None else json.dumps(objects)
        result = run_cli(*arguments, "--report", report, stdin=stdin)
        assert result.exit_code == 0, result.stderr
        page.goto(report.as_uri())
        return page

    yield run
    page.close()
    assert events == []
