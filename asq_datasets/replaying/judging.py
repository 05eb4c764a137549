"""A run seen against the qrels: what both kinds of measure are computed from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from asq_datasets.traces.traces import Traces


@dataclass(frozen=True, eq=False)
class Judged:
    """Arrays have one entry per search, in trace and step order."""

    traces: Traces
    run: pl.DataFrame
    k: int

    @cached_property
    def searches(self) -> pl.DataFrame:
        return self.traces.search_table()

    @cached_property
    def rows(self) -> np.ndarray:
        return self.searches["row"].to_numpy()

    @cached_property
    def steps(self) -> np.ndarray:
        return self.searches["step"].to_numpy().astype(np.int64)

    @cached_property
    def qrels(self) -> pl.DataFrame:
        return self.traces.qrels_table()

    @cached_property
    def shown(self) -> pl.DataFrame:
        """The run, with each document's trace as `row`."""
        return self.run.with_columns(row=self.searches["row"].gather(self.run["search"]))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.run["search"].to_numpy(), minlength=len(self.rows))

    @cached_property
    def hits(self) -> pl.DataFrame:
        """The judged documents, in run order, at their first position in each search, with `label` and `judgement`."""
        # Joining on one integer is several times faster; comparing the ids afterwards keeps it exact.
        key = (pl.col("docno").hash() ^ pl.col("row").hash()).alias("key")
        shown = self.shown.select(key).with_row_index("at")
        pairs = shown.join(self.qrels.select(key).with_row_index("judgement"), on="key").sort("at")
        hits, qrels = self.shown[pairs["at"]], self.qrels[pairs["judgement"]]
        hits = hits.with_columns(qrels["label"], pairs["judgement"])
        hits = hits.filter((hits["docno"] == qrels["docno"]) & (hits["row"] == qrels["row"])).drop("docno")
        return hits.filter((pl.col("search").cast(pl.UInt64) * 2**32 + pl.col("judgement")).is_first_distinct())

    @cached_property
    def sightings(self) -> pl.DataFrame:
        """Each relevant document's first appearance in its trace, with its `step`."""
        first = self.hits.filter((pl.col("label") > 0) & pl.col("judgement").is_first_distinct())
        return first.with_columns(step=self.searches["step"].gather(first["search"]))

    @cached_property
    def found(self) -> np.ndarray:
        """The number of relevant documents seen so far."""
        return self.so_far(self.sightings, pl.lit(1))

    @cached_property
    def relevant(self) -> np.ndarray:
        return self.traces.relevant_counts[self.rows]

    @cached_property
    def profiles(self) -> tuple[np.ndarray, pl.DataFrame]:
        """Traces whose labels are the same multiset share a profile: each trace's, and each profile's `labels`."""
        labels = self.qrels.sort("row", "label", descending=[False, True]).group_by("row").agg(labels="label")
        profiles = labels.select("labels").unique().with_row_index("profile")
        numbered = labels.join(profiles, on="labels")
        by_trace = np.zeros(len(self.traces), np.uint32)
        by_trace[numbered["row"].to_numpy()] = numbered["profile"].to_numpy()
        return by_trace, profiles

    def so_far(self, documents: pl.DataFrame, value: pl.Expr) -> np.ndarray:
        """At each search, the sum of `value` over these documents from the trace's first step to this one."""
        values = documents.with_columns(value=value.cast(pl.Float64))["value"].to_numpy()
        return self.running(np.bincount(documents["search"].to_numpy(), values, len(self.rows)))

    def running(self, values: np.ndarray) -> np.ndarray:
        """A running sum within each trace. One sum over all traces would let rounding leak from trace to trace."""
        total, span = values.astype(np.float64), 1
        later = np.flatnonzero(self.steps > span)
        while len(later):
            total[later] += total[later - span]
            span *= 2
            later = later[self.steps[later] > span]
        return total
