"""Each page's Python blocks and `asq` commands run, in order, unless `<!-- not run -->` stands before the block."""

import re
import shlex
from pathlib import Path

import pytest
from hub_server import serving

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```", re.M | re.S)


def examples(page):
    return [(kind, code) for skip, kind, code in BLOCK.findall(page.read_text()) if not skip]


@pytest.fixture
def hub(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("hub")):
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, cli, hub):
    if any("pisa" in code for _, code in examples(page)):
        pytest.importorskip("pyterrier_pisa")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.replace("\\\n", " ").splitlines() if kind == "sh" else []:
            if line.startswith("asq "):
                status, _, err = cli(*shlex.split(line.replace("YOUR_NAME", "alice"), comments=True)[1:])
                assert status == 0, f"{line}\n{err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
