"""The human question in place of the agent's searches."""

from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from asq_datasets.errors import AsqError
from asq_datasets.replaying.population import Population
from asq_datasets.traces.schema import SCHEMA, frame_lists


def organic(chosen: Population) -> Population:
    """The same traces, each with one search: its question, under the id `<qid>_iter=0`."""
    table = chosen.traces.table
    if missing := table["query"].null_count:
        raise AsqError(
            f"{missing:,} traces of {chosen.traces.name} have no human question to compare with. "
            "Give collection= (--collection) with all the questions."
        )
    ones = np.ones(len(table), np.int64)
    frames = frame_lists(ones, {"iteration": pa.array(ones - 1), "query": table["query"]})
    table = table.set_column(SCHEMA.names.index("frames"), SCHEMA.field("frames"), frames)
    return replace(chosen, traces=replace(chosen.traces, table=table, info={**chosen.traces.info, "organic": True}))


def paged(run: pl.DataFrame, steps: np.ndarray, k: int) -> pl.DataFrame:
    """Deal each question's one long ranking out over its trace's steps, `k` at a time, as pages of results."""
    at = run["search"].to_numpy()
    page = ((pl.col("rank") - 1) // k).alias("page")
    run = run.with_columns(page, steps=steps[at], first=(np.cumsum(steps) - steps)[at])
    return run.filter(pl.col("page") < pl.col("steps")).select(
        search=(pl.col("first") + pl.col("page")).cast(pl.UInt32), rank=(pl.col("rank") - 1) % k + 1, docno="docno"
    )
