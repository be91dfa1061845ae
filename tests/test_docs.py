"""Every example in the README and the manual runs, each page in a folder of made-up files."""

import doctest
import re
import shlex

import pytest
from public_data import ROOT
from scripts import run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))


@every_page
def test_the_examples_run(page, example_files, request, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    if page.name == "spark.md":
        request.getfixturevalue("spark")
    names = {}
    exec(blocks(page, "python"), names)
    for row in re.findall(r"\| `([^`]*)` \|$", page.read_text(), re.M) if page.name == "migrating.md" else ():
        eval(row, names)
    session = doctest.DocTestParser().get_doctest(blocks(page, "pycon"), {}, page.name, None, 0)
    assert not doctest.DocTestRunner().run(session).failed
    for command in blocks(page, "sh").splitlines():
        run_python("-m", *shlex.split(command))


@every_page
def test_links_lead_somewhere_and_no_example_escapes(page):
    text = page.read_text()
    assert set(re.findall(r"^```(\w+)", text, re.M)) <= {"python", "pycon", "sh", "text"}
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or re.search(f"^#+ {anchor.replace('-', ' ')}$", path.read_text(), re.M | re.I)
