"""Run pipelines over the searches of some traces.

A *run* is a Polars table of `search` (a position in `traces.search_table()`), `rank` (the slot, from 1) and `docno`,
in that order.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import polars as pl
import pyterrier as pt
from tqdm import tqdm

from asq_datasets.errors import AsqError
from asq_datasets.pipelines.rankings import ranked, slot
from asq_datasets.pipelines.stages import Stage, run_stage, run_stages, stages_of, uses_trace
from asq_datasets.pipelines.stored import StoredRetriever
from asq_datasets.traces.traces import Traces

RUN = pl.Schema({"search": pl.UInt32, "rank": pl.UInt32, "docno": pl.String})

# A pipeline may hold 1,000 documents a query, with their text, whatever it finally returns.
BATCH_SEARCHES = 500
_BATCH_ROWS = 1_000_000


def logged_run(traces: Traces, k: int | None = None) -> pl.DataFrame:
    """The logged rankings, cut to `k`."""
    lists = traces.search_table("docnos").with_row_index("search").filter(pl.col("docnos").list.len() > 0)
    run = lists.select("search", docno="docnos").explode("docno").with_columns(rank=slot("search")).select(RUN.names())
    return run if k is None else run.filter(pl.col("rank") <= k)


def topics_of(traces: Traces, *, context: bool) -> pl.DataFrame:
    """`qid`, `query`, `trace` and `step`; with `context`, also `question` and `thought`."""
    topics = traces.search_table("query", *(["iteration", "thoughts"] if context else []), ids=True)
    topics = topics.cast({"step": pl.Int64})
    if traces.info.get("organic"):  # Under the first search's id, a run or cache read by id would answer that search.
        topics = topics.with_columns(qid=pl.col("trace") + "_iter=0")
    if not context:
        return topics.select("qid", "query", "trace", "step")
    written = pl.when(pl.col("thoughts").list.len() > 0).then(pl.col("thoughts").list.join("\n"))
    return topics.select(
        "qid",
        "query",
        "trace",
        "step",
        question=traces.columns("query")["query"].gather(topics["row"]),
        thought=written.forward_fill().over("row", "iteration"),  # Several calls can follow one thought.
    )


def retrieve(
    traces: Traces,
    pipelines: Mapping[str, pt.Transformer],
    k: int,
    *,
    context: bool = False,
    scheduler: str | None = None,
    id_column: str = "docno",
) -> dict[str, pl.DataFrame]:
    """Each pipeline's run. Pipelines that begin with the same stages run those once."""
    plans: dict[Hashable, Plan] = {}
    for name, pipeline in pipelines.items():
        stages = stages_of(pipeline, k, int(traces.search_counts.max(initial=0)))
        wanted = context or uses_trace(pipeline)
        plans.setdefault((stages[0].token, wanted), Plan(k, wanted, id_column)).stages[name] = stages
    parts: dict[str, list[pl.DataFrame]] = {name: [RUN.to_frame()] for name in pipelines}
    topics = {wanted: topics_of(traces, context=wanted) for wanted in {plan.context for plan in plans.values()}}
    for plan in plans.values():
        searches = topics[plan.context]
        with tqdm(total=len(searches), desc=", ".join(plan.stages)[:40], unit="search", delay=1) as bar:
            results: Iterator[tuple[int, dict[str, pl.DataFrame]]]
            if scheduler is None:
                results = ((len(batch), plan(start, batch)) for start, batch in batches(searches, plan.batch_size))
            else:
                from asq_datasets.replaying.cluster import spread

                results = spread(plan, searches, scheduler)
            for count, runs in results:
                for name, run in runs.items():
                    parts[name].append(run)
                bar.update(count)
    return {name: pl.concat(runs, rechunk=True) for name, runs in parts.items()}


def batches(topics: pl.DataFrame, size: int) -> Iterator[tuple[int, pl.DataFrame]]:
    """Whole traces, about `size` searches at a time, each batch with the position of its first search."""
    firsts = np.flatnonzero(topics["step"].to_numpy() == 1)
    starts = firsts[np.unique(firsts // size, return_index=True)[1]].tolist()
    for start, end in zip(starts, [*starts[1:], len(topics)], strict=False):
        yield start, topics[start:end]


@dataclass(frozen=True)
class Plan:
    """Pipelines with a first stage in common, as a function of one batch."""

    k: int
    context: bool
    id_column: str
    stages: dict[str, list[Stage]] = field(default_factory=dict)

    @property
    def batch_size(self) -> int:
        """A stored retriever batches for itself, and its output's size is known, so it can take much more at once."""
        every = [stage.transformer for stages in self.stages.values() for stage in stages]
        if not all(isinstance(transformer, StoredRetriever) for transformer in every):
            return BATCH_SEARCHES
        return max(1, min(65_536, _BATCH_ROWS // every[0].depth))

    def __call__(self, start: int, batch: pl.DataFrame) -> dict[str, pl.DataFrame]:
        runs = {}
        for name, results in self._branch(list(self.stages), 0, self._frame(batch), batch):
            try:
                run = ranked(results, batch["qid"], self.k, self.id_column)
            except AsqError as error:
                raise AsqError(f"The pipeline {name!r} cannot be scored: {error}.") from None
            # A slice of a string column would keep all 1,000 documents of every query alive.
            docnos = pl.Series(run["docno"].to_arrow(compat_level=pl.CompatLevel.oldest()))
            runs[name] = run.select(pl.col("search") + start, "rank", docno=docnos)
        return runs

    def _frame(self, batch: pl.DataFrame) -> pd.DataFrame:
        return (batch if self.context else batch.select("qid", "query")).to_pandas()

    def _branch(
        self, names: Sequence[str], level: int, frame: pd.DataFrame, batch: pl.DataFrame
    ) -> Iterator[tuple[str, pd.DataFrame]]:
        sharing: dict[Hashable, list[str]] = {}
        for name in names:
            if level == len(self.stages[name]) or not isinstance(frame, pd.DataFrame):
                yield name, frame
            else:
                sharing.setdefault(self.stages[name][level].token, []).append(name)
        for group in sharing.values():
            stages = self.stages[group[0]][: level + 1]
            try:
                output = run_stage(stages[-1], frame)
            except Exception as error:
                raise self._failure(group[0], stages, batch, error) from error
            yield from self._branch(group, level + 1, output, batch)

    def _failure(self, name: str, stages: list[Stage], batch: pl.DataFrame, error: Exception) -> AsqError:
        if isinstance(error, AsqError) and error.__cause__ is None or getattr(error, "errno", None):
            return AsqError(f"The pipeline {name!r} failed: {error}")

        def fails(searches: pl.DataFrame) -> bool:
            try:
                run_stages(stages, self._frame(searches))
            except Exception:
                return True
            return False

        search = _first_failing(batch, fails)
        if search is None:
            where = f"in the batch of traces {batch['trace'][0]} to {batch['trace'][-1]}, but not when run again"
        else:
            where = f"at trace {search['trace']}, step {search['step']} (query {search['query'][:80]!r})"
        return AsqError(f"The pipeline {name!r} failed {where}: {type(error).__name__}: {error}")


def _first_failing(batch: pl.DataFrame, fails: Callable[[pl.DataFrame], bool]) -> dict | None:
    """Halve the batch down to one search. Each trial starts at a trace's first step, as the pipeline may expect."""
    steps = batch["step"]

    def trial(low: int, high: int) -> bool:
        return fails(batch[low - steps[low] + 1 : high])

    low, high = 0, len(batch)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if trial(low, middle) else (middle, high)
    return batch.row(low, named=True) if trial(low, high) else None
