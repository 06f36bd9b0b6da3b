"""The manual says what the program does."""

import json
import re
import shlex
from pathlib import Path

import pytest

from scripts import generate_docs
from tests.support.command import parse, warmline

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
each_page = pytest.mark.parametrize("page", [ROOT / "README.md", *MANUAL], ids=lambda p: p.name)


def read(page):
    return page.read_text(encoding="utf-8")


def commands_on(page):
    """The words after `warmline` in each line of a shell example, and in each span of code."""
    lines = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", read(page)))
    found = re.findall(r"(?m)^warmline\b([^|<>#&\n]*)", lines)
    found += re.findall(r"`warmline( [^`]*)`", read(page))
    return [shlex.split(each) for each in found]


@each_page
def test_the_generated_parts_are_current(page):
    assert read(page) == generate_docs.render(read(page)), "Run scripts/generate_docs.py."


def test_each_generated_part_has_one_place():
    marks = re.findall(r"<!-- generated: (\w+) -->\n", "".join(map(read, MANUAL)))
    assert sorted(marks) == sorted(generate_docs.PARTS)


@pytest.mark.parametrize(
    "command",
    [
        *(f"{name} --demo" for name in ("audit", "summary", "show", "doctor", "report")),
        "backtest --demo --ttl auto --beats",
        "doctor --before",
        "status",
        "log",
        "statusline",
    ],
)
def test_the_reference_has_the_fields_that_a_command_prints(command):
    printed = json.loads(warmline(*command.split(), "--json", input="").stdout)
    result = generate_docs.RESULTS[command.partition(" --demo")[0]]
    assert printed
    assert printed.keys() <= generate_docs.fields_of(result).keys()


@each_page
def test_every_command_is_accepted_and_every_demo_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in commands_on(page):
        parse(words)
        if "--demo" in words or (words[:2] == ["config", "set"] and words[2:]):
            result = warmline(*words)
            assert result.exit_code == 0, (words, result.output)


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_the_readme_leads_to_each_page(page):
    assert f"](docs/{page.name})" in read(ROOT / "README.md")


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_code_and_the_manual_name_only_pages_and_tests_that_exist():
    folders = ("src", "scripts", "examples", "benchmarks")
    files = [path for folder in folders for path in ROOT.glob(f"{folder}/**/*.py")]
    named = {
        name
        for path in [*files, *MANUAL]
        for name in re.findall(r"\b(?:docs|tests|scripts)/[\w/-]+\.(?:md|py)", read(path))
    }
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_path_on_the_architecture_page_exists():

    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    missing = [
        p for p in paths if not ((ROOT / p).exists() or (ROOT / "src/warmline" / p).exists())
    ]
    assert len(paths) > 50
    assert missing == []
