"""Read a search log with DRGym's columns: one trace per session, in the order in which sessions first appear."""

import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
from tqdm import tqdm

from asq_datasets.collection.base import Collection
from asq_datasets.errors import AsqError
from asq_datasets.files.cache import StrPath, home, stamp
from asq_datasets.files.repository import Repository
from asq_datasets.files.tables import Column, scan_table
from asq_datasets.sources.source import Source
from asq_datasets.traces.schema import conform, frame_lists

HUB_REPOSITORY = "cx-cmu/deepresearchgym-agentic-search-logs"
RELEASED_FILE = "agentic_search_sessions.tsv"
COLUMNS = [
    Column("session_id", "id"),
    Column("session_len", "int", optional=True),
    Column("query_id", "int"),
    Column("query"),
    Column("time_offset", "float", optional=True),
    Column("retrieval_depth", "int", optional=True),
]
BATCH_BYTES = 64 * 2**20
MISMATCHED = "sessions whose session_len is not their number of rows"
REPEATED = "rows that repeat a query_id of their session"

# Scrubbing took under 1% of DRGym's rows, which can touch a few percent of its sessions.
_WIDESPREAD = 0.2


def open_release(repository: Repository, collection: Collection | None) -> Source:
    """The one table that a repository holds, under the released name or any other."""
    tables = [file for file in repository.files if file.removesuffix(".gz").endswith((".tsv", ".csv"))]
    found = [file for file in tables if Path(file).name.removesuffix(".gz") == RELEASED_FILE] or tables
    if len(found) != 1:
        raise AsqError(
            f"{repository.location} should hold one log, {RELEASED_FILE}, but has {found[:5] or 'no table'}. "
            "Give the path of the log itself to asq.load, or in place of 'drgym'."
        )
    return Source(
        "drgym",
        repository.identity(found),
        lambda counts: read_log(repository.fetch(found[0]), counts, repository.cache_dir),
        collection,
        info={"log": True, "source": repository.location, "revision": repository.revision},
    )


def open_file(path: Path, collection: Collection | None) -> Source:
    name = Path(path.name.removesuffix(".gz")).stem
    info = {"log": True, "source": str(path)}
    return Source(name, stamp(path), lambda counts: read_log(path, counts), collection, info=info)


def read_log(path: Path, counts: dict[str, int], cache_dir: StrPath | None = None) -> Iterator[pa.Table]:
    """The rows wait in a scratch file, so memory holds a few numbers per row and one batch of text."""
    counts.update({MISMATCHED: 0, REPEATED: 0})
    home(cache_dir).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=home(cache_dir)) as scratch:
        keys = _spill(path, scratch)
        if keys.is_empty():
            raise AsqError(f"{path} has a header but no rows.")
        order, ends = _by_session(keys)
        del keys
        mapped = pa.py_buffer(mmap.mmap(scratch.fileno(), 0, access=mmap.ACCESS_READ))
        blocks = list(pa.ipc.open_stream(mapped))
        batch_of_session = (ends - 1) // max(1, BATCH_BYTES * len(order) // len(mapped))
        example, first = None, 0
        for part in np.split(ends, np.flatnonzero(np.diff(batch_of_session)) + 1):
            rows = _take(blocks, order[first : part[-1]])
            lengths, first = np.diff(part, prepend=first), part[-1]
            example = _check_lengths(rows, lengths, counts, example)
            yield _sessions(rows, lengths, counts)
    if counts[MISMATCHED] > max(2, _WIDESPREAD * len(ends)):
        raise AsqError(
            f"{path}: in {counts[MISMATCHED]:,} of {len(ends):,} sessions, session_len is not the number of rows "
            f"({example}). The file may be cut short, or wrongly quoted. If rows were left out on purpose, remove the "
            "session_len column."
        )


def _spill(path: Path, scratch: IO[bytes]) -> pl.Series:
    """Copy the rows to `scratch` as Arrow, and return a 64-bit hash of each one's session id."""
    keys = [pl.Series("key", dtype=pl.UInt64)]
    schema = pl.DataFrame(schema={column.name: column.dtype for column in COLUMNS}).to_arrow().schema
    with pa.ipc.new_stream(scratch, schema) as writer, tqdm(desc="Reading the log", unit="row", delay=1) as bar:
        for rows in scan_table(path, COLUMNS):
            keys.append(rows["session_id"].hash())
            writer.write_table(rows.to_arrow())
            bar.update(len(rows))
    scratch.flush()
    return pl.concat(keys)


def _by_session(keys: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The rows' numbers with each session's together, and the position at which each session ends."""
    runs = keys.rle().struct.unnest()
    if runs["value"].n_unique() == len(runs):
        return np.arange(len(keys), dtype=np.uint32), runs["len"].to_numpy().cumsum(dtype=np.int64)
    del runs
    firsts = keys.to_frame().with_row_index().select(pl.col("index").min().over("key")).to_series()
    sizes = np.bincount(firsts.to_numpy())
    order = firsts.to_frame().select(pl.arg_sort_by("index", maintain_order=True)).to_series().to_numpy()
    return order, sizes[sizes > 0].cumsum()


def _take(blocks: list[pa.RecordBatch], numbers: np.ndarray) -> pa.Table:
    """Arrow's own `take` would first join all the blocks in memory."""
    if (np.diff(numbers) == 1).all():
        return pa.Table.from_batches(blocks).slice(numbers[0], len(numbers))
    starts, rising = np.cumsum([0, *map(len, blocks)]), np.argsort(numbers)
    groups = np.split(numbers[rising], np.searchsorted(numbers[rising], starts[1:-1]))
    rows = pa.Table.from_batches(blocks[i].take(group - starts[i]) for i, group in enumerate(groups) if len(group))
    return rows.take(np.argsort(rising))


def _check_lengths(rows: pa.Table, lengths: np.ndarray, counts: dict[str, int], example: str | None) -> str | None:
    """Count the sessions in which any row gives another `session_len`, and keep the first as an example."""
    actual = np.repeat(lengths, lengths)
    wrong = (pl.Series(rows["session_len"]) != actual).fill_null(False).to_numpy()
    counts[MISMATCHED] += int(np.logical_or.reduceat(wrong, lengths.cumsum() - lengths).sum())
    if example or not wrong.any():
        return example
    at = int(wrong.argmax())
    return f"session {rows['session_id'][at].as_py()!r} says {rows['session_len'][at]} and has {actual[at]}"


def _sessions(rows: pa.Table, lengths: np.ndarray, counts: dict[str, int]) -> pa.Table:
    """`rows` holds whole sessions of these lengths. Each is put in `query_id` order, then in that of the file."""
    position = (np.repeat(np.arange(len(lengths)), lengths) << 33) + rows["query_id"].to_numpy()
    if (np.diff(position) < 0).any():
        order = np.argsort(position, kind="stable")
        rows, position = rows.take(order), position[order]
    counts[REPEATED] += int((np.diff(position) == 0).sum())
    fields = {"iteration": "query_id", "query": "query", "time_offset": "time_offset", "depth": "retrieval_depth"}
    frames = frame_lists(lengths, {field: rows[column] for field, column in fields.items()})
    return conform(pa.table({"qid": rows["session_id"].take(lengths.cumsum() - lengths), "frames": frames}))
