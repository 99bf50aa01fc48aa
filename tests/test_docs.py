import re
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import tsneural

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run_page(page, folder, monkeypatch):
    shutil.copytree(ROOT / "docs" / "examples", folder, dirs_exist_ok=True)
    monkeypatch.chdir(folder)
    script = folder / "page.py"
    script.write_text("\n".join(python_blocks(page)), encoding="utf-8")
    try:
        return runpy.run_path(str(script))
    finally:
        plt.close("all")


def test_the_tutorial_finds_the_truth(tmp_path, monkeypatch):
    names = run_page(ROOT / "docs" / "tutorial.md", tmp_path, monkeypatch)
    truth = np.array(list(names["truth"].values()))
    assert names["migration"].aic < names["isolation"].aic
    for posterior in (names["from_spectrum"], names["from_trees"]):
        low, high = np.quantile(posterior.draws, [0.01, 0.99], axis=0)
        assert posterior.converged
        assert ((low < truth) & (truth < high)).all()
    assert names["details"].size_history.quantiles([0.5], times=[30_000]) == pytest.approx(1e4, rel=0.3)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_blocks(page) and page.stem != "tutorial"],
    ids=lambda page: page.stem,
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    assert any(not name.startswith("__") for name in run_page(page, tmp_path, monkeypatch))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_anchors_name_a_heading(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


def test_the_api_page_names_all_that_is_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in tsneural.__all__ if f"`{name}" not in text] == []
