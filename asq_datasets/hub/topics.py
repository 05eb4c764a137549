"""A subset as an ordinary test collection, in which each search is a topic."""

import pandas as pd
import polars as pl

from asq_datasets.replaying.retrieval import logged_run
from asq_datasets.traces.traces import Traces


def unflagged(traces: Traces) -> Traces:
    """Flagged traces are left out of every mean, and other tools cannot see the flags."""
    return traces.where(traces.lengths("flags") == 0)


def inherited_qrels(traces: Traces) -> pl.DataFrame:
    """Qrels without a relevant document would add zeros to other tools' means, so they are left out."""
    return traces.where(traces.relevant_counts > 0).search_qrels()


def is_ranked(traces: Traces) -> bool:
    """Whether there is a logged run. In one with gaps, searches whose ranking is unknown would count as misses."""
    return bool(traces.logged_depth) and not traces.unranked_counts.any()


def logged_results(traces: Traces) -> pd.DataFrame:
    """The logged rankings as PyTerrier results. Scores fall with the rank, so no evaluator can reorder them."""
    # Evaluators would give a repeated document its last position.
    run = logged_run(traces).unique(["search", "docno"], keep="first", maintain_order=True)
    searches = traces.search_table("query", ids=True).select("qid", "query")[run["search"]]
    rank = run["rank"].cast(pl.Int64) - 1
    score = (traces.logged_depth or 0) - rank.cast(pl.Float64)
    return searches.with_columns(run["docno"], rank=rank, score=score).to_pandas()
