"""Loading a subset of 100,000 traces, against pandas and `Dataset.from_list`; and the start of the command."""

from pathlib import Path

import datasets
import generated
import harness
import pandas as pd

import asq_datasets as asq
import asq_datasets.sources.configs  # noqa: F401 (imports are not timed)


def shape_of(rows: datasets.Dataset) -> list:
    """Enough of the rows to show that both loaders read the same."""
    return [(r["qid"], r["query"], [(f["query"], f["docnos"], f["thoughts"]) for f in r["frames"]]) for r in rows]


def with_pandas(folder: Path) -> datasets.Dataset:
    def read(path: Path) -> pd.DataFrame:
        return pd.read_csv(path, sep="\t", dtype={"qid": str, "docid": str}, keep_default_na=False)

    collection = generated.collection_of(folder)
    questions = pd.read_json(collection / "queries.jsonl", lines=True, dtype=str).set_index("_id")["text"].to_dict()
    judgements = read(collection / "qrels/test.tsv")
    judgements["qrel"] = judgements.set_axis(["qid", "docno", "label"], axis=1)[["docno", "label"]].to_dict("records")
    qrels = judgements.groupby("query-id")["qrel"].agg(list).to_dict()
    turn = ["qid", "iteration"]
    docnos = read(folder / "retrieved_docs.tsv").sort_values("rank").groupby(turn)["docid"].agg(list).rename("docnos")
    thoughts = read(folder / "thoughts.tsv").groupby(turn)["thought"].agg(list).rename("thoughts")
    frames = read(folder / "iter_queries.tsv").rename(columns={"llm_query": "query"})
    frames = frames.join(docnos, on=turn).join(thoughts, on=turn)
    frames["frame"] = frames.drop(columns="qid").to_dict("records")
    by_trace = frames.groupby("qid")["frame"].agg(list).to_dict()
    return datasets.Dataset.from_list(
        [
            {"qid": qid, "query": questions[qid], "answer": answer, "frames": by_trace[qid], "qrels": qrels[qid]}
            for qid, answer in read(folder / "answers.tsv").itertuples(index=False)
        ]
    )


def ours(folder: Path) -> datasets.Dataset:
    return asq.load_dataset("asq", str(folder), split="all")


def loading(load, folder: Path) -> tuple[float, list]:
    seconds, rows = harness.timed(load, folder)
    return seconds, shape_of(rows.sort("qid").take(min(2_000, len(rows))))


def main() -> None:
    args = harness.parser(__doc__).parse_args()
    rows = []
    with harness.workspace(args.work) as work:
        for traces in (1_000, int(100_000 * args.scale)):
            folder = generated.subset(work, generated.Shape(traces, int(2.45 * traces)))
            harness.forget(work, "traces")
            peer, first, again = (harness.isolated(loading, f, folder).result for f in (with_pandas, ours, ours))
            harness.forget(work, "traces")
            commands = [harness.command("show", folder).seconds for _ in range(2)]
            if not peer[1] == first[1] == again[1]:
                raise SystemExit("The loaders disagree.")
            seconds = {"pandas, s": peer[0], "first load, s": first[0], "times": peer[0] / first[0]}
            seconds |= {"cached, s": again[0], "asq show, s": commands[0], "again, s": commands[1]}
            rows.append({"traces": traces, **seconds})
    harness.show("Loading", rows)
    harness.show("Help", [{"asq --help, s": min(harness.command("--help").seconds for _ in range(5))}])


if __name__ == "__main__":
    main()
