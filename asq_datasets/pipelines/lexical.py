"""What the built-in BM25 engines share. Each indexes a document under its row number, so any id is safe."""

import os
from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl

from asq_datasets.collection.corpus import Corpus
from asq_datasets.errors import AsqError
from asq_datasets.pipelines.stored import Engine

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
TITLE_AND_TEXT = pl.concat_str("title", "text", separator=" ")

# By engine: the words analysed so far, and the latest queries with their keys.
_MOST_WORDS = 500_000
_words: dict[type, dict[str, str]] = {}
_latest: dict[type, tuple[pl.Series, pl.Series]] = {}


@dataclass(frozen=True)
class LexicalEngine(Engine):
    corpus: Corpus

    repeats_count = True
    """Whether a term that stands twice in a query weighs twice."""

    @abstractmethod
    def analyse(self, word: str) -> list[str]:
        """The terms that the engine makes of a run of text without spaces, whatever its corpus and settings."""

    def query_keys(self, queries: pl.Series) -> pl.Series:
        """The query's terms, sorted. The points of a grid ask for the same queries in turn, and share the answer."""
        asked, keys = _latest.get(type(self), (None, None))
        if asked is None or keys is None or not queries.equals(asked):
            keys = self._sorted_terms(queries)
            _latest[type(self)] = queries, keys
        return keys

    def _sorted_terms(self, queries: pl.Series) -> pl.Series:
        """Each distinct word goes through the engine's own analysis once."""
        words = queries.str.replace_all("\0", " ", literal=True).str.split(" ").to_frame("word")
        words = words.with_row_index("search").explode("word").drop_nulls()
        distinct = words["word"].unique()
        analysed = distinct.to_frame().with_columns(term=pl.Series(self._analysed(distinct.to_list()), dtype=pl.String))
        analysed = analysed.filter(pl.col("term") != "").with_columns(pl.col("term").str.split(" ")).explode("term")
        analysed = analysed.with_columns(number=pl.col("term").rank("dense"))
        terms = words.join(analysed, on="word").sort("search", "number")
        if not self.repeats_count:
            terms = terms.filter(pl.any_horizontal(pl.col("search", "number").diff().ne_missing(0)))
        keys = terms.group_by("search").agg("term").with_columns(pl.col("term").list.join(" "))
        every = queries.to_frame().with_row_index("search")
        return every.join(keys, on="search", how="left", maintain_order="left")["term"].fill_null("")

    def _analysed(self, words: list[str]) -> list[str]:
        if len(known := _words.setdefault(type(self), {})) > _MOST_WORDS:
            known = _words[type(self)] = {}
        known.update({word: " ".join(self.analyse(word)) for word in words if word not in known})
        return [known[word] for word in words]

    def results(self, searches: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame({"search": searches, "docno": self.corpus.docnos_at(rows), "score": scores})

    def __getstate__(self) -> dict[str, Any]:
        """Leave open indexes behind; a worker opens its own."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def check_bm25(k1: float, b: float) -> None:
    if not (isinstance(k1, int | float) and isinstance(b, int | float) and k1 >= 0 and 0 <= b <= 1):
        raise AsqError(f"BM25 needs k1 of at least 0 and b from 0 to 1, not k1={k1!r} and b={b!r}.")
