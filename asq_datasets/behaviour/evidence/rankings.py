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
"""By default a log is replayed no deeper than this, whatever its searches asked for."""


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
        known = traces.unranked_counts == 0
        table = _by_step(traces, logged_run(traces, k))
        table = table.filter(known[table["row"].to_numpy()])
        return cls(traces, table, known, f"the logged top {k or traces.logged_depth}")

    @classmethod
    def replayed(cls, traces: Traces, name: str, pipeline: "pt.Transformer", k: int) -> "Rankings":
        """A search of a log gets no more documents than it asked for."""
        asked = _asked(traces).fill_null(k).clip(upper_bound=k).to_numpy()
        run = _replay(traces, name, pipeline, asked)
        run = run.filter(pl.col("rank") <= asked[run["search"].to_numpy()])
        cut = ", cut to the depth that each search asked for" if (asked < k).any() else ""
        return cls(traces, _by_step(traces, run), np.ones(len(traces), bool), f"a replay's top {k}{cut}")

    def where(self, keep: np.ndarray) -> pl.DataFrame:
        """The `table` of `traces.where(keep)`."""
        kept = self.table.filter(keep[self.table["row"].to_numpy()])
        return kept.with_columns(row=pl.Series(keep.cumsum()[kept["row"].to_numpy()] - 1, dtype=pl.UInt32))


def replay_depth(traces: Traces) -> int:
    """The logged depth; for a log, the most that a search asked for; else 3."""
    from asq_datasets.replaying.replay import default_depth

    asked = _asked(traces).drop_nulls().to_numpy()
    return min(int(asked.max()), DEEPEST) if len(asked) else default_depth([traces])


def _replay(traces: Traces, name: str, pipeline: "pt.Transformer", asked: np.ndarray) -> pl.DataFrame:
    """Each trace is retrieved only as deep as it needs, since a search service sends whole pages."""
    from asq_datasets.replaying.population import Population
    from asq_datasets.replaying.replay import checked_runs
    from asq_datasets.replaying.retrieval import retrieve

    rows, deepest = traces.search_table()["row"].to_numpy(), np.zeros(len(traces), np.int64)
    np.maximum.at(deepest, rows, asked)
    runs: list[pl.DataFrame] = []
    for depth in pl.Series("depth", deepest[rows]).value_counts().sort("count", "depth", descending=True)["depth"]:
        part = traces.where(deepest == depth)
        if runs:  # The largest part has shown that the pipeline works. A small one may well find nothing.
            run = retrieve(part, {name: pipeline}, depth)[name]
        else:
            run = checked_runs(Population(part, part, {}, judged=False), {name: pipeline}, depth)[name]
        positions = pl.Series(np.flatnonzero(deepest[rows] == depth), dtype=pl.UInt32)
        runs.append(run.with_columns(search=positions.gather(run["search"])))
    return pl.concat(runs).sort("search", "rank")


def _asked(traces: Traces) -> pl.Series:
    depth = pl.col("depth")
    return traces.search_table("depth").select(pl.when((depth > 0) & traces.is_log).then(depth)).to_series()


def _by_step(traces: Traces, run: pl.DataFrame) -> pl.DataFrame:
    return traces.search_table().select("row", "step")[run["search"]].hstack(run.select("rank", "docno"))
