"""The documents behind each search: those that were logged, or those of a replay."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from asq_datasets.errors import AsqError
from asq_datasets.traces.traces import Traces

if TYPE_CHECKING:
    import pyterrier as pt

REPLAY = "Give pipeline= (--pipeline), such as pisa or tantivy with collection= (--collection), to replay it."
DEEPEST = 100
"""A log is replayed no deeper by default, since one search that asked for thousands would slow down all."""


@dataclass(frozen=True, eq=False)
class Rankings:
    """`table` has `row`, `step`, `rank` (from 1) and `docno`, in that order. A search without results has no line.

    A trace is not `known` if a ranking of its was not logged, which differs from an empty one. It then has no lines.
    """

    traces: Traces
    table: pl.DataFrame
    known: np.ndarray
    description: str

    @classmethod
    def logged(cls, traces: Traces, k: int | None = None) -> "Rankings":
        from asq_datasets.replaying.retrieval import logged_run

        if traces.logged_depth is not None and k is not None and k > traces.logged_depth:
            raise AsqError(f"k={k} exceeds the logged depth of {traces.name}, {traces.logged_depth}. {REPLAY}")
        known = np.ones(len(traces), bool)
        known[traces.search_table("docnos").filter(pl.col("docnos").is_null())["row"].to_numpy()] = False
        table = _by_step(traces, logged_run(traces, k))
        table = table.filter(known[table["row"].to_numpy()])
        return cls(traces, table, known, f"the logged top {k or traces.logged_depth}")

    @classmethod
    def replayed(cls, traces: Traces, name: str, pipeline: "pt.Transformer", k: int) -> "Rankings":
        """A search of a log gets no more documents than it asked for."""
        from asq_datasets.replaying.population import Population
        from asq_datasets.replaying.replay import checked_runs

        everything = Population(traces, traces, {}, judged=False)
        (run,) = checked_runs(everything, {name: pipeline}, k).values()
        asked, description = _asked(traces), f"a replay's top {k}"
        if (asked < k).any():
            run = run.filter(pl.col("rank") <= asked.gather(run["search"]).fill_null(k))
            description += ", cut to the depth that each search asked for"
        return cls(traces, _by_step(traces, run), np.ones(len(traces), bool), description)

    def where(self, keep: np.ndarray) -> pl.DataFrame:
        """The `table` of `traces.where(keep)`."""
        kept = self.table.filter(keep[self.table["row"].to_numpy()])
        return kept.with_columns(row=pl.Series(keep.cumsum()[kept["row"].to_numpy()] - 1, dtype=pl.UInt32))


def replay_depth(traces: Traces) -> int:
    """The logged depth; for a log, the most that a search asked for; else 3."""
    from asq_datasets.replaying.replay import default_depth

    asked = _asked(traces).drop_nulls().to_numpy()
    return min(int(asked.max()), DEEPEST) if len(asked) else default_depth([traces])


def _asked(traces: Traces) -> pl.Series:
    depth = pl.col("depth")
    return traces.search_table("depth").select(pl.when((depth > 0) & traces.is_log).then(depth)).to_series()


def _by_step(traces: Traces, run: pl.DataFrame) -> pl.DataFrame:
    return traces.search_table().select("row", "step")[run["search"]].hstack(run.select("rank", "docno"))
