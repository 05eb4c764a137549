"""Bring the rows of each session of a log together, in the order in which sessions first appear."""

import mmap
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa

from asq_datasets.traces.schema import MAX_FRAMES

BATCH_BYTES = 64 * 2**20

Batches = Iterator[tuple[pa.Table, np.ndarray]]
"""The rows of some whole sessions, and those sessions' lengths."""


class Scattered(Exception):
    """A session came back after another, so what `adjacent` has yielded is void."""


def adjacent(blocks: Iterator[pl.DataFrame]) -> Batches:
    """Each block's last session waits for the next block, in which it may go on."""
    keys, waiting = [pl.Series(dtype=pl.UInt64)], None
    for block in blocks:
        rows = block if waiting is None else pl.concat([waiting, block])
        runs = rows["session_id"].rle().struct.unnest()
        lengths = runs["len"].to_numpy().astype(np.int64)
        if len(lengths) and lengths[-1] <= MAX_FRAMES:  # A longer one is refused, and need not be read to its end.
            lengths = lengths[:-1]
        keys.append(_distinct(runs["value"].head(len(lengths)).hash()))
        waiting = rows[int(lengths.sum()) :]
        if len(lengths):
            yield rows[: int(lengths.sum())].to_arrow(), lengths
    if waiting is not None and len(waiting):
        _distinct(pl.concat([*keys, waiting["session_id"].head(1).hash()]))
        yield waiting.to_arrow(), np.array([len(waiting)])


def gathered(blocks: Iterator[pl.DataFrame], folder: Path) -> Batches:
    """The rows wait in a scratch file in `folder`, so memory holds a few numbers per row and one batch of text."""
    with tempfile.TemporaryFile(dir=folder) as scratch:
        order, ends = _by_session(_spill(blocks, scratch))
        mapped = pa.py_buffer(mmap.mmap(scratch.fileno(), 0, access=mmap.ACCESS_READ))
        stored = list(pa.ipc.open_stream(mapped))
        batch_of_session, first = (ends - 1) // max(1, BATCH_BYTES * len(order) // len(mapped)), 0
        for part in np.split(ends, np.flatnonzero(np.diff(batch_of_session)) + 1):
            yield _take(stored, order[first : part[-1]]), np.diff(part, prepend=first)
            first = part[-1]


def _distinct(keys: pl.Series) -> pl.Series:
    if keys.n_unique() < len(keys):
        raise Scattered
    return keys


def _spill(blocks: Iterator[pl.DataFrame], scratch: IO[bytes]) -> pl.Series:
    """Copy the rows to `scratch` as Arrow, and return a 64-bit hash of each one's session id."""
    first, keys = next(blocks), []
    with pa.ipc.new_stream(scratch, first.head(0).to_arrow().schema) as writer:
        for rows in chain([first], blocks):
            keys.append(rows["session_id"].hash())
            writer.write_table(rows.to_arrow())
    scratch.flush()
    return pl.concat(keys).rename("key")


def _by_session(keys: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The rows' numbers with each session's together, and the position at which each session ends."""
    firsts = keys.to_frame().with_row_index().select(pl.col("index").min().over("key")).to_series()
    sizes = np.bincount(firsts.to_numpy())
    order = firsts.to_frame().select(pl.arg_sort_by("index", maintain_order=True)).to_series().to_numpy()
    return order, sizes[sizes > 0].cumsum()


def _take(blocks: list[pa.RecordBatch], numbers: np.ndarray) -> pa.Table:
    """Arrow's own `take` would first join all the blocks in memory."""
    starts, rising = np.cumsum([0, *map(len, blocks)]), np.argsort(numbers)
    groups = np.split(numbers[rising], np.searchsorted(numbers[rising], starts[1:-1]))
    rows = pa.Table.from_batches(blocks[i].take(group - starts[i]) for i, group in enumerate(groups) if len(group))
    return rows.take(np.argsort(rising))
