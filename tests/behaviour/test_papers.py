import runpy
import sys
from pathlib import Path

from builders import write_collection, write_subset


def test_the_papers_values_stand_beside_ours(tmp_path, monkeypatch):
    folder = write_subset(
        tmp_path / "traces/hotpotqa-test/BM25_k3/search_r1/Qwen-7B",
        answers=[("1", "x"), ("2", "y")],
        iter_queries=[("1", 0, "red"), ("1", 1, "red car"), ("2", 0, "red car hire")],
    )
    write_collection(tmp_path / "collection", {}, {"1": "which car", "2": "hire a car"})
    monkeypatch.setattr(sys, "argv", ["papers.py", str(folder), "--out", str(tmp_path / "out")])
    runpy.run_path(str(Path(__file__).parents[2] / "eval/papers.py"), run_name="__main__")
    text = (tmp_path / "out/tables.md").read_text(encoding="utf-8")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    assert ["qwen7b-hotpotqa-bm25", "ours", "2", "3", "0.50 ± 0.71", "1", "2.00 ± 1.00", "1.50 ± 0.71", "2"] in rows
    assert ["qwen7b-hotpotqa-bm25", "the paper", "7.3k", "21.7k", "1.66 ± 1.43", "9", "8.32 ± 4.52", "", ""] in rows
    assert ["Sessions with one request", "47.77%", "50.00%"] in rows
    assert (tmp_path / "out/states-by-step.png").exists()
