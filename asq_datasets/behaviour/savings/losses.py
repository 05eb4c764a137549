"""The evidence that traces lose when they retrieve less, for the curves in `caches` and `policies`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from asq_datasets.behaviour.evidence.rankings import Rankings
from asq_datasets.behaviour.resampling import groups_of, mean_with_interval
from asq_datasets.behaviour.subset import Subset
from asq_datasets.traces.traces import Traces


def searchers(subset: Subset) -> np.ndarray:
    """Which traces a curve can run over: those with a search and, where there are rankings, with all of theirs."""
    return (subset.traces.search_counts > 0) & (subset.rankings.known if subset.has_rankings else True)


def with_evidence(subset: Subset, keep: np.ndarray) -> tuple[Traces, "Evidence | None"]:
    """These traces, and their evidence where there are rankings."""
    subset.need(keep.any(), "searches")
    if not subset.has_rankings:
        subset.note("Evidence lost is unknown, since no rankings are logged. Give pipeline= (--pipeline) for it.")
        return subset.traces.where(keep), None
    evidence = Evidence.of(subset.rankings, keep)
    subset.need(len(evidence.shown), "searches with results")
    subset.note(
        f"Evidence is {subset.rankings.description}. Recall is a mean over the judged traces, if there are any. "
        "The agent's later searches are held fixed, and its answer is not scored."
    )
    return evidence.traces, evidence


@dataclass(frozen=True, eq=False)
class Evidence:
    """`shown` has `search` (a position in `search_table`), `row`, `step`, `rank` and `doc` (a number), in order.

    `seen` and `relevant` are sorted (trace, document) pairs. `groups` are those of the judged traces, for resampling.
    """

    traces: Traces
    shown: pl.DataFrame
    seen: np.ndarray
    relevant: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, rankings: Rankings, keep: np.ndarray) -> "Evidence":
        traces, table = rankings.traces.where(keep), rankings.where(keep)
        numbers = table.select(pl.col("docno").unique()).with_row_index("doc")
        firsts = pl.Series(np.cumsum(traces.search_counts) - traces.search_counts)
        shown = table.join(numbers, on="docno", maintain_order="left").drop("docno")
        shown = shown.with_columns(search=firsts.gather(shown["row"]) + pl.col("step") - 1)
        relevant = traces.qrels_table().filter(pl.col("label") > 0).join(numbers, on="docno")
        groups = groups_of(traces)[traces.relevant_counts > 0]
        return cls(traces, shown, _pairs(shown), _pairs(relevant), groups)

    def lost(self, kept: pl.DataFrame) -> dict[str, float]:
        """What it costs to show the traces these `row`, `doc` pairs in place of `shown`."""
        pairs, (seen, found), relevant = _pairs(kept), self._unchanged, self.traces.relevant_counts
        missing = (seen - self._per_trace(self.seen, pairs))[seen > 0] / seen[seen > 0]
        if not relevant.any():
            return {"documents_lost": float(missing.mean())}
        before, after = (
            counts[relevant > 0] / relevant[relevant > 0] for counts in (found, self._per_trace(self.relevant, pairs))
        )
        lost, low, high = mean_with_interval(before - after, self.groups)
        recall = {"judged": len(after), "EvidenceRecall": after.mean(), "recall_lost": lost, "low": low, "high": high}
        return {**recall, "documents_lost": float(missing.mean())}

    def served_from(self, sources: np.ndarray) -> pl.DataFrame:
        """The `row`, `doc` pairs when each search is given the ranking of the search at `sources`."""
        asked = self.traces.search_table().select("row", search=pl.Series(sources, dtype=pl.Int64))
        return asked.join(self.shown.select("search", "doc"), on="search")

    @cached_property
    def _unchanged(self) -> tuple[np.ndarray, np.ndarray]:
        """Each trace's distinct documents, and its relevant ones among them."""
        return self._per_trace(self.seen, self.seen), self._per_trace(self.relevant, self.seen)

    def _per_trace(self, pairs: np.ndarray, among: np.ndarray) -> np.ndarray:
        # Both are sorted, so this reads memory in order. A hash table slows down once it outgrows the CPU's cache.
        shared = pairs[np.append(among, -1)[np.searchsorted(among, pairs)] == pairs]
        return np.bincount(shared >> 32, minlength=len(self.traces))


def _pairs(rows: pl.DataFrame) -> np.ndarray:
    """The distinct `row`, `doc` pairs, each as one integer, in order."""
    pairs = np.sort(rows.select(pl.col("row").cast(pl.Int64) * 2**32 + pl.col("doc")).to_series().to_numpy())
    return pairs[np.diff(pairs, prepend=-1) != 0]


def curve(points: list[dict[str, Any]]) -> pd.DataFrame:
    """Indexed by each point's first two entries: what is tried, and its setting."""
    tried, setting, *_ = points[0]
    return pd.DataFrame(points).astype({setting: "Int64"}).set_index([tried, setting])
