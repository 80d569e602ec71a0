"""What can be checked in the Markdown files without running a job."""

import re
import subprocess
from collections import Counter

import pytest
from manual_pages import Block, parse, steps_of

from deployment import BUILD, SOURCE

DOCS = SOURCE / "docs"
FOLDERS = ["docs", "examples", "tests", "bench", "packaging", "scripts", "configs"]
MARKDOWN = sorted([*SOURCE.glob("*.md"), *(page for name in FOLDERS for page in (SOURCE / name).rglob("*.md"))])


def without_blocks(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them. A heading that is repeated gets a number."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE):
        anchor = re.sub(r"[^\w\- ]", "", re.sub(r"\]\(.*?\)", "", heading).lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links_of(page):
    """Each relative link, as its file and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", without_blocks(page))):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_all_relative_links_and_their_anchors_resolve():
    broken = [
        f"{page.relative_to(SOURCE)}: {target}#{anchor}"
        for page in MARKDOWN
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    "page", [SOURCE / "CONTRIBUTING.md", *sorted(DOCS.glob("internals/*.md"))], ids=lambda p: p.name
)
def test_the_files_and_functions_that_the_internals_name_exist(page):
    folders = "|".join(each.name for each in SOURCE.iterdir() if each.is_dir() and each.name not in ("build", "dist"))
    sources = "".join(file.read_text() for file in SOURCE.glob("[!b]*/**/*.[ch]pp"))
    for line in without_blocks(page).splitlines():
        paths = [SOURCE / path for path in re.findall(rf"`((?:{folders})/[\w/.-]*\.[a-z]+)`", line)]
        assert all(path.exists() for path in paths), line
        # A row of a table that ends in a file names functions of that file.
        where = paths[-1].read_text() if paths and line.endswith("` |") else sources
        assert all(f"{name}(" in where for name in re.findall(r"`(\w+::\w+)`", line)), line


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert {page.resolve() for page in DOCS.rglob("*.md") if page != index} <= {file for file, _ in links_of(index)}


def test_the_blocks_of_the_pages_that_are_not_run_are_well_formed():
    for page in [SOURCE / "README.md", *DOCS.glob("*.md"), *DOCS.glob("reference/*.md")]:
        for step in steps_of(page.read_text()):
            if isinstance(step, Block):
                parse(step)


def test_the_reference_shows_a_valid_job(tmp_path):
    (tmp_path / "job.json").write_text(steps_of((DOCS / "reference/job-file.md").read_text())[0].text)
    subprocess.run([BUILD / "bin/fedring", "validate", tmp_path / "job.json"], check=True)


@pytest.mark.parametrize("program", ["fedring", "fedring-aggregator", "fedring-trainer"])
def test_the_reference_has_every_command_and_flag(program):
    def help_of(*command):
        return subprocess.check_output([BUILD / "bin" / program, *command, "--help"], text=True)

    usage = steps_of((DOCS / "reference/commands.md").read_text())[0].text
    access = re.search(r"^ACCESS: (.*)", usage, re.MULTILINE)[1]
    subcommands = re.findall(r"^  ([a-z][a-z-]*) ", help_of().partition("Subcommands:")[2], re.MULTILINE)
    for command in [[each] for each in subcommands] or [[]]:
        line = re.search(rf"^{' '.join([program, *command])} .*(\n .*)*", usage, re.MULTILINE)[0]
        flags = set(re.findall(r"^  (--[a-z-]+)", help_of(*command), re.MULTILINE)) - {"--version"}
        assert set(re.findall(r"--[a-z-]+", line.replace("ACCESS", access))) == flags
