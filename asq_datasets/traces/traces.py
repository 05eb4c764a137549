"""`Traces`: a table of traces, with flat views of it for bulk work."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from asq_datasets.collection.base import Collection
from asq_datasets.errors import AsqError, at_least_one, unknown
from asq_datasets.traces.schema import SCHEMA, SPLITS, split_numbers

if TYPE_CHECKING:
    import datasets
    import pandas as pd

SEARCH_ID = pl.format("{}_iter={}", "trace", "step")


@dataclass(frozen=True, eq=False, repr=False)
class Traces:
    """A subset or a log. `table` has one row per trace, in `SCHEMA`; `info` says where they came from, as JSON."""

    table: pa.Table
    name: str
    collection: Collection | None = None
    info: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, qid: str) -> dict[str, Any]:
        """The trace with this id, as a dictionary."""
        row = pc.index(self.table["qid"], str(qid)).as_py()
        if row < 0:
            raise unknown(f"trace of {self.name}", str(qid), self.table["qid"][:5_000].to_pylist())
        trace: dict[str, Any] = self.table.slice(row, 1).to_pylist()[0]
        return trace

    def __contains__(self, qid: object) -> bool:
        return bool(pc.index(self.table["qid"], str(qid)).as_py() >= 0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.table.to_batches(1_000):
            yield from batch.to_pylist()

    def __repr__(self) -> str:
        return f"Traces({self.name!r}: {len(self):,} traces, {self.search_counts.sum():,} searches)"

    def _repr_html_(self) -> str:
        from html import escape

        return f"<p><b>{escape(self.name)}</b></p>{self.audit().to_html()}"

    @property
    def is_log(self) -> bool:
        return bool(self.info.get("log"))

    def searches(self) -> "pd.DataFrame":
        """One row per search: `qid` (the search's id), `query`, `trace` and `step`."""
        searches = self.search_table("query", ids=True)
        return searches.select("qid", "query", "trace", pl.col("step").cast(pl.Int64)).to_pandas()

    def qrels(self) -> "pd.DataFrame":
        """The qrels that each search inherits from its question: `qid` (the search's id), `docno` and `label`."""
        return self.search_qrels().to_pandas()

    def audit(self) -> "pd.DataFrame":
        """Counts of everything in the subset that could surprise."""
        from asq_datasets.traces.audit import audit

        return audit(self)

    def to_dataset(self) -> "datasets.Dataset":
        import datasets

        # Without a fingerprint, `datasets` would pickle and hash the whole table.
        fingerprint = datasets.fingerprint.generate_random_fingerprint()
        return datasets.Dataset(self.table, info=self.dataset_info(), fingerprint=fingerprint)

    def dataset_info(self) -> "datasets.DatasetInfo":
        """The description carries what `asq.load` needs to turn the data set back into these traces."""
        import datasets

        origin = {"collection": self.collection and self.collection.id, "info": dict(self.info)}
        features = datasets.Features.from_arrow_schema(SCHEMA)
        return datasets.DatasetInfo(description=json.dumps(origin), features=features, config_name=self.name)

    def split(self, split: str) -> "Traces":
        """The traces of `train`, `validation`, `test`, `all`, or several joined by `+`."""
        if (split := str(split)) == "all":  # It may be a datasets.Split.
            return self
        offered = SPLITS[:1] if self.is_log else SPLITS
        names = [name.strip() for name in split.split("+")]
        for name in names:
            if name not in offered:
                raise unknown("split", name, [*offered, "all"])
        if self.is_log:
            return self
        return self.where(np.isin(split_numbers(self.table["qid"]), [SPLITS.index(name) for name in names]))

    def sample(self, count: int, *, seed: int = 0) -> "Traces":
        """Whole traces, chosen by a hash of the id: the same for a seed, and a larger sample contains a smaller."""
        import pandas as pd

        at_least_one(limit=count)
        if count >= len(self):
            return self
        ids = (chunk.to_numpy(zero_copy_only=False) for chunk in self.table["qid"].chunks)
        key = f"{seed % 10**16:016d}"
        hashes = np.concatenate([pd.util.hash_array(part, hash_key=key, categorize=False) for part in ids])
        chosen = np.zeros(len(self), bool)
        chosen[np.argpartition(hashes, count)[:count]] = True
        return self.where(chosen)

    def where(self, keep: np.ndarray) -> "Traces":
        """The traces for which a boolean array is true."""
        return self if keep.all() else replace(self, table=self.table.filter(keep))

    def batches(self, size: int = 250_000) -> Iterator["Traces"]:
        """Consecutive runs of at most `size` traces, without copying, to keep memory bounded on a large log."""
        for start in range(0, len(self), size):
            yield replace(self, table=self.table.slice(start, size))

    def needs_collection(self, purpose: str) -> Collection:
        if self.collection is None:
            raise AsqError(
                f"{purpose} needs the documents of {self.name}. "
                "Give collection= (--collection): an ir_datasets id or a BEIR folder."
            )
        return self.collection

    def columns(self, *names: str) -> pl.DataFrame:
        """Fields of the traces, in Polars, with `row`: the trace's position, which the other views refer to."""
        return pl.DataFrame(self.table.select(names)).with_row_index("row")

    def frame_table(self, *fields: str) -> pl.DataFrame:
        """One row per frame, in order: `row` and the given fields."""
        return self._flat("frames", fields)

    def search_table(self, *fields: str, ids: bool = False) -> pl.DataFrame:
        """One row per search, in order: `row`, `step` and the given fields of its frame; `ids` adds `trace`, `qid`."""
        searches = self.frame_table(*fields)
        if not self._is_search.all():
            searches = searches.filter(self._is_search)
        firsts = np.cumsum(self.search_counts) - self.search_counts
        steps = np.arange(1, len(searches) + 1) - np.repeat(firsts, self.search_counts)
        searches = searches.with_columns(step=pl.Series(steps, dtype=pl.UInt32))
        if ids:
            traces = pl.Series(self.table["qid"]).rechunk().gather(searches["row"])
            searches = searches.with_columns(trace=traces).with_columns(qid=SEARCH_ID)
        return searches

    def qrels_table(self) -> pl.DataFrame:
        """One row per judgement: `row`, `docno` and `label`."""
        return self._flat("qrels", ("docno", "label"))

    def search_qrels(self) -> pl.DataFrame:
        """`qrels()`, in Polars."""
        inherited = self.search_table(ids=True).join(self.qrels_table(), on="row", maintain_order="left_right")
        return inherited.select("qid", "docno", "label")

    @cached_property
    def unranked_counts(self) -> np.ndarray:
        """The number of searches in each trace whose ranking was not logged, which differs from an empty one."""
        unranked = self._is_search & self._field("frames", "docnos").is_null().to_numpy()
        return np.bincount(self.frame_table()["row"].to_numpy()[unranked], minlength=len(self))

    @cached_property
    def search_counts(self) -> np.ndarray:
        """The number of searches in each trace."""
        if self._is_search.all():
            return self.lengths("frames")
        return np.bincount(self.frame_table()["row"].to_numpy()[self._is_search], minlength=len(self))

    @cached_property
    def relevant_counts(self) -> np.ndarray:
        """The number of relevant documents of each trace."""
        relevant = self._flat("qrels", ("label",)).filter(pl.col("label") > 0)
        return np.bincount(relevant["row"].to_numpy(), minlength=len(self))

    @cached_property
    def logged_depth(self) -> int | None:
        """The longest logged ranking of one search; None where the source has no rankings."""
        lengths = pc.list_value_length(self._field("frames", "docnos")).filter(self._is_search)
        return pc.max(lengths).as_py() or None

    def lengths(self, name: str) -> np.ndarray:
        """The length of a list field in each trace."""
        lengths: np.ndarray = pc.list_value_length(self.table[name]).to_numpy().astype(np.int64)
        return lengths

    @cached_property
    def _is_search(self) -> np.ndarray:
        valid: np.ndarray = self._field("frames", "query").is_valid().to_numpy()
        return valid

    def _field(self, column: str, name: str) -> pa.ChunkedArray:
        dtype = SCHEMA.field(column).type.value_type.field(name).type
        return pa.chunked_array([chunk.flatten().field(name) for chunk in self.table[column].chunks], dtype)

    def _flat(self, column: str, fields: tuple[str, ...]) -> pl.DataFrame:
        rows = np.repeat(np.arange(len(self), dtype=np.uint32), self.lengths(column))
        return pl.DataFrame(pa.table({"row": rows, **{name: self._field(column, name) for name in fields}}))
