"""Scoring 245,000 searches x 10 documents with five measures, against `pt.Experiment`."""

import generated
import harness
import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import AP, RR, P, R, nDCG

import asq_datasets as asq
import asq_datasets.replaying.replay  # noqa: F401 (imports are not timed)

MEASURES = [nDCG @ 10, RR @ 10, P @ 10, R @ 10, AP @ 10]


def main() -> None:
    args = harness.parser(__doc__).parse_args()
    cases = {"small": (500, 2, 1), "shallow": (100_000, 2, 1), "deep, graded": (100_000, 30, 3)}
    rows = []
    with harness.workspace(args.work) as work:
        for name, (count, judgements, grades) in cases.items():
            count = max(500, int(count * args.scale))
            shape = generated.Shape(count, int(2.45 * count), depth=10, judgements=judgements, grades=grades)
            folder = generated.subset(work, shape)
            asq.replay(asq.load("sample"), measures=[m @ 3 for m in MEASURES])  # Loads ir_measures' providers.
            ours, report = harness.timed(asq.replay, traces := asq.load(folder), measures=MEASURES)
            run = report.rankings("logged").assign(score=lambda rows: -rows["rank"].astype(float))
            run, topics = run[["qid", "docno", "rank", "score"]], traces.searches()[["qid", "query"]]
            peer, table = harness.timed(pt.Experiment, [run], topics, traces.qrels(), MEASURES, validate="ignore")
            by_search = pd.DataFrame(report.scores["logged"].by_search).mean()  # The peer's mean is over searches.
            np.testing.assert_allclose(by_search, table[by_search.index].iloc[0].astype(float))
            command = harness.command("replay", folder, "--pipeline", "logged", "--measure", *MEASURES).seconds
            seconds = {"pt.Experiment, s": peer, "asq.replay, s": ours, "times": peer / ours, "asq replay, s": command}
            rows.append({"qrels": name, "searches": shape.searches, **seconds})
    harness.show("Scoring", rows)


if __name__ == "__main__":
    main()
