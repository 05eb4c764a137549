"""Hashes of queries' keywords: their terms, stop words aside."""

import numpy as np
import polars as pl

from asq_datasets.behaviour.terms import STOP_WORDS, among, hashed, normal
from asq_datasets.traces.traces import Traces


def normal_searches(traces: Traces, *fields: str) -> pl.DataFrame:
    """`search_table` with `query`, and `text`: its terms, or the query as written if it has none."""
    text = normal(pl.col("query")).replace("", None).fill_null(pl.col("query"))
    return traces.search_table("query", *fields).with_columns(text=text)


def keywords(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """For each keyword of these `normal` texts, in order: its text's position, and its 64-bit hash."""
    lengths, hashes = hashed(texts)
    kept = ~among(hashes, STOP_WORDS)
    return np.repeat(np.arange(len(texts)), lengths)[kept], hashes[kept]
