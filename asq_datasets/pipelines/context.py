"""Transformers that use the trace. Replay sees `uses_trace` and passes `trace`, `step`, `question` and `thought`."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pyterrier as pt

from asq_datasets.errors import AsqError, at_least_one


class AddQuestion(pt.Transformer):
    """Append the human question to each query."""

    uses_trace = True
    share_key = "add-question"

    def transform(self, topics: pd.DataFrame) -> pd.DataFrame:
        pt.validate.columns(topics, includes=["query", "question"])
        return _extended(topics, topics["question"])

    def __repr__(self) -> str:
        return "the question added to the query"


class AddThought(pt.Transformer):
    """Append the end of the thought written just before each search, where the agent says what it is looking for."""

    uses_trace = True

    def __init__(self, words: int = 30) -> None:
        at_least_one(words=words)
        self.words = words

    def transform(self, topics: pd.DataFrame) -> pd.DataFrame:
        pt.validate.columns(topics, includes=["query", "thought"])
        ends = [" ".join(text.rsplit(maxsplit=self.words)[-self.words :]) for text in topics["thought"].fillna("")]
        return _extended(topics, pd.Series(ends, topics.index, dtype=str))

    def __repr__(self) -> str:
        return f"the thought's last {self.words} words added to the query"


class DropSeen(pt.Transformer):
    """Show each search its best `k` documents that no earlier search of the trace showed.

    Replay supplies its own `k`. Every call must hold whole traces.
    """

    uses_trace = True

    def __init__(self, k: int | None = None) -> None:
        at_least_one(k=k)
        self.k = k

    def fuse_rank_cutoff(self, k: int) -> "DropSeen":
        return DropSeen(min(k, self.k or k))

    def depth_read(self, steps: int) -> int:
        """The last search may have to pass over all that the earlier ones showed.

        PISA's choice among ties depends on the depth, so ordinary traces all get the same one.
        """
        return max(100, (self.k or 0) * steps)

    def transform(self, results: pd.DataFrame) -> pd.DataFrame:
        pt.validate.columns(results, includes=["trace", "step", "docno", "rank"])
        if self.k is None:
            raise AsqError("DropSeen must know how many documents a search shows. Put it last, or give DropSeen(k=3).")
        results = results.sort_values(["step", "trace", "rank"], kind="stable")
        traces, docnos = results["trace"].tolist(), results["docno"].tolist()
        starts = np.flatnonzero(~results.duplicated(["trace", "step"])).tolist()
        seen: dict[str, set[str]] = defaultdict(set)
        kept, ranks = [], []
        for start, end in zip(starts, [*starts[1:], len(results)], strict=False):
            shown, rank = seen[traces[start]], 0
            for row in range(start, end):
                if docnos[row] not in shown:
                    shown.add(docnos[row])
                    kept.append(row)
                    ranks.append(rank)
                    if (rank := rank + 1) == self.k:
                        break
        return results.iloc[kept].assign(rank=ranks).sort_index().reset_index(drop=True)

    def __repr__(self) -> str:
        return "documents already seen dropped"


def _extended(topics: pd.DataFrame, extra: pd.Series) -> pd.DataFrame:
    return pt.model.push_queries(topics).assign(query=(topics["query"] + " " + extra.fillna("")).str.rstrip())
