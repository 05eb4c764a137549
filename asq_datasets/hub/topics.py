"""A subset as an ordinary test collection, in which each search is a topic."""

import pandas as pd
import polars as pl

from asq_datasets.traces.traces import Traces


def unflagged(traces: Traces) -> Traces:
    """Flagged traces are left out of every mean, and other tools cannot see the flags."""
    return traces.where(traces.lengths("flags") == 0)


def logged_run(traces: Traces) -> pd.DataFrame:
    """The logged rankings as PyTerrier results. Scores fall with the rank, so no evaluator can reorder them."""
    lengths = pl.col("docnos").list.len().cast(pl.Int64)
    return (
        traces.search_table("query", "docnos", ids=True)
        .filter(lengths > 0)
        .select("qid", "query", docno="docnos", rank=pl.int_ranges(lengths))
        .explode("docno", "rank")
        # Evaluators would give a repeated document its last position.
        .unique(["qid", "docno"], keep="first", maintain_order=True)
        .with_columns(score=(traces.logged_depth or 0) - pl.col("rank").cast(pl.Float64))
        .to_pandas()
    )
