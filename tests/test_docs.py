"""The manual is run as it is written.

A code block whose first line is a comment with a file name is saved under that name. Other `sh` and `python`
blocks are run in order, each page in a folder of its own that starts with the README's `data` and `run`.
Blocks marked `bash` need something that a test does not have, such as a cluster or a fresh machine.
"""

import os
import re
import shlex
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from emma.analysis.query import VIEWS
from emma.schemas import TASK_SPECS
from emma_cli.reference import contexts
from support import DEMO_STEPS, ROOT, brief_fits, emma, shell, write

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
WRITTEN = [page for page in PAGES if page.name != "commands.md"]
RUNBOOK = ROOT / "docs/holdout.md"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_line(line):
    """Plain commands run in this process, which spares importing torch for each."""
    if line.startswith("emma ") and not re.search(r"[$|>]", line):
        return emma(line.removeprefix("emma "))
    return shell(f"set -eo pipefail; {line}")


def run_block(language, text):
    if name := re.match(r"# (\S+\.\w+)\n", text):
        write(name[1], text)
    elif language == "python":
        shell([sys.executable, "-c", text])
    elif language == "sh":
        for line in re.sub(r"\\\n| +# .*", "", text).splitlines():
            if line not in DEMO_STEPS:  # The fixture has run those, word for word.
                run_line(line)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] if page == RUNBOOK else [])
        for page in PAGES
        if {"sh", "python"} & dict(blocks(page)).keys()
    ],
    ids=lambda page: page.name,
)
def test_a_pages_commands_run(page, demo):
    shutil.copytree(demo, ".", dirs_exist_ok=True, copy_function=os.link)
    # The runbook fits and replays heads of its own, and quotes no score.
    with brief_fits() if page == RUNBOOK else nullcontext():
        for language, text in blocks(page):
            run_block(language, text)


def test_the_readme_starts_with_the_steps_that_every_page_builds_on():
    steps = dict(blocks(PAGES[0]))["sh"].splitlines()
    assert tuple(line.partition("#")[0].strip() for line in steps[:2]) == DEMO_STEPS


def test_every_command_is_shown_in_the_manual():
    text = "".join(page.read_text() for page in WRITTEN)
    assert [context.command_path for context in contexts() if context.command_path not in text] == []


def test_commands_that_cannot_be_run_here_at_least_parse():
    commands = {context.command_path: context for context in contexts()}
    texts = [text for page in WRITTEN for language, text in blocks(page) if language == "bash"]
    lines = [
        line for text in texts for line in text.replace("\\\n", "").splitlines() if line.startswith("emma ")
    ]
    assert lines
    for words in (shlex.split(line, comments=True) for line in lines):
        length = 3 if " ".join(words[:3]) in commands else 2
        context = commands[" ".join(words[:length])]
        arguments = words[length : words.index(">") if ">" in words else None]
        context.command.make_context(context.info_name, arguments, context.parent)


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
    ]
    for page, link in [*links, *((PAGES[0], spec.label_schema_ref) for spec in TASK_SPECS.values())]:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                link
            )
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[2:])


def test_every_view_is_documented():
    assert all(f"| `{view}` |" in Path(ROOT / "docs/results.md").read_text() for view in VIEWS)
