"""The statistics of 5 pipelines on 100,000 traces; tuning's time outside retrieval; a grid against `pt.GridSearch`."""

from pathlib import Path
from unittest.mock import patch

import generated
import harness
import numpy as np
import pandas as pd
import pyterrier as pt
import pyterrier_pisa
from ir_measures import nDCG

import asq_datasets as asq
from asq_datasets.pipelines.lexical import THREADS
from asq_datasets.pipelines.pisa import Pisa
from asq_datasets.pipelines.stored import rerank

WEIGHTS = np.linspace(-3, 3, 12).round(2).tolist()


class Prior(pt.Transformer):
    """A second stage: BM25 plus a weighted, made-up prior of the document."""

    def __init__(self, weight: float = 0.0) -> None:
        self.weight = weight

    def transform(self, results: pd.DataFrame) -> pd.DataFrame:
        prior = results["docno"].str[-1].astype("int64[pyarrow]").to_numpy() / 10
        return rerank(
            results, results["score"].to_numpy("float64") + self.weight * prior - 1e-4 * results["rank"].to_numpy()
        )


def statistics(folder: Path) -> dict:
    traces = asq.load(folder)
    first = asq.pipeline("pisa", traces.collection, depth=5)
    report = asq.replay(traces, {str(weight): first >> Prior(weight) for weight in WEIGHTS[:10:2]})
    tables = ["intervals", "coverage", "assessability", "first_and_later", "by_step", "validity", "departures"]
    seconds = harness.timed(lambda: [report.compare("logged"), *(getattr(report, name) for name in tables)])[0]
    return {"traces": len(traces), "pipelines": len(report.pipelines), "all statistics, s": seconds}


def overhead(work: Path, folder: Path) -> dict:
    """Retrieval is the time inside the engine, which includes preparing the index for each setting."""
    traces, inside, search = asq.load(folder), [], Pisa.search

    def timed_search(*args):
        seconds, results = harness.timed(search, *args)
        inside.append(seconds)
        return results

    grid = {"k1": [0.9, 1.2], "b": [0.4, 0.75]}
    for _ in range(2):  # The first pass writes PISA's files for each setting.
        harness.forget(work, "results")
        inside.clear()
        with patch.object(Pisa, "search", timed_search):
            seconds = harness.timed(lambda: asq.tune(traces, "pisa", grid).summary)[0]
    harness.forget(work, "results")
    command = harness.command("tune", folder, "--grid", "k1=0.9,1.2", "b=0.4,0.75", "--table", "summary").seconds
    outside = 100 - 100 * sum(inside) / seconds
    return {"traces": len(traces), "asq.tune, s": seconds, "outside retrieval, %": outside, "asq tune, s": command}


def second_stage(work: Path, folder: Path) -> dict:
    """Ours also tunes on the questions and scores the test split; the peer only searches the grid."""
    traces = asq.load(folder)
    first = asq.pipeline("pisa", traces.collection, depth=20)
    index, train = first.engine.folder, traces.split("train+validation")
    harness.forget(work, "results")
    grid = {"weight": WEIGHTS}
    ours, tuned = harness.timed(asq.tune, traces, lambda weight=0.0: first >> Prior(weight), grid, measure=nDCG @ 3)

    prior, qrels = Prior(), train.qrels().assign(docno=lambda rows: rows["docno"].str[1:])
    bm25 = pyterrier_pisa.PisaIndex(str(index), threads=THREADS).bm25(k1=0.9, b=0.4, num_results=20)
    topics = train.searches()[["qid", "query"]]
    peer, (_, value, best) = harness.timed(
        pt.GridSearch, bm25 >> prior, {prior: grid}, topics, qrels, "ndcg_cut_3", return_type="both"
    )
    # The peer's mean is over searches, so check its value against ours by search.
    report = asq.replay(train, {"best": first >> Prior(best[0][2])}, measures=[nDCG @ 3])
    np.testing.assert_allclose(report.scores["best"].by_search["nDCG@3"].mean(), value, atol=1e-3)
    return {
        "traces": len(traces),
        "points": len(tuned.trials) - 1,
        "pt.GridSearch, s": peer,
        "asq.tune, s": ours,
        "times": peer / ours,
    }


def main() -> None:
    args = harness.parser(__doc__).parse_args()
    with harness.workspace(args.work) as work:

        def subset(traces: int, passages: int) -> Path:
            traces = max(500, int(traces * args.scale))
            return generated.subset(work, generated.Shape(traces, int(2.45 * traces), int(passages * args.scale)))

        harness.show("Statistics", [statistics(subset(100_000, 100_000))])
        folders = [subset(500, 20_000), subset(10_000, 1_000_000)]
        harness.show("Tuning BM25 over 4 points", [overhead(work, folder) for folder in folders])
        harness.show("A grid over a second stage", [second_stage(work, folder) for folder in folders])


if __name__ == "__main__":
    main()
