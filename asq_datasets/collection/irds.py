"""A collection that ir_datasets provides."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import ir_datasets
import polars as pl

from asq_datasets.collection.base import DOCUMENT_SCHEMA, QRELS_SCHEMA, Collection, question_table
from asq_datasets.errors import AsqError, unknown
from asq_datasets.files.cache import digest, home, need_disk
from asq_datasets.files.records import BATCH_ROWS

# ir_datasets' download and its own copy, and ours, for a corpus of passages.
_BYTES_PER_DOCUMENT = 1_200


class IrDataset(Collection):
    def __init__(self, id: str) -> None:
        try:
            self.dataset = ir_datasets.load(id)
        except KeyError:
            raise unknown("collection", id, ir_datasets.registry, "Give an ir_datasets id or a BEIR folder.") from None
        self.id = id
        self.held_out = "train" not in id.split("/")
        self.licensed = id.startswith(("clueweb", "gov", "disks45", "nyt", "wapo", "aquaint", "tripclick"))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return IrDataset, (self.id,)

    def stamp(self) -> object:
        # ir_datasets pins each download by its hash, so an id names fixed content.
        return self.id, ir_datasets.__version__, str(ir_datasets.util.home_path())

    def corpus_stamp(self) -> object:
        return ir_datasets.docs_parent_id(self.id), ir_datasets.__version__, str(ir_datasets.util.home_path())

    def questions(self) -> pl.DataFrame:
        with self._fetching("questions"):
            queries = self.dataset.queries_iter() if self.dataset.has_queries() else []
            return question_table((query.query_id, query.default_text(), [], []) for query in queries)

    def qrels(self) -> pl.DataFrame:
        with self._fetching("qrels"):
            qrels = self.dataset.qrels_iter() if self.dataset.has_qrels() else []
            rows = [(qrel.query_id, qrel.doc_id, qrel.relevance) for qrel in qrels]
        return pl.DataFrame(rows, QRELS_SCHEMA, orient="row").unique(["qid", "docno"], keep="last", maintain_order=True)

    def documents(self) -> Iterator[pl.DataFrame]:
        need_disk(_BYTES_PER_DOCUMENT * self._documents_to_fetch(), f"Fetching the documents of {self.id}")
        with self._fetching("documents"):
            rows = (
                (doc.doc_id, getattr(doc, "title", ""), doc.text if hasattr(doc, "text") else doc.default_text())
                for doc in self.dataset.docs_iter()
            )
            while batch := list(islice(rows, BATCH_ROWS)):
                yield pl.DataFrame(batch, DOCUMENT_SCHEMA, orient="row")

    @property
    def has_documents(self) -> bool:
        return bool(self.dataset.has_docs())

    @property
    def documents_at_hand(self) -> bool:
        return self.has_documents and (home() / "corpora" / digest(self.corpus_stamp())).exists()

    def _documents_to_fetch(self) -> int:
        # Unlike docs_count(), the metadata ships with ir_datasets and so starts no download.
        metadata = self.dataset.docs_metadata() if hasattr(self.dataset, "docs_metadata") else {}
        return int(metadata.get("count", 0))

    @contextmanager
    def _fetching(self, part: str) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            raise AsqError(
                f"ir_datasets could not provide the {part} of {self.id} ({str(error)[:300]}). With a network, run "
                f"`ir_datasets export {self.id} queries` once and copy {ir_datasets.util.home_path()} here; "
                "or give a local BEIR folder as collection= (--collection)."
            ) from error
