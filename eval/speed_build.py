"""Time `asq build` on 15 made-up subsets of ASQ's sizes and on a log of DRGym's, against pandas and `datasets`."""

import os
import shutil
import tempfile
from pathlib import Path

import datasets
import generated
import generated_log
import harness
import pandas as pd

# Thousands of answers and of search calls in the paper's Table 2. A made-up trace always searches, so where ASQ's
# agents mostly did not, these subsets are the larger.
SIZES = [
    (7.4, 0.3), (100.9, 6), (7.4, 18.4), (100.8, 192.3), (5.2, 7.3), (82, 56.9), (7.4, 0.3), (101, 6.6), (96.4, 4.9),
    (7.3, 21.7), (101, 245), (96.3, 294.3), (7.4, 7.4), (101, 58.2), (96.3, 41),
]  # fmt: skip
COMPARED = 10


def release(work: Path, scale: float) -> tuple[Path, list[Path]]:
    """One repository of all the subsets. The largest one's collection has every question."""
    root, folders = work / f"release-{scale}", []
    for seed, (traces, searches) in enumerate(SIZES):
        counts = (max(1, int(1000 * scale * count)) for count in (traces, max(traces, searches)))
        folders.append(generated.subset(work, generated.Shape(*counts, passages=20_000, seed=seed)))
    if not root.exists():
        (agents := root / "traces/generated/BM25_k3/agent").mkdir(parents=True)
        (root / "collection").symlink_to(generated.collection_of(folders[COMPARED]))
        for number, folder in enumerate(folders):
            (agents / str(number)).symlink_to(folder)
    return root, folders


def usual_build(folder: Path, path: Path) -> None:
    """One subset, as a careful script would: no splits, audit or card, and none of the release's oddities."""

    def read(file: Path) -> pd.DataFrame:
        return pd.read_csv(file, sep="\t", keep_default_na=False)

    collection = generated.collection_of(folder)
    questions = pd.read_json(collection / "queries.jsonl", lines=True).set_index("_id")["text"].to_dict()
    rows = {
        qid: {"qid": qid, "query": questions[qid], "answer": answer, "frames": [], "qrels": []}
        for qid, answer in read(folder / "answers.tsv").itertuples(index=False)
    }
    for qid, iteration, query in read(folder / "iter_queries.tsv").itertuples(index=False):
        rows[qid]["frames"].append({"iteration": iteration, "query": query, "docnos": [], "thoughts": []})
    for qid, iteration, docno, _ in read(folder / "retrieved_docs.tsv").itertuples(index=False):
        rows[qid]["frames"][iteration]["docnos"].append(docno)
    for qid, iteration, thought in read(folder / "thoughts.tsv").itertuples(index=False):
        rows[qid]["frames"][iteration]["thoughts"].append(thought)
    for qid, docno, label in read(collection / "qrels/test.tsv").itertuples(index=False):
        rows[qid]["qrels"].append({"docno": docno, "label": label})
    datasets.Dataset.from_list(list(rows.values())).to_parquet(path)


def check_same_rows(out: Path, config: str, usual: Path) -> None:
    theirs = datasets.Dataset.from_parquet(str(usual), cache_dir=str(out.parent / "stock")).sort("qid")
    ours = datasets.load_dataset(str(out), config, split="all", cache_dir=str(out.parent / "stock")).sort("qid")
    expected = theirs.with_format("arrow")[:]
    assert ours.with_format("arrow")[:].select(expected.column_names).cast(expected.schema) == expected


def megabytes(*files: Path) -> float:
    return sum(file.stat().st_size for file in files) / 1e6


def main() -> None:
    options = harness.parser(__doc__)
    options.add_argument("--no-log", action="store_true", help="leave out the log")
    args = options.parse_args()
    datasets.disable_progress_bars()
    results = []

    def note(work: str, measured: harness.Measured, tables: float, parquet: float) -> None:
        figures = {"seconds": measured.seconds, "GB": measured.memory, "TSV MB": tables, "Parquet MB": parquet}
        results.append({"work": work, **figures})

    with harness.workspace(args.work) as work, tempfile.TemporaryDirectory(dir=work) as scratch:
        out, os.environ["ASQ_HOME"] = Path(scratch, "asq"), str(Path(scratch, "home"))
        root, folders = release(work, args.scale)
        measured = harness.command("build", "--source", root, "--out", out, "--format", "csv")
        traces, searches = (sum(int(row.split(",")[i]) for row in measured.result.splitlines()[1:]) for i in (1, 2))
        tables = megabytes(*(file for folder in folders for file in folder.iterdir()))
        parquet = megabytes(*out.rglob("*.parquet"))
        note(f"asq build: 15 subsets, {traces:,} traces, {searches:,} searches", measured, tables, parquet)

        one, config, usual = folders[COMPARED], f"agent_{COMPARED}-generated-bm25", Path(scratch, "usual.parquet")
        shutil.rmtree(os.environ["ASQ_HOME"])
        measured = harness.command("build", config, "--source", root, "--out", out)
        tables = megabytes(*one.iterdir())
        note("asq build: one subset", measured, tables, megabytes(*out.glob(f"data/{config}/*.parquet")))
        measured = harness.isolated(usual_build, one, usual)
        note("pandas and Dataset.from_list: that subset, imports not counted", measured, tables, megabytes(usual))
        check_same_rows(out, config, usual)

        if not args.no_log:
            log = generated_log.log(work, args.scale)
            measured = harness.command("build", log, "--name", "log", "--out", out, "--format", "csv")
            requests = int(measured.result.splitlines()[1].split(",")[2])
            parquet = megabytes(*out.glob("data/log/*.parquet"))
            note(f"asq build: a log of {requests:,} requests", measured, megabytes(log), parquet)
    harness.show("Building, from an empty cache. Parquet also holds the questions and qrels.", results)


if __name__ == "__main__":
    main()
