"""The manual's links lead somewhere, and the output that it shows is what berth prints."""

import re
import shlex
from pathlib import Path

import pytest

from tests.helpers import run_cli

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
ARCHITECTURE, SOURCE = ROOT / "docs" / "architecture.md", ROOT / "src" / "berth"
EXAMPLES = [
    pytest.param(command, shown, id=command)
    for page in PAGES
    for command, shown in re.findall(
        r"```console\n\$ berth (.*?)\n(.*?)```", page.read_text(), re.S
    )
]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """Each relative link, as its file and its anchor."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_no_table_has_been_wrapped_like_a_paragraph():
    lines = (line.strip() for page in PAGES for line in prose(page).splitlines())
    assert [line for line in lines if "|---" in line and set(line) != set("|-")] == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(ROOT / "README.md")}
    assert {page.resolve() for page in (ROOT / "docs").rglob("*.md")} <= linked


def source_paths(text):
    """The files and folders that it names, which are in the package unless they are tests."""
    names = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    return [(ROOT if name.startswith("tests/") else SOURCE) / name for name in names]


def test_the_architecture_names_only_paths_that_exist():
    paths = source_paths(prose(ARCHITECTURE))
    assert paths
    # A folder that was removed may linger for its __pycache__.
    assert [p for p in paths if not (p.is_file() or (p / "__init__.py").is_file())] == []


def test_upstream_names_are_in_the_files_that_the_architecture_gives():
    section = prose(ARCHITECTURE).split("## Upstream's names")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*) \| (.*) \|$", section, re.M)
    assert rows
    for names, files in rows:
        text = "".join(path.read_text() for path in source_paths(files))
        assert [name for name in re.findall(r"`(.*?)`", names) if name not in text] == [], files


@pytest.mark.parametrize(("command", "shown"), EXAMPLES)
def test_examples_print_what_is_shown(command, shown, monkeypatch):
    monkeypatch.chdir(ROOT / "docs" / "examples")
    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
    printed = run_cli(*shlex.split(command)).stdout.strip()
    assert re.fullmatch(pattern, printed, re.S), printed
