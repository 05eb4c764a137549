"""The evidence that traces lose when they retrieve less, for the curves in `caches` and `savings`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import polars as pl

from asq_datasets.behaviour.evidence.rankings import rankings_of
from asq_datasets.errors import AsqError
from asq_datasets.traces.traces import Traces

if TYPE_CHECKING:
    from asq_datasets.pipelines.catalogue import PipelineLike

_PAIR = (pl.col("row").cast(pl.UInt64) * 2**32 + pl.col("doc")).alias("pair")


def searching(traces: Traces) -> Traces:
    """The traces that a curve runs over: those with a search and no flag."""
    kept = traces.where((traces.search_counts > 0) & (traces.lengths("flags") == 0))
    if not len(kept):
        raise AsqError(f"{traces.name} has no unflagged trace with a search here. Choose another subset or split.")
    return kept


@dataclass(frozen=True, eq=False)
class Evidence:
    """`shown` has `search` (a position in `search_table`), `row`, `step`, `rank` and `doc` (a number), in order."""

    traces: Traces
    shown: pl.DataFrame
    seen: pl.DataFrame
    relevant: pl.DataFrame
    note: str

    @classmethod
    def of(cls, traces: Traces, pipeline: "PipelineLike | None", k: int | None) -> "Evidence | None":
        """None where no rankings are logged and none are asked for."""
        if pipeline is None and k is None and traces.logged_depth is None:
            return None
        rankings = rankings_of(traces, pipeline, k)
        numbers = rankings.select(pl.col("docno").unique()).with_row_index("doc")
        firsts = pl.Series(np.cumsum(traces.search_counts) - traces.search_counts)
        shown = rankings.join(numbers, on="docno", maintain_order="left").drop("docno")
        shown = shown.with_columns(search=firsts.gather(shown["row"]) + pl.col("step") - 1)
        relevant = traces.qrels_table().filter(pl.col("label") > 0).join(numbers, on="docno")
        judged = np.count_nonzero(traces.relevant_counts)
        note = (
            f"Evidence is the {'logged' if pipeline is None else 'replayed'} top {rankings['rank'].max()!s}. "
            + (
                f"Recall is a mean over the {judged:,} judged traces. "
                if judged
                else "With no qrels, recall is unknown. "
            )
            + "The agent's later searches are held fixed, and its answer is not scored."
        )
        return cls(traces, shown, shown.select("row", _PAIR).unique(), relevant.select("row", _PAIR), note)

    def lost(self, kept: pl.DataFrame) -> dict[str, float]:
        """What it costs to show the traces these `row`, `doc` pairs in place of `shown`."""
        from asq_datasets.replaying.statistics import interval

        pairs = kept.select(_PAIR).to_series()
        seen, relevant = self._per_trace(self.seen), self.traces.relevant_counts
        missing = (seen - self._per_trace(self.seen, pairs))[seen > 0] / seen[seen > 0]
        if not relevant.any():
            return {"documents_lost": float(missing.mean())}
        before, after = (
            self._per_trace(self.relevant, among)[relevant > 0] / relevant[relevant > 0]
            for among in (self.seen["pair"], pairs)
        )
        lost, low, high = interval(before - after)
        recall = {"EvidenceRecall": float(after.mean()), "recall_lost": lost, "low": low, "high": high}
        return {**recall, "documents_lost": float(missing.mean())}

    def served_from(self, sources: np.ndarray) -> pl.DataFrame:
        """The `row`, `doc` pairs when each search is given the ranking of the search at `sources`."""
        asked = self.traces.search_table().select("row", search=pl.Series(sources, dtype=pl.Int64))
        return asked.join(self.shown.select("search", "doc"), on="search")

    def _per_trace(self, pairs: pl.DataFrame, among: pl.Series | None = None) -> np.ndarray:
        rows = pairs["row"] if among is None else pairs["row"].filter(pairs["pair"].is_in(among.implode()))
        return np.bincount(rows.to_numpy(), minlength=len(self.traces))


def curve(points: list[dict[str, Any]], setting: str, evidence: Evidence | None, *notes: str) -> pd.DataFrame:
    """The points as a table, with what a reader has to know in `attrs["notes"]`."""
    table = pd.DataFrame(points).astype({setting: "Int64"})
    unknown = "Evidence lost is unknown, since no rankings are logged. Give pipeline= (--pipeline) to measure it."
    table.attrs["notes"] = [*notes, unknown if evidence is None else evidence.note]
    return table
