"""The manual's generated parts, its links, and the pages that other files name."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
refreshed = runpy.run_path(str(ROOT / "docs/generate.py"))["refreshed"]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def exists(folder, link):
    path, _, anchor = link.partition("#")
    target = folder / path
    if not (anchor and target.is_file()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


@pytest.mark.parametrize("name", ["config", "commands", "metrics"])
def test_the_generated_reference_is_up_to_date(name):
    page = ROOT / f"docs/reference/{name}.md"
    assert f"<!-- generated: {name} -->" in page.read_text()
    assert page.read_text() == refreshed(page), "run `make docs`"


def test_every_link_in_the_manual_leads_somewhere():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
        if not exists(page.parent, page.name + link if link.startswith("#") else link)
    ]
    assert broken == []


def test_every_page_that_code_or_a_config_names_exists():
    files = [*ROOT.glob("configs/**/*.*ml"), *ROOT.glob("configs/**/*.json")]
    files += [*ROOT.glob("stream_nb/**/*.py"), *ROOT.glob("consumers/**/*.py")]
    named = {link for f in files for link in re.findall(r"docs/[\w/-]+\.md[#\w-]*", f.read_text())}
    assert named
    assert [link for link in named if not exists(ROOT, link)] == []
