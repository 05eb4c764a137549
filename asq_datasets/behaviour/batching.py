"""Work on traces a batch at a time, so that memory does not grow with the text of a log."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
import polars as pl

from asq_datasets.traces.traces import Traces

T = TypeVar("T")
BATCH_SEARCHES = 100_000
_THREADS = min(4, pl.thread_pool_size())


def over_batches(traces: Traces, work: Callable[[Traces, int], T], searches: int | None = None) -> Iterator[T]:
    """`work(batch, its first row)` for runs of whole traces with about this many searches, in order."""
    numbers = np.maximum(traces.search_counts, 1).cumsum() // (searches or BATCH_SEARCHES)
    starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist()]

    def run(start: int, end: int) -> T:
        return work(replace(traces, table=traces.table.slice(start, end - start)), start)

    with ThreadPoolExecutor(_THREADS) as pool:
        yield from pool.map(run, starts, [*starts[1:], len(traces)])


def stacked(traces: Traces, work: Callable[[Traces], pl.DataFrame]) -> pl.DataFrame:
    """What `work(traces)` would give, for a table with `row`."""
    return pl.concat(over_batches(traces, lambda batch, start: work(batch).with_columns(pl.col("row") + start)))
