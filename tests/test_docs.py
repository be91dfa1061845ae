"""Every example in the README and the manual runs, each page in a folder of made-up files."""

import doctest
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from genomes import write_vcf
from PIL import Image
from public_data import ROOT
from scripts import run_python

import feedframe as ff

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    n = np.arange(1000)
    clicks = {"user_id": n // 3, "country": np.where(n % 2, "de", "jp"), "price": (n % 97 + 1).astype("f4")}
    clicks |= {"age": np.ma.array(n % 50 + 20, mask=n % 10 == 0), "history": [[7] * (i % 4) for i in n]}
    ff.from_arrays(clicks).write_tfrecord("clicks", shards=2, compression="gzip")
    (tmp_path / "houses.csv").write_text(
        "name,area,price\n" + "".join(f"house {i},{i + 40},{i}.1\n" for i in range(100))
    )
    for name in ("cat", "dog"):
        (tmp_path / "pets" / name).mkdir(parents=True)
        Image.new("RGB", (60, 40)).save(tmp_path / "pets" / name / "1.jpg")
    pd.DataFrame({"energy": n / 2, "width": n % 7, "_label": n % 2, "_pivot": n * 1.5}).to_hdf("events.h5", key="df")
    write_vcf(tmp_path / "calls.vcf", "ABC", ["1 5 A G 0/1 0/0 0/0", "1 9 A G 1/1 0/1 ./.", "2 5 A G 0/0 1/1 0/0"])


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))


@every_page
def test_the_examples_run(page, files, request):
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
