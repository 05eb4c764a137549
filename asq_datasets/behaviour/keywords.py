"""Hashes of queries' keywords: their terms, stop words aside."""

import numpy as np
import polars as pl

from asq_datasets.behaviour.terms import STOP_WORDS, normal, split
from asq_datasets.traces.traces import Traces

BATCH_TRACES = 50_000


def normal_searches(traces: Traces, *fields: str) -> pl.DataFrame:
    """`search_table` with `query`, and `text`: its terms, or the query as written if it has none."""
    text = normal(pl.col("query")).replace("", None).fill_null(pl.col("query"))
    return traces.search_table("query", *fields).lazy().with_columns(text=text).collect(engine="streaming")


def keywords(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """For each keyword of these `normal` texts, in order: its text's position, and its 64-bit hash."""
    lists = pl.select(split(pl.lit(texts))).to_series()
    hashes = lists.explode(empty_as_null=False).hash()
    kept = ~hashes.is_in(pl.Series(list(STOP_WORDS)).hash().implode()).to_numpy()
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), lists.list.len().to_numpy())
    return owners[kept], hashes.to_numpy()[kept]
